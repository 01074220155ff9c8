//! What each controller is started with.

use coracle_client::Context;
use ipnet::Ipv4Net;

/// How many objects each controller reconciles at a time.
pub(crate) const WORKERS: usize = 16;

/// The access to the cluster that all controllers share, and the settings that some of them need.
pub(crate) struct Setup {
    pub(crate) context: Context,
    pub(crate) load_balancer_range: Ipv4Net,
    pub(crate) terminated_pod_gc_threshold: usize,
    /// The cluster's certificate authority, in PEM.
    pub(crate) root_ca: String,
}
