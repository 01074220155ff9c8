//! Evicts a pod whose `emptyDir` on disk has outgrown its `sizeLimit`.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, Quantity};
use coracle_objects::Resource;

use crate::pod_sandbox::PodSandbox;

/// How often volumes are measured, which is the same as in the kubelet's eviction manager.
const MONITORING_PERIOD: Duration = Duration::from_secs(10);

/// Measures the pod's volumes until one is too large, and then marks the pod as evicted. Returns at once if no volume
/// has a limit.
pub(crate) async fn enforce_size_limits(sandbox: Arc<PodSandbox>) {
    let limits = Vec::from_iter(sandbox.pod_spec.mounted_volumes().filter_map(|volume| {
        let on_disk = volume.empty_dir.as_ref().filter(|dir| dir.medium != "Memory")?;
        Some((&volume.name, on_disk.size_limit.filter(|limit| !limit.is_zero())?))
    }));
    while !limits.is_empty() {
        Clock::system().sleep(MONITORING_PERIOD).await;
        for &(volume, limit) in &limits {
            if exceeds_limit(&sandbox, volume, limit).await {
                let message = format!("Usage of EmptyDir volume {volume:?} exceeds the limit \"{limit}\". ");
                sandbox.node_state.recorder.warning(sandbox.pod().reference(), "Evicted", message.clone());
                sandbox.eviction.get_or_init(|| message);
                return sandbox.node_state.request_sync(&sandbox.key);
            }
        }
    }
}

/// Returns whether the volume is larger than its limit. A volume that cannot be measured is not.
async fn exceeds_limit(sandbox: &PodSandbox, volume: &str, limit: Quantity) -> bool {
    let usage = async { anyhow::Ok(sandbox.run_task(&["usage", volume], &[]).await?.parse::<i64>()?) };
    let log = |error: &_| tracing::debug!(pod = %sandbox.key, "cannot measure the volume {volume:?}: {error:#}");
    usage.await.inspect_err(log).is_ok_and(|bytes| bytes > limit.units())
}
