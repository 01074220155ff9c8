//! The registry's settings. The API server fills them in from its flags.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use coracle_api::Profile;
use coracle_objects::IpRanges;

use crate::admission::AdmissionConfig;
use crate::authn::AuthenticationConfig;

/// The settings of a registry.
#[derive(Clone, Debug)]
pub struct RegistryConfig {
    /// The version of Kubernetes, its feature gates and its APIs. The catalog must have the same.
    pub profile: Profile,
    /// The settings of authentication.
    pub authentication: AuthenticationConfig,
    /// Whether each node may reach its own objects without a role.
    pub authorizes_nodes: bool,
    /// The settings of admission.
    pub admission: AdmissionConfig,
    /// The ranges of the default ServiceCIDR, which also give the cluster's IP families. The first address is the API
    /// server's own.
    pub service_cluster_ip_range: IpRanges,
    /// The port on which the API server listens.
    pub port: u16,
    /// The range of Services' node ports.
    pub service_node_port_range: RangeInclusive<u16>,
    /// How long an event is kept after its last write.
    pub event_ttl: Duration,
    /// How long each client's write waits before it begins.
    pub write_delay: Duration,
    /// The PEM file of the client authorities, which are published in a ConfigMap.
    pub client_ca_file: Option<PathBuf>,
    /// The cluster's own certificate authority, in PEM, which is published with them.
    pub cluster_ca: String,
    /// The authority of the front proxy's client certificate, in PEM, which is published for extension servers.
    pub front_proxy_ca: String,
    /// Whether the store is in memory and starts empty. If so, it can reuse the default roles of the first such store
    /// in this process.
    pub is_ephemeral: bool,
    /// Whether the ClusterRole aggregation controller will run. If so, an ephemeral store starts with its roles already
    /// aggregated.
    pub aggregates_roles: bool,
    /// If set, clients' resource requests fail with 400 and this message. Components and gets of a Namespace are
    /// exempt.
    pub refusal: Option<String>,
}
