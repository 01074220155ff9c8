//! Evicting a pod whose `emptyDir` on disk has outgrown its `sizeLimit`.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, Quantity};
use coracle_objects::Resource;

use crate::pod_worker::Guest;

/// As often as a kubelet's eviction manager looks.
const PERIOD: Duration = Duration::from_secs(10);

impl Guest {
    /// Returns once the pod is to be evicted, or at once if it has no such limit.
    pub(crate) async fn enforce_size_limits(self: Arc<Self>) {
        let limits = Vec::from_iter(self.manifest.mounted_volumes().filter_map(|volume| {
            let on_disk = volume.empty_dir.as_ref().filter(|dir| dir.medium != "Memory")?;
            Some((&volume.name, on_disk.size_limit.filter(|limit| !limit.is_zero())?))
        }));
        while !limits.is_empty() {
            Clock::system().sleep(PERIOD).await;
            for &(volume, limit) in &limits {
                if self.exceeds(volume, limit).await {
                    let message = format!("Usage of EmptyDir volume {volume:?} exceeds the limit \"{limit}\". ");
                    self.shared.recorder.warning(self.pod().reference(), "Evicted", message.clone());
                    self.eviction.get_or_init(|| message);
                    return self.shared.wake(&self.key);
                }
            }
        }
    }

    async fn exceeds(&self, volume: &str, limit: Quantity) -> bool {
        let usage = async { anyhow::Ok(self.in_sandbox(&["usage", volume], &[]).await?.parse::<i64>()?) };
        let log = |error: &_| tracing::debug!(pod = %self.key, "cannot measure the volume {volume:?}: {error:#}");
        usage.await.inspect_err(log).is_ok_and(|bytes| bytes > limit.units())
    }
}
