//! Takes the tracking finalizer off pods that no Job will count.

use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_client::{Requeue, WorkQueue};
use coracle_objects::{Pod, View};

use super::{Controller, Job, is_tracked};
use crate::WORKERS;
use crate::family::{by_controller, controller_key};

fn is_controlled_by(pod: &Pod, job: &Job) -> bool {
    pod.metadata.controller().is_some_and(|owner| owner.uid == job.metadata.uid)
}

impl Controller {
    pub(super) async fn release_strays(&self) {
        let (jobs, pods) = (&self.family.owners, &self.family.children);
        let queue = WorkQueue::new("job-controller", &self.family.clock).with_metrics(pods.client.metrics());
        let (by_job, woken, also_woken) = (by_controller(pods), queue.clone(), queue.clone());
        let _changes = [
            pods.on_change(move |_, after| {
                after.filter(|pod| is_tracked(pod)).into_iter().for_each(|pod| woken.add(pod.key()))
            }),
            jobs.on_change(move |before, after| {
                if let (Some(job), None) = (before, after) {
                    by_job.get(&job.metadata.uid).iter().for_each(|pod| also_woken.add(pod.key()));
                }
            }),
        ];
        jobs.wait_for_sync().await;
        queue.run(WORKERS, |key| self.release_if_stray(key)).await;
    }

    async fn release_if_stray(&self, key: ObjectKey) -> Result<Requeue> {
        let pod = self.family.children.get(&key).filter(|pod| is_tracked(pod));
        if let Some(pod) = pod
            && self.is_stray(&pod).await?
        {
            self.release(&[pod]).await?;
        }
        Ok(Requeue::OnChange)
    }

    async fn is_stray(&self, pod: &Arc<Pod>) -> Result<bool> {
        let jobs = &self.family.owners;
        let Some(key) = controller_key::<Job>(&pod.metadata) else { return Ok(pod.metadata.controller().is_none()) };
        if jobs.get(&key).is_some_and(|job| is_controlled_by(pod, &job)) {
            return Ok(false);
        }
        Ok(jobs.client.get_uncached::<Job>(&key).await?.is_none_or(|job| !is_controlled_by(pod, &job)))
    }
}
