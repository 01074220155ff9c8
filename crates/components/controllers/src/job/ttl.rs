//! The TTL-after-finished controller, which deletes a finished Job after its `ttlSecondsAfterFinished`.

use coracle_api::{ObjectKey, Time};
use coracle_client::{DeleteOptions, Propagation, Requeue};

use super::view::Job;
use crate::cached_client::CachedClient;
use crate::requests::delete_options;
use crate::setup::{Setup, WORKERS};

/// A Job is kept for at least this long after it starts, because none is quicker on Kubernetes. Helm relies on that: it
/// begins to watch a hook's Job only after creating it.
const MIN_LIFETIME_SECONDS: i64 = 3;

pub(super) fn expiry(job: &Job) -> Option<Time> {
    let finished = job.outcome().filter(|_| !job.metadata.is_deleting())?.last_transition_time?;
    let started = job.status.start_time.unwrap_or(job.metadata.creation_timestamp).min(finished);
    Some(finished.plus_seconds(job.spec.ttl_seconds_after_finished?).max(started.plus_seconds(MIN_LIFETIME_SECONDS)))
}

pub(crate) async fn run(setup: &Setup) {
    let jobs = &CachedClient::<Job>::new(&setup.context);
    let clock = &setup.context.clock;
    let queue = setup.context.queue("ttl-after-finished-controller");
    let _subscription = jobs.enqueue_changes(&queue);
    let reconcile = |key: ObjectKey| async move {
        let Some(job) = jobs.get(&key) else { return Ok(Requeue::OnChange) };
        match expiry(&job) {
            Some(time) if time <= clock.now() => {
                // The revision makes the deletion fail if someone has raised the TTL meanwhile.
                let if_revision = job.metadata.resource_version.0;
                let options = DeleteOptions { if_revision, ..delete_options(&job.metadata, Propagation::Foreground) };
                jobs.delete_with(&key, options).await.map(|()| Requeue::OnChange)
            }
            later => Ok(later.into()),
        }
    };
    queue.run(WORKERS, reconcile).await;
}
