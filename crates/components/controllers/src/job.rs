//! Jobs: pods that run to completion. A finalizer keeps each pod until the Job's status has counted it.

mod backoff;
mod expiry;
mod indexes;
mod policy;
mod staffing;
mod strays;
mod tally;
#[cfg(test)]
mod tests;
mod view;

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::Result;
use coracle_client::{Patch, Requeue};
use coracle_objects::{Condition, Pod, Resource};
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::json;

use self::backoff::Streak;
pub(crate) use self::expiry::expire;
use self::tally::Tally;
pub(crate) use self::view::{COMPLETE, Job};
use self::view::{SUSPENDED, Status};
use crate::Setup;
use crate::family::Family;
use crate::objects::unless_gone;

const TRACKING: &str = "batch.kubernetes.io/job-tracking";

fn is_tracked(pod: &Pod) -> bool {
    pod.metadata.has_finalizer(TRACKING)
}

struct Controller {
    family: Family<Job, Pod>,
    /// By the Job's uid. A restart forgets them, and so ends every back-off early.
    streaks: Arc<Mutex<HashMap<String, Streak>>>,
}

pub(crate) async fn run(setup: &Setup) {
    let controller = Controller { family: Family::new(&setup.context), streaks: Arc::default() };
    let streaks = controller.streaks.clone();
    let _deletions = controller.family.owners.on_change(move |before, after| {
        if let (Some(job), None) = (before, after) {
            streaks.lock().remove(&job.metadata.uid);
        }
    });
    tokio::join!(controller.family.run(|job| controller.reconcile(job)), controller.release_strays());
}

impl Controller {
    async fn reconcile(&self, job: Arc<Job>) -> Result<Requeue> {
        let (family, now) = (&self.family, self.family.clock.now());
        if !job.is_ours() {
            return Ok(Requeue::OnChange);
        }
        if job.outcome().is_some() {
            return self.release(&family.of(&job)).await.map(|()| Requeue::OnChange);
        }
        let mut pods = family.claim(&job).await?;
        let mut tally = Tally::new(&job, &pods, now);
        let streak = self.streaks.lock().get(&job.metadata.uid).copied().unwrap_or_default();
        let (mut staffed, mut retry) = (Ok(()), None);
        if !tally.is_ending && !job.metadata.is_deleting() {
            let plan = staffing::plan(&job, &pods, &tally, streak.after(&job, &pods), now);
            // Released first, so that these deletions do not count as failures.
            self.release(&plan.delete).await?;
            staffed = family.delete_pods(&job, &plan.delete).await.and(family.create_pods(&job, &plan.create).await);
            retry = plan.retry;
            pods = family.of(&job);
            tally = Tally::new(&job, &pods, now);
        }

        family.owners.set_status(&job, &job.status, &tally.status).await?;
        self.announce(&job, &tally.status);
        self.release(&tally.counted).await?;
        if !tally.counted.is_empty() && family.owners.get(&job.metadata.key()).is_some() {
            self.streaks.lock().insert(job.metadata.uid.clone(), streak.after(&job, &tally.counted));
        }
        if tally.is_ending {
            pods.retain(|pod| pod.is_active());
            return family.delete_pods(&job, &pods).await.map(|()| Requeue::OnChange);
        }
        staffed.map(|()| retry.into_iter().chain(job.deadline(&tally.status)).min().into())
    }

    fn announce(&self, job: &Job, after: &Status) {
        let is_news = |condition: &&Condition| !job.status.conditions.contains(condition);
        for condition in after.conditions.iter().filter(is_news) {
            let (events, subject, message) = (&self.family.events, job.reference(), &condition.message);
            match &*condition.r#type {
                COMPLETE => events.normal(subject, "Completed", "Job completed"),
                view::FAILED => events.warning(subject, &condition.reason, message),
                SUSPENDED => events.normal(subject, if job.spec.suspend { "Suspended" } else { "Resumed" }, message),
                _ => {}
            }
        }
    }

    /// Takes the tracking finalizer off those of the pods that have it.
    async fn release(&self, pods: &[Arc<Pod>]) -> Result<()> {
        let patch = Patch::strategic(json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [TRACKING]}}));
        for batch in pods.chunks(crate::family::BURST) {
            let patches: Vec<_> = batch
                .iter()
                .filter(|pod| is_tracked(pod))
                .map(|pod| self.family.children.patch(pod, patch.clone()))
                .collect();
            join_all(patches).await.into_iter().try_for_each(unless_gone)?;
        }
        Ok(())
    }
}
