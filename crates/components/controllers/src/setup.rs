//! What each controller is started with.

use std::time::Duration;

use coracle_client::Context;
use coracle_objects::IpRanges;

/// How many objects each controller reconciles at a time.
pub(crate) const WORKERS: usize = 16;

/// The flags of the HorizontalPodAutoscaler controller.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct AutoscalerSettings {
    /// How often each HorizontalPodAutoscaler reads its metrics
    #[arg(long = "horizontal-pod-autoscaler-sync-period", value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = coracle_flags::period)]
    pub sync_period: Duration,
    /// How long metrics must ask for fewer replicas before an autoscaler scales down, unless its behavior says
    #[arg(long = "horizontal-pod-autoscaler-downscale-stabilization", value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = coracle_flags::duration)]
    pub downscale_stabilization: Duration,
    /// The fraction by which a metric may miss its target before an autoscaler scales
    #[arg(long = "horizontal-pod-autoscaler-tolerance", value_name = "FRACTION", default_value = "0.1")]
    #[arg(value_parser = parse_tolerance)]
    pub tolerance: f64,
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    let tolerance = text.parse().ok().filter(|tolerance: &f64| tolerance.is_finite() && *tolerance >= 0.0);
    tolerance.ok_or("expected a number that is not negative, such as 0.1")
}

/// The access to the cluster that all controllers share, and the settings that some of them need.
pub(crate) struct Setup {
    pub(crate) context: Context,
    pub(crate) cluster_signing_duration: Duration,
    pub(crate) load_balancer_range: IpRanges,
    pub(crate) terminated_pod_gc_threshold: usize,
    /// The cluster's certificate authority, in PEM.
    pub(crate) root_ca: String,
    pub(crate) autoscaler: AutoscalerSettings,
}
