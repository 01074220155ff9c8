//! The Job controller, which runs pods to completion.
//!
//! A finalizer keeps each pod until the Job's status has counted it, so that no pod is counted twice or missed, even if
//! the controller restarts between two writes.

mod accounting;
mod backoff;
mod indexes;
mod orphan_pods;
mod plan;
mod pod_index;
mod policy;
#[cfg(test)]
mod tests;
mod tracking;
pub(crate) mod ttl;
mod view;

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::{Gate, Result};
use coracle_client::Requeue;
use coracle_objects::{Condition, Pod, Resource};

use parking_lot::Mutex;

use self::accounting::Accounting;
use self::backoff::FailureStreak;
use self::pod_index::PodIndex;
use self::tracking::remove_finalizers;
pub(crate) use self::view::{COMPLETE, Job};
use self::view::{SUSPENDED, Status};
use crate::setup::Setup;
use crate::workload::ControllerBase;

struct Controller {
    base: ControllerBase<Job, Pod>,
    pods: PodIndex,
    /// The recent failures of each Job, by its uid. They are not stored, so a restart ends every back-off early.
    streaks: Arc<Mutex<HashMap<String, FailureStreak>>>,
}

pub(crate) async fn run(setup: &Setup) {
    let base = ControllerBase::new(&setup.context);
    let controller = Controller { pods: PodIndex::new(&base.children), base, streaks: Arc::default() };
    let streaks = controller.streaks.clone();
    let _deletions = controller.base.owners.on_change(move |before, after| {
        if let (Some(job), None) = (before, after) {
            streaks.lock().remove(&job.metadata.uid);
        }
    });
    tokio::join!(controller.base.run(|job| controller.reconcile(job)), orphan_pods::run(&controller.base));
}

impl Controller {
    async fn reconcile(&self, job: Arc<Job>) -> Result<Requeue> {
        let base = &self.base;
        let now = self.base.clock.now();
        if !job.is_managed_by_this_controller() {
            return Ok(Requeue::OnChange);
        }
        if job.outcome().is_some() {
            return remove_finalizers(&base.children, &self.pods.of(&job)).await.map(|()| Requeue::OnChange);
        }
        let mut pods = base.children.claim_among(&*job, self.pods.of(&job), &|_| Some(true)).await?;
        base.queue.pace(&job.metadata.key(), pods.iter().filter(|pod| pod.is_active()).count());
        let mut accounting = Accounting::new(&job, &pods, now);
        let streak = self.streaks.lock().get(&job.metadata.uid).copied().unwrap_or_default();
        let mut scaled = Ok(());
        let mut retry = None;
        if !accounting.is_finishing && !job.metadata.is_deleting() {
            let plan = plan::plan(&job, &pods, &accounting, streak.after(&job, &pods), now);
            // The finalizers are removed first, so that these deletions do not count as failures.
            remove_finalizers(&base.children, &plan.delete).await?;
            scaled = base
                .pod_control(&job)
                .delete_pods(&plan.delete)
                .await
                .and(base.pod_control(&job).create_pods(&plan.create).await);
            retry = plan.retry;
            pods = self.pods.of(&job);
            accounting = Accounting::new(&job, &pods, now);
        }

        let is_suspended = |status: &Status| Condition::is_true(&status.conditions, SUSPENDED);
        if is_suspended(&accounting.status)
            && !is_suspended(&job.status)
            && base.profile.has(Gate::MutableSchedulingDirectivesForSuspendedJobs)
        {
            accounting.status.start_time = None;
        }
        base.owners.set_status(&job, &job.status, &accounting.status).await?;
        self.record_events(&job, &accounting.status);
        remove_finalizers(&base.children, &accounting.counted).await?;
        if !accounting.counted.is_empty() && base.owners.get(&job.metadata.key()).is_some() {
            self.streaks.lock().insert(job.metadata.uid.clone(), streak.after(&job, &accounting.counted));
        }
        if accounting.is_finishing {
            pods.retain(|pod| pod.is_active());
            return base.pod_control(&job).delete_pods(&pods).await.map(|()| Requeue::OnChange);
        }
        let next = retry.into_iter().chain(job.deadline(&accounting.status)).min();
        // The deadline applies on time even while pods cannot be created.
        if let Some(time) = next.filter(|_| scaled.is_err()) {
            base.queue.add_at(job.metadata.key(), time);
        }
        scaled.map(|()| next.into())
    }

    fn record_events(&self, job: &Job, after: &Status) {
        let is_changed = |condition: &&Condition| !job.status.conditions.contains(condition);
        for condition in after.conditions.iter().filter(is_changed) {
            let events = &self.base.events;
            let subject = job.reference();
            let message = &condition.message;
            match &*condition.r#type {
                COMPLETE => events.normal(subject, "Completed", "Job completed"),
                view::FAILED => events.warning(subject, &condition.reason, message),
                SUSPENDED => events.normal(subject, if job.spec.suspend { "Suspended" } else { "Resumed" }, message),
                _ => {}
            }
        }
    }
}
