//! Carries out plans. Each returns once the caches show what it wrote, so that the pod's next try sees that.

use coracle_api::{Reason, Result};
use coracle_client::{Backoff, Context, DeleteOptions, EventRecorder, Patch};
use coracle_objects::storage::SELECTED_NODE;
use coracle_objects::{Condition, Pod, Resource, View};
use serde_json::{Value, json};

use crate::cluster::Pledge;
use crate::planner::{Plan, Step};
use crate::preemption;

const SCHEDULED: &str = "PodScheduled";

pub(crate) struct Writer {
    context: Context,
    recorder: EventRecorder,
}

impl Writer {
    pub(crate) fn new(context: Context, name: &str) -> Self {
        Self { recorder: context.recorder(name, ""), context }
    }

    pub(crate) async fn carry_out(&self, Plan { pod, step, .. }: &Plan) -> Result<()> {
        match step {
            Step::Bind { node } => {
                let Err(error) = self.bind(pod, node).await else { return Ok(()) };
                tracing::warn!(pod = %pod.key(), node, error = error.to_string(), "cannot bind");
                self.report(pod, "SchedulerError", &format!("cannot bind to {node}: {error}"), "").await?;
                return Err(error);
            }
            Step::Pledge(pledges) => {
                for pledge in pledges {
                    self.pledge(pledge).await?;
                }
            }
            Step::Wait { message, nominated, victims } => {
                self.report(pod, "Unschedulable", message, nominated).await?;
                for victim in victims {
                    self.preempt(victim, pod).await?;
                }
            }
            Step::Nothing => {}
        }
        Ok(())
    }

    /// Fails only once it is certain that the pod has no node: until then, its room must stay taken.
    async fn bind(&self, pod: &Pod, node: &str) -> Result<()> {
        let (client, key, mut backoff) = (&self.context.client, pod.key(), Backoff::default());
        loop {
            let Err(error) = client.bind(&key, &pod.metadata.uid, node).await else { break };
            if !matches!(error.reason, Reason::ServiceUnavailable | Reason::Timeout)
                && let Ok(now) = client.get_uncached::<Pod>(&key).await
            {
                match now.filter(|now| now.metadata.uid == pod.metadata.uid) {
                    // An earlier try worked, and its answer was lost.
                    Some(now) if now.node() == Some(node) => break,
                    Some(now) if now.node().is_none() && now.is_active() => return Err(error),
                    // The watch will show what became of it.
                    _ => return Ok(()),
                }
            }
            backoff.wait().await;
        }
        tracing::debug!(pod = %key, node, "bound");
        self.recorder.normal(pod.reference(), "Scheduled", format!("Successfully assigned {key} to {node}"));
        Ok(())
    }

    /// Says why the pod waits, unless it says so already.
    async fn report(&self, pod: &Pod, reason: &str, message: &str, nominated: &str) -> Result<()> {
        let said = Condition::find(&pod.status.conditions, SCHEDULED);
        let is_news = said.is_none_or(|said| (&*said.reason, &*said.message) != (reason, message));
        if is_news || pod.status.nominated_node_name != nominated {
            let condition = self.condition(pod, Condition::new(SCHEDULED, false, reason, message));
            let status = json!({"status": {"conditions": [condition], "nominatedNodeName": nominated}});
            // The revision keeps this from landing on a pod that someone else has bound meanwhile.
            self.patch(pod, Patch::strategic(status).to_status().if_revision(pod.metadata.resource_version)).await?;
        }
        if is_news {
            self.recorder.warning(pod.reference(), "FailedScheduling", message);
        }
        Ok(())
    }

    async fn preempt(&self, victim: &Pod, preemptor: &Pod) -> Result<()> {
        let (key, uid) = (victim.key(), &victim.metadata.uid);
        let message = format!("{}: preempting to accommodate a higher priority pod", preemptor.spec.scheduler_name);
        let condition =
            self.condition(victim, Condition::new(preemption::CONDITION, true, preemption::REASON, message));
        // Without an order, a strategic patch would put the new condition first.
        let earlier = victim.status.conditions.iter().filter(|each| each.r#type != condition.r#type);
        let order: Vec<_> = earlier.chain([&condition]).map(|each| json!({"type": each.r#type})).collect();
        let status = json!({"status": {"conditions": [condition], "$setElementOrder/conditions": order}});
        let marked = Patch::strategic(status).to_status().if_uid(uid);
        let victim: Pod = match self.context.client.patch(&Pod::RESOURCE, &key, marked).await {
            Err(error) if error.is_not_found() => return Ok(()),
            patched => patched?.parse()?,
        };
        let options = DeleteOptions { if_uid: uid.clone(), ..DeleteOptions::default() };
        if let Some(deleted) = self.context.client.delete(&Pod::RESOURCE, &key, options).await? {
            self.context.informers.of::<Pod>().wait_for_revision(deleted.revision).await;
        }
        let (by, node) = (&preemptor.metadata.uid, &victim.spec.node_name);
        tracing::info!(victim = %key, by = %preemptor.key(), node, "preempted");
        self.recorder.normal(victim.reference(), "Preempted", format!("Preempted by pod {by} on node {node}"));
        Ok(())
    }

    async fn pledge(&self, pledge: &Pledge) -> Result<()> {
        match pledge {
            Pledge::Volume(claim, volume) => self.amend(&**volume, volume.bind_patch(claim)).await,
            Pledge::Provision(claim, node) => {
                self.amend(&**claim, json!({"metadata": {"annotations": {SELECTED_NODE: node}}})).await
            }
        }
    }

    fn condition(&self, pod: &Pod, condition: Condition) -> Condition {
        let condition = Condition { observed_generation: Some(pod.metadata.generation), ..condition };
        condition.with_transition_time(&pod.status.conditions, self.context.clock.now())
    }

    async fn amend<T: Resource>(&self, object: &T, changes: Value) -> Result<()> {
        self.patch(object, Patch::merge(changes).if_revision(object.meta().resource_version)).await
    }

    async fn patch<T: Resource>(&self, object: &T, patch: Patch) -> Result<()> {
        let written = self.context.client.patch(&T::RESOURCE, &object.key(), patch).await?;
        self.context.informers.of::<T>().wait_for_revision(written.revision).await;
        Ok(())
    }
}
