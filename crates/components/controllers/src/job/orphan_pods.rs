//! Removes the tracking finalizer from pods that no Job will count, such as those of a deleted Job.

use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_client::{Requeue, WorkQueue};
use coracle_objects::{Pod, View};

use super::tracking::{is_tracked, remove_finalizers};
use super::view::Job;
use crate::setup::WORKERS;
use crate::workload::{ControllerBase, controller_key, index_by_controller};

fn is_controlled_by(pod: &Pod, job: &Job) -> bool {
    pod.metadata.controller().is_some_and(|owner| owner.uid == job.metadata.uid)
}

pub(super) async fn run(base: &ControllerBase<Job, Pod>) {
    let jobs = &base.owners;
    let pods = &base.children;
    let queue = WorkQueue::new("job-controller", &base.clock).with_metrics(pods.client.metrics());
    let by_job = index_by_controller(pods);
    let handler_queue = queue.clone();
    let job_handler_queue = queue.clone();
    let _subscriptions = [
        pods.on_change(move |_, after| {
            after.filter(|pod| is_tracked(pod)).into_iter().for_each(|pod| handler_queue.add(pod.key()))
        }),
        jobs.on_change(move |before, after| {
            if let (Some(job), None) = (before, after) {
                by_job.get(&job.metadata.uid).iter().for_each(|pod| job_handler_queue.add(pod.key()));
            }
        }),
    ];
    jobs.wait_for_sync().await;
    queue.run(WORKERS, |key| reconcile(base, key)).await;
}

async fn reconcile(base: &ControllerBase<Job, Pod>, key: ObjectKey) -> Result<Requeue> {
    let pod = base.children.get(&key).filter(|pod| is_tracked(pod));
    if let Some(pod) = pod
        && is_orphan(base, &pod).await?
    {
        remove_finalizers(&base.children, &[pod]).await?;
    }
    Ok(Requeue::OnChange)
}

async fn is_orphan(base: &ControllerBase<Job, Pod>, pod: &Arc<Pod>) -> Result<bool> {
    let jobs = &base.owners;
    let Some(key) = controller_key::<Job>(&pod.metadata) else { return Ok(pod.metadata.controller().is_none()) };
    if jobs.get(&key).is_some_and(|job| is_controlled_by(pod, &job)) {
        return Ok(false);
    }
    Ok(jobs.client.get_uncached::<Job>(&key).await?.is_none_or(|job| !is_controlled_by(pod, &job)))
}
