//! Executes the planner's plans against the API server.
//!
//! Every write but a bind returns only once the caches show it, so that the pod's next attempt starts from that state.

use coracle_api::{Reason, Result, Revision};
use coracle_client::{Backoff, Context, DeleteOptions, EventRecorder, Patch};
use coracle_objects::devices::{DELETE_PROTECTION, ResourceClaim};
use coracle_objects::storage::SELECTED_NODE;
use coracle_objects::{Condition, Pod, Resource, View};
use serde_json::{Value, json};

use crate::cluster::{AssumedBinding, ClaimChange, ClaimWrite};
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

    pub(crate) async fn execute(&self, Plan { pod, expected_node, claim_writes, step, .. }: &Plan) -> Result<()> {
        let nominated = match expected_node.as_ref().filter(|node| **node != pod.status.nominated_node_name) {
            Some(node) => Some(Box::pin(self.nominate(pod, node)).await?),
            None => None,
        };
        let pod: &Pod = nominated.as_deref().unwrap_or(pod);
        for write in claim_writes {
            // Few pods have claims, and the box keeps this state out of the other pods' tasks.
            let Err(error) = Box::pin(self.write_claim(write, pod)).await else { continue };
            if !error.is_conflict() && !error.is_not_found() {
                let message = format!("cannot update resourceclaim {:?}: {error}", write.claim.metadata.name);
                self.report_unschedulable(pod, "SchedulerError", &message, "").await?;
            }
            return Err(error);
        }
        match step {
            Step::Bind { node } => {
                let Err(error) = self.bind(pod, node).await else { return Ok(()) };
                tracing::warn!(pod = %pod.key(), node, error = error.to_string(), "cannot bind");
                self.report_unschedulable(pod, "SchedulerError", &format!("cannot bind to {node}: {error}"), "")
                    .await?;
                return Err(error);
            }
            Step::BindVolumes(bindings) => {
                for binding in bindings {
                    self.bind_volume(binding).await?;
                }
            }
            Step::Unschedulable { reason, message, nominated, victims } => {
                self.report_unschedulable(pod, reason, message, nominated).await?;
                for victim in victims {
                    self.preempt(victim, pod).await?;
                }
            }
            Step::AwaitDevices { node, .. } if !claim_writes.is_empty() => {
                let message = format!("waiting for binding conditions for device on node {node}");
                self.recorder.normal(pod.reference(), "BindingConditionsPending", message);
            }
            Step::AwaitDevices { .. } | Step::Skip => {}
        }
        Ok(())
    }

    /// Names the node that the pod is about to be bound to, and returns the pod as it then is.
    async fn nominate(&self, pod: &Pod, node: &str) -> Result<Box<Pod>> {
        let patch = Patch::merge(json!({"status": {"nominatedNodeName": node}})).to_status();
        let patch = patch.if_revision(pod.metadata.resource_version);
        let written = self.context.client.patch(&Pod::RESOURCE, &pod.key(), patch).await?;
        self.context.informers.of::<Pod>().wait_for_revision(written.revision).await;
        Ok(Box::new(written.parse()?))
    }

    /// Binds a pod, and retries while the outcome is unknown. It fails only once the pod certainly has no node, because
    /// the caller then gives the pod's room to others.
    async fn bind(&self, pod: &Pod, node: &str) -> Result<()> {
        let client = &self.context.client;
        let key = pod.key();
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = client.bind(&key, &pod.metadata.uid, node).await else { break };
            if !matches!(error.reason, Reason::ServiceUnavailable | Reason::Timeout)
                && let Ok(live) = client.get_uncached::<Pod>(&key).await
            {
                match live.filter(|live| live.metadata.uid == pod.metadata.uid) {
                    // An earlier attempt succeeded, but its response was lost.
                    Some(live) if live.node() == Some(node) => break,
                    Some(live) if live.node().is_none() && live.is_active() => return Err(error),
                    // The pod was deleted or bound by someone else. The watch will report that to the planner.
                    _ => return Ok(()),
                }
            }
            backoff.wait().await;
        }

        self.recorder.normal(pod.reference(), "Scheduled", format!("Successfully assigned {key} to {node}"));
        Ok(())
    }

    /// Sets the pod's `PodScheduled` condition and nominated node, and records an event, unless nothing has changed.
    async fn report_unschedulable(&self, pod: &Pod, reason: &str, message: &str, nominated: &str) -> Result<()> {
        let current = Condition::find(&pod.status.conditions, SCHEDULED);
        let is_changed = current.is_none_or(|current| (&*current.reason, &*current.message) != (reason, message));
        if is_changed || pod.status.nominated_node_name != nominated {
            let condition = self.condition(pod, Condition::new(SCHEDULED, false, reason, message));
            let status = json!({"status": {"conditions": [condition], "nominatedNodeName": nominated}});
            // The revision keeps this patch from applying to a pod that someone else has bound meanwhile.
            self.patch(pod, Patch::strategic(status).to_status().if_revision(pod.metadata.resource_version)).await?;
        }
        if is_changed {
            self.recorder.warning(pod.reference(), "FailedScheduling", message);
        }
        Ok(())
    }

    /// Gives a victim the `DisruptionTarget` condition, and deletes it.
    async fn preempt(&self, victim: &Pod, preemptor: &Pod) -> Result<()> {
        let key = victim.key();
        let uid = &victim.metadata.uid;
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
        let by = &preemptor.metadata.uid;
        let node = &victim.spec.node_name;
        tracing::info!(victim = %key, by = %preemptor.key(), node, "preempted");
        self.recorder.normal(victim.reference(), "Preempted", format!("Preempted by pod {by} on node {node}"));
        Ok(())
    }

    async fn write_claim(&self, ClaimWrite { claim, change }: &ClaimWrite, pod: &Pod) -> Result<()> {
        let ClaimChange::Create { object, mappings, .. } = change else {
            return self.update_claim(claim, change, pod).await;
        };
        let created = self.context.client.create(&ResourceClaim::RESOURCE, &pod.metadata.namespace, object).await?;
        let created: ResourceClaim = created.parse()?;
        self.update_claim(&created, change, pod).await?;
        let status = json!({"resourceClaimName": created.metadata.name, "requestMappings": mappings});
        let patch = Patch::merge(json!({"status": {"extendedResourceClaimStatus": status}}));
        self.patch(pod, patch.to_status().if_uid(&pod.metadata.uid)).await
    }

    /// Changes a stored claim. It fails only once the cache shows whatever was written, because the caller then gives
    /// the devices to others unless the claim has them.
    async fn update_claim(&self, claim: &ResourceClaim, change: &ClaimChange, pod: &Pod) -> Result<()> {
        let client = &self.context.client;
        let mut backoff = Backoff::default();
        let mut outcome = self.patch_claim(claim, change, pod).await;
        while outcome.as_ref().is_err_and(|error| matches!(error.reason, Reason::ServiceUnavailable | Reason::Timeout))
        {
            backoff.wait().await;
            // The patches name a revision, so they end in a conflict if an earlier try has succeeded.
            outcome = self.patch_claim(claim, change, pod).await;
        }
        let revision = match &outcome {
            Ok(revision) => *revision,
            Err(_) => loop {
                match client.get_uncached::<ResourceClaim>(&claim.key()).await {
                    Ok(live) => break live.map(|live| live.metadata.resource_version).unwrap_or_default(),
                    Err(_) => backoff.wait().await,
                }
            },
        };
        self.context.informers.of::<ResourceClaim>().wait_for_revision(revision).await;
        outcome.map(drop)
    }

    async fn patch_claim(&self, claim: &ResourceClaim, change: &ClaimChange, pod: &Pod) -> Result<Revision> {
        let patch = |patch| self.context.client.patch(&ResourceClaim::RESOURCE, &claim.key(), patch);
        let mut revision = claim.metadata.resource_version;
        let status = match change {
            ClaimChange::Allocate(allocation) | ClaimChange::Create { allocation, .. } => {
                if !claim.metadata.has_finalizer(DELETE_PROTECTION) {
                    let finalizers = [&claim.metadata.finalizers[..], &[DELETE_PROTECTION.to_owned()]].concat();
                    let protect = Patch::merge(json!({"metadata": {"finalizers": finalizers}}));
                    revision = patch(protect.if_revision(revision)).await?.revision;
                }
                json!({"allocation": allocation.result, "reservedFor": claim.consumers_with(pod)})
            }
            ClaimChange::Reserve => json!({"reservedFor": claim.consumers_with(pod)}),
            ClaimChange::Deallocate => json!({"allocation": null, "reservedFor": null, "devices": null}),
            ClaimChange::Unreserve => {
                let others = claim.status.reserved_for.iter().filter(|consumer| consumer.uid != pod.metadata.uid);
                json!({"reservedFor": Vec::from_iter(others)})
            }
            ClaimChange::Delete => {
                let kept = Vec::from_iter(claim.metadata.finalizers.iter().filter(|name| *name != DELETE_PROTECTION));
                let unprotect = Patch::merge(json!({"metadata": {"finalizers": kept}}));
                revision = patch(unprotect.if_revision(revision)).await?.revision;
                let options = DeleteOptions { if_uid: claim.metadata.uid.clone(), ..DeleteOptions::default() };
                let deleted = self.context.client.delete(&ResourceClaim::RESOURCE, &claim.key(), options).await?;
                return Ok(deleted.map_or(revision, |deleted| deleted.revision));
            }
        };
        Ok(patch(Patch::merge(json!({"status": status})).to_status().if_revision(revision)).await?.revision)
    }

    async fn bind_volume(&self, binding: &AssumedBinding) -> Result<()> {
        match binding {
            AssumedBinding::Volume(claim, volume) => self.merge_patch(&**volume, volume.bind_patch(claim)).await,
            AssumedBinding::Provision(claim, node) => {
                self.merge_patch(&**claim, json!({"metadata": {"annotations": {SELECTED_NODE: node}}})).await
            }
        }
    }

    fn condition(&self, pod: &Pod, condition: Condition) -> Condition {
        let condition = Condition { observed_generation: Some(pod.metadata.generation), ..condition };
        condition.with_transition_time(&pod.status.conditions, self.context.clock.now())
    }

    async fn merge_patch<T: Resource>(&self, object: &T, changes: Value) -> Result<()> {
        self.patch(object, Patch::merge(changes).if_revision(object.meta().resource_version)).await
    }

    async fn patch<T: Resource>(&self, object: &T, patch: Patch) -> Result<()> {
        let written = self.context.client.patch(&T::RESOURCE, &object.key(), patch).await?;
        self.context.informers.of::<T>().wait_for_revision(written.revision).await;
        Ok(())
    }
}
