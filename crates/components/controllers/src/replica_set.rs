//! The ReplicaSet and ReplicationController controllers, which keep a fixed number of identical pods.

use std::sync::Arc;

use coracle_api::{Gate, Labels, Result, Time};
use coracle_client::{Index, Requeue};
use coracle_objects::workload::ReplicaStatus;
use coracle_objects::{Condition, Pod, ReplicaSet, ReplicationController};
use serde_json::Value;

use crate::availability::Availability;
use crate::counts::{count, to_length};
use crate::setup::Setup;
use crate::template;
use crate::workload::{BURST_REPLICAS, ControllerBase, Owner, ReplacementBackoff, index_by_controller, pods_to_delete};

pub(crate) const REPLICA_FAILURE: &str = "ReplicaFailure";

/// The fields that the two kinds have in common.
pub(crate) struct Replicas<'a> {
    wanted: i32,
    min_ready_seconds: i32,
    template: &'a Value,
    status: &'a ReplicaStatus,
}

/// A ReplicaSet or a ReplicationController.
pub(crate) trait Replicated: Owner {
    /// Whether the status has the field `terminatingReplicas`.
    const HAS_TERMINATING_REPLICAS: bool = false;

    fn replicas(&self) -> Replicas<'_>;
}

impl Owner for ReplicaSet {
    const COMPONENT: &'static str = "replicaset-controller";

    fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.matches(labels)
    }
}

impl Replicated for ReplicaSet {
    const HAS_TERMINATING_REPLICAS: bool = true;

    fn replicas(&self) -> Replicas<'_> {
        let Self { spec, status, .. } = self;
        Replicas { wanted: spec.replicas, min_ready_seconds: spec.min_ready_seconds, template: &spec.template, status }
    }
}

impl Owner for ReplicationController {
    const COMPONENT: &'static str = "replication-controller";

    fn selects(&self, labels: &Labels) -> bool {
        contains(labels, &self.spec.selector)
    }
}

impl Replicated for ReplicationController {
    fn replicas(&self) -> Replicas<'_> {
        let Self { spec, status, .. } = self;
        Replicas { wanted: spec.replicas, min_ready_seconds: spec.min_ready_seconds, template: &spec.template, status }
    }
}

fn contains(labels: &Labels, required: &Labels) -> bool {
    required.iter().all(|(name, value)| labels.get(name) == Some(value))
}

pub(crate) async fn run<O: Replicated>(setup: &Setup) {
    let base = ControllerBase::<O, Pod>::new(&setup.context);
    let siblings = index_by_controller(&base.owners);
    let backoff = base.replacement_backoff(&setup.context);
    let counts_terminating =
        O::HAS_TERMINATING_REPLICAS && setup.context.profile.has(Gate::DeploymentReplicaSetTerminatingReplicas);
    base.run(|set| reconcile(&base, &siblings, &backoff, counts_terminating, set)).await;
}

async fn reconcile<O: Replicated>(
    base: &ControllerBase<O, Pod>,
    siblings: &Index<O>,
    backoff: &ReplacementBackoff,
    counts_terminating: bool,
    set: Arc<O>,
) -> Result<Requeue> {
    let pods = base.children.claim(&*set, &|pod| pod.is_active().then_some(true)).await?;
    let replicas = set.replicas();
    let now = base.clock.now();
    let wanted = if set.meta().is_deleting() { pods.len() } else { to_length(replicas.wanted) };
    let retry_at = (pods.len() < wanted).then(|| backoff.retry_time(&set.key(), now)).flatten();
    let (reason, scaled) = if pods.len() > wanted {
        // During a rollout, the pods of the Deployment's other ReplicaSets also count towards how crowded a node is.
        let siblings = set.meta().controller().map(|owner| siblings.get(&owner.uid)).unwrap_or_default();
        let related: Vec<_> = siblings.iter().flat_map(|sibling| base.children_of(sibling)).collect();
        (
            "FailedDelete",
            base.pod_control(&set).delete_pods(&pods_to_delete(&pods, pods.len() - wanted, &related, now)).await,
        )
    } else {
        let burst = if retry_at.is_some() { 0 } else { BURST_REPLICAS };
        let new: Vec<_> = (pods.len()..wanted).take(burst).map(|_| template::pod(&*set, replicas.template)).collect();
        ("FailedCreate", base.pod_control(&set).create_pods(&new).await)
    };
    let failure = scaled.as_ref().err().map(|error| Condition::new(REPLICA_FAILURE, true, reason, &error.message));
    let mut pods = base.children_of(&set);
    let terminating = count(pods.iter().filter(|pod| pod.metadata.is_deleting() && !pod.is_finished()));
    pods.retain(|pod| pod.is_active());
    let mut status = replicas.status(set.meta().generation, &pods, failure, now);
    status.terminating_replicas = counts_terminating.then_some(terminating);
    base.owners.set_status(&set, replicas.status, &status).await?;
    scaled.map(|()| replicas.availability(now).next_change(&pods).into_iter().chain(retry_at).min().into())
}

impl Replicas<'_> {
    fn availability(&self, now: Time) -> Availability {
        Availability { min_ready_seconds: self.min_ready_seconds, now }
    }

    fn status(&self, generation: i64, pods: &[Arc<Pod>], failure: Option<Condition>, now: Time) -> ReplicaStatus {
        let labels = template::labels(self.template);
        let mut conditions = self.status.conditions.clone();
        match failure {
            None => conditions.retain(|each| each.r#type != REPLICA_FAILURE),
            // Each failure's message names a different pod. Only the first is written, or each retry would write the
            // status.
            Some(_) if Condition::is_true(&conditions, REPLICA_FAILURE) => {}
            Some(failure) => conditions.push(failure.with_transition_time(&[], now)),
        }
        ReplicaStatus {
            observed_generation: generation,
            replicas: count(pods),
            fully_labeled_replicas: count(pods.iter().filter(|pod| contains(&pod.metadata.labels, &labels))),
            ready_replicas: count(pods.iter().filter(|pod| pod.is_ready())),
            available_replicas: count(pods.iter().filter(|pod| self.availability(now).is_available(pod))),
            terminating_replicas: None,
            conditions,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, pod, view};

    fn set() -> ReplicaSet {
        view(json!({"spec": {"minReadySeconds": 10, "template": {"metadata": {"labels": {"app": "a"}}}}}), json!({}))
    }

    #[test]
    fn a_ready_pod_becomes_available_after_min_ready_seconds() {
        let pods = [pod("a").label("app", "a").ready(0), pod("b").ready(5), pod("c")].map(|pod| pod.build());
        for (now, available, next) in [(9, 0, Some(10)), (10, 1, Some(15)), (15, 2, None)] {
            let status = set().replicas().status(1, &pods, None, at(now));
            let counts =
                [status.replicas, status.fully_labeled_replicas, status.ready_replicas, status.available_replicas];
            assert_eq!(counts, [3, 1, 2, available]);
            assert_eq!(set().replicas().availability(at(now)).next_change(&pods), next.map(at));
        }
    }

    #[test]
    fn a_failure_is_written_once_and_cleared_by_success() {
        let failure = |message: &str| Some(Condition::new(REPLICA_FAILURE, true, "FailedCreate", message));
        let failed = ReplicaSet { status: set().replicas().status(1, &[], failure("first"), at(0)), ..set() };
        assert_eq!(failed.status.conditions[0].message, "first");
        assert_eq!(failed.replicas().status(1, &[], failure("second"), at(1)), failed.status);
        assert_eq!(failed.replicas().status(1, &[], None, at(2)).conditions, []);
    }
}
