//! Deletes a finished Job after its `ttlSecondsAfterFinished`.

use coracle_api::{ObjectKey, Time};
use coracle_client::{DeleteOptions, Next, Propagation};

use super::Job;
use crate::objects::{Objects, deletion};
use crate::{Setup, WORKERS};

pub(super) fn expiry(job: &Job) -> Option<Time> {
    let finished = job.outcome().filter(|_| !job.metadata.is_deleting())?.last_transition_time?;
    Some(finished.plus_seconds(job.spec.ttl_seconds_after_finished?))
}

pub(crate) async fn expire(setup: &Setup) {
    let (jobs, clock) = (&Objects::<Job>::new(&setup.context), &setup.context.clock);
    let queue = setup.context.queue("ttl-after-finished-controller");
    let _changes = jobs.feed(&queue);
    let reconcile = |key: ObjectKey| async move {
        let Some(job) = jobs.get(&key) else { return Ok(Next::OnChange) };
        match expiry(&job) {
            Some(time) if time <= clock.now() => {
                // The revision makes sure that nobody has extended its life meanwhile.
                let if_revision = job.metadata.resource_version.0;
                let options = DeleteOptions { if_revision, ..deletion(&job.metadata, Propagation::Foreground) };
                jobs.delete_with(&key, options).await.map(|()| Next::OnChange)
            }
            later => Ok(later.into()),
        }
    };
    queue.run(WORKERS, reconcile).await;
}
