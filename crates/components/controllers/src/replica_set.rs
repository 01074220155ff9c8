//! The ReplicaSet and ReplicationController controllers, which keep a fixed number of identical pods.

use std::sync::Arc;

use coracle_api::{Gate, Labels, Result, Time};
use coracle_client::{Index, Requeue};
use coracle_objects::workload::ReplicaStatus;
use coracle_objects::{Condition, Pod, ReplicaSet, ReplicationController};
use serde_json::Value;

use crate::counts::to_length;
use crate::selector_index::Selector;
use crate::setup::Setup;
use crate::template;
use crate::workload::{
    BURST_REPLICAS, ControllerBase, OwnedPod, OwnedPods, Owner, PodSummary, PodTracker, ReplacementBackoff,
    index_by_controller, pods_to_delete,
};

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
}

impl Selector for ReplicaSet {
    fn required_labels(&self) -> Option<&Labels> {
        Some(&self.spec.selector.match_labels)
    }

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
}

impl Selector for ReplicationController {
    fn required_labels(&self) -> Option<&Labels> {
        Some(&self.spec.selector)
    }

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

struct Controller<O> {
    base: ControllerBase<O, Pod>,
    tracker: PodTracker<PodCounts>,
    siblings: Index<O>,
    backoff: ReplacementBackoff,
}

pub(crate) async fn run<O: Replicated>(setup: &Setup) {
    let base = ControllerBase::<O, Pod>::new(&setup.context);
    let controller = Controller {
        tracker: base.pod_tracker(),
        siblings: index_by_controller(&base.owners),
        backoff: base.replacement_backoff(&setup.context),
        base,
    };
    controller.base.run(|set| controller.reconcile(set)).await;
}

impl<O: Replicated> Controller<O> {
    async fn reconcile(&self, set: Arc<O>) -> Result<Requeue> {
        let Self { base, tracker, backoff, .. } = self;
        let replicas = set.replicas();
        let now = base.clock.now();
        let filter = |pod: &Pod| pod.is_active().then_some(true);
        let mut pods = tracker.claim(&base.children, &*set, &filter, replicas.no_pods(), now).await?;
        let active = to_length(pods.summary.active);
        let wanted = if set.meta().is_deleting() { active } else { to_length(replicas.wanted) };
        let retry_at = (active < wanted).then(|| backoff.retry_time(&set.key(), now)).flatten();
        let (reason, scaled) = if active > wanted {
            let excess = self.excess(&set, &pods, active - wanted, now);
            ("FailedDelete", base.pod_control(&set).delete_pods(&excess).await)
        } else {
            let burst = if retry_at.is_some() { 0 } else { BURST_REPLICAS };
            let new: Vec<_> = (active..wanted).take(burst).map(|_| template::pod(&*set, replicas.template)).collect();
            ("FailedCreate", base.pod_control(&set).create_pods(&new).await)
        };
        let failure = scaled.as_ref().err().map(|error| Condition::new(REPLICA_FAILURE, true, reason, &error.message));
        tracker.refresh(&base.children, set.meta(), &mut pods, now);
        let mut status = replicas.status(set.meta().generation, &pods.summary, failure, now);
        if O::HAS_TERMINATING_REPLICAS && base.profile.has(Gate::DeploymentReplicaSetTerminatingReplicas) {
            status.terminating_replicas = Some(pods.summary.terminating);
        }
        base.owners.set_status(&set, replicas.status, &status).await?;
        scaled.map(|()| pods.next_change().into_iter().chain(retry_at).min().into())
    }

    /// Chooses `count` pods to delete. Their ranks depend on the time and on each other, so this visits them all.
    fn excess(&self, set: &O, pods: &OwnedPods<PodCounts>, count: usize, now: Time) -> Vec<Arc<Pod>> {
        let active: Vec<_> = pods.iter().filter(|pod| pod.is_active()).cloned().collect();
        // During a rollout, the pods of the Deployment's other ReplicaSets also count towards how crowded a node is.
        let mut related = Vec::new();
        for sibling in set.meta().controller().map(|owner| self.siblings.get(&owner.uid)).unwrap_or_default() {
            let is_own = sibling.meta().uid == set.meta().uid;
            related.extend(if is_own { active.clone() } else { self.base.children_of(&sibling) });
        }
        pods_to_delete(&active, count.min(BURST_REPLICAS), &related, now)
    }
}

/// The counts of a set's pods. All but `terminating` are of active pods.
#[derive(Default)]
struct PodCounts {
    template_labels: Labels,
    active: i32,
    fully_labeled: i32,
    ready: i32,
    available: i32,
    terminating: i32,
}

impl PodCounts {
    fn count(&mut self, pod: &OwnedPod, step: i32) {
        if pod.is_active() {
            self.active += step;
            self.fully_labeled += step * i32::from(contains(&pod.metadata.labels, &self.template_labels));
            self.ready += step * i32::from(pod.is_ready());
            self.available += step * i32::from(pod.is_available);
        } else if !pod.is_finished() {
            self.terminating += step;
        }
    }
}

impl PodSummary for PodCounts {
    fn has_same_settings(&self, other: &Self) -> bool {
        self.template_labels == other.template_labels
    }

    fn add(&mut self, pod: &OwnedPod) {
        self.count(pod, 1);
    }

    fn remove(&mut self, pod: &OwnedPod) {
        self.count(pod, -1);
    }
}

impl Replicas<'_> {
    fn no_pods(&self) -> OwnedPods<PodCounts> {
        let counts = PodCounts { template_labels: template::labels(self.template), ..PodCounts::default() };
        OwnedPods::new(counts, self.min_ready_seconds)
    }

    fn status(&self, generation: i64, counts: &PodCounts, failure: Option<Condition>, now: Time) -> ReplicaStatus {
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
            replicas: counts.active,
            fully_labeled_replicas: counts.fully_labeled,
            ready_replicas: counts.ready,
            available_replicas: counts.available,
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
        let mut pods = set().replicas().no_pods().with(&pods, at(5));
        for (now, available, next) in [(9, 0, Some(10)), (10, 1, Some(15)), (15, 2, None)] {
            pods.advance_to(at(now));
            let status = set().replicas().status(1, &pods.summary, None, at(now));
            let counts =
                [status.replicas, status.fully_labeled_replicas, status.ready_replicas, status.available_replicas];
            assert_eq!(counts, [3, 1, 2, available]);
            assert_eq!(pods.next_change(), next.map(at));
        }
    }

    #[test]
    fn a_failure_is_written_once_and_cleared_by_success() {
        let failure = |message: &str| Some(Condition::new(REPLICA_FAILURE, true, "FailedCreate", message));
        let failed =
            ReplicaSet { status: set().replicas().status(1, &PodCounts::default(), failure("first"), at(0)), ..set() };
        assert_eq!(failed.status.conditions[0].message, "first");
        assert_eq!(failed.replicas().status(1, &PodCounts::default(), failure("second"), at(1)), failed.status);
        assert_eq!(failed.replicas().status(1, &PodCounts::default(), None, at(2)).conditions, []);
    }
}
