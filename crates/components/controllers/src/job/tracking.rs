//! The finalizer that keeps a Job's pod until the Job's status has counted it.

use std::sync::Arc;

use coracle_api::Result;
use coracle_client::Patch;
use coracle_objects::Pod;
use futures::future::join_all;
use serde_json::json;

use crate::cached_client::CachedClient;
use crate::requests::ignore_not_found;
use crate::workload::BURST_REPLICAS;

pub(super) const TRACKING_FINALIZER: &str = "batch.kubernetes.io/job-tracking";

pub(super) fn is_tracked(pod: &Pod) -> bool {
    pod.metadata.has_finalizer(TRACKING_FINALIZER)
}

/// Removes the tracking finalizer from those of `pods` that have it.
pub(super) async fn remove_finalizers(client: &CachedClient<Pod>, pods: &[Arc<Pod>]) -> Result<()> {
    let patch = Patch::strategic(json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [TRACKING_FINALIZER]}}));
    for batch in pods.chunks(BURST_REPLICAS) {
        let tracked = batch.iter().filter(|pod| is_tracked(pod));
        let patches: Vec<_> = tracked.map(|pod| client.patch(pod, patch.clone())).collect();
        join_all(patches).await.into_iter().try_for_each(ignore_not_found)?;
    }
    Ok(())
}
