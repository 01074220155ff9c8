//! The disruption controller, which keeps each PodDisruptionBudget's count of the pods that may be evicted.

mod counts;
mod scale;
mod stale_conditions;

use coracle_api::{IntOrString, Labels, ObjectKey, Result, Time};
use coracle_client::{EventRecorder, Informer, Requeue, WorkQueue};
use coracle_objects::budget::{BudgetSpec, BudgetStatus};
use coracle_objects::{Pod, PodDisruptionBudget, Resource};
use serde_json::json;
use tokio::sync::OwnedMutexGuard;

use self::counts::{PodCounts, is_healthy};
use self::scale::ScaleFinder;
use crate::cached_client::CachedClient;
use crate::counts::count;
use crate::label_index::LabelIndex;
use crate::requests::map_merge_patch;
use crate::selector_index::{Selector, SelectorIndex};
use crate::setup::{Setup, WORKERS};
use crate::summaries::Summaries;
use crate::workload::OwnedPods;

/// How long a pod counts as disrupted if its eviction was granted but the pod is never deleted.
const DELETION_TIMEOUT_SECONDS: i64 = 120;

impl Selector for PodDisruptionBudget {
    fn required_labels(&self) -> Option<&Labels> {
        self.spec.selector.as_ref().map(|selector| &selector.match_labels)
    }

    fn selects(&self, labels: &Labels) -> bool {
        self.spec.selects(labels)
    }
}

/// The pods that one generation of a budget selects.
struct SelectedPods {
    generation: i64,
    spec: BudgetSpec,
    pods: OwnedPods<PodCounts>,
}

struct Controller {
    budgets: CachedClient<PodDisruptionBudget>,
    pods: Informer<Pod>,
    pods_by_label: LabelIndex<Pod>,
    selected: Summaries<SelectedPods>,
    scales: ScaleFinder,
    queue: WorkQueue,
    events: EventRecorder,
}

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let budgets = CachedClient::<PodDisruptionBudget>::new(context);
    let pods = context.informers.of::<Pod>();
    let queue = context.queue("disruption-controller");
    let selected = Summaries::new(&budgets, &queue);
    let by_selector = SelectorIndex::<PodDisruptionBudget>::new(&budgets);
    let changes = selected.changes.clone();
    let _subscriptions = [
        budgets.enqueue_changes(&queue),
        pods.on_change_without_replay(move |before, after| {
            let relabelled = before.filter(|old| after.is_none_or(|new| new.metadata.labels != old.metadata.labels));
            for pod in relabelled.into_iter().chain(after).map(|pod| &pod.metadata) {
                by_selector
                    .selecting(pod)
                    .iter()
                    .for_each(|budget| changes.record_member(&budget.metadata.uid, &pod.name));
            }
        }),
    ];
    pods.wait_for_sync().await;
    let controller = Controller {
        pods_by_label: LabelIndex::new(&pods),
        scales: ScaleFinder::new(context),
        events: context.recorder("controllermanager", ""),
        budgets,
        pods,
        selected,
        queue,
    };
    let reconciles = controller.queue.run(WORKERS, |key| controller.reconcile(key, context.clock.now()));
    tokio::join!(reconciles, stale_conditions::run(context));
}

impl Controller {
    async fn reconcile(&self, key: ObjectKey, now: Time) -> Result<Requeue> {
        let Some(budget) = self.budgets.get(&key) else { return Ok(Requeue::OnChange) };
        let selected = self.select(&budget, now).await;
        let counts = &selected.pods.summary;
        let expected = if needs_scale(&budget.spec) {
            self.queue.pace(&key, counts.controllers.len());
            let controllers: Vec<_> = counts.controllers.values().map(|(owner, _)| owner).collect();
            self.scales.total(&key.namespace, &controllers).await?
        } else {
            Ok(counts.total)
        };
        let status = status(&budget, &selected.pods, expected, now);
        if status != budget.status {
            let mut patch = json!({"status": status});
            patch["status"]["disruptedPods"] = map_merge_patch(&budget.status.disrupted_pods, &status.disrupted_pods);
            self.budgets.merge_patch_status(&budget, patch).await?;
            record_events(&self.events, &budget, counts, &status);
        }
        let deadlines = status.disrupted_pods.values().map(|time| time.plus_seconds(DELETION_TIMEOUT_SECONDS));
        Ok(deadlines.min().into())
    }

    /// Returns the budget's pods. Only those that have changed are visited, unless the budget's spec has.
    async fn select(&self, budget: &PodDisruptionBudget, now: Time) -> OwnedMutexGuard<SelectedPods> {
        let PodDisruptionBudget { metadata, spec, .. } = budget;
        let mut names = Vec::new();
        let kept =
            self.selected.get(metadata).filter(|kept| kept.generation == metadata.generation && kept.spec == *spec);
        let mut selected = match kept {
            Some(kept) => kept,
            None => {
                let pods = OwnedPods::new(PodCounts::default(), 0);
                let empty = SelectedPods { generation: metadata.generation, spec: spec.clone(), pods };
                let selected = self.selected.replace(metadata, || empty).await;
                let candidates =
                    budget.required_labels().map(|labels| self.pods_by_label.candidates(&metadata.namespace, labels));
                names.extend(candidates.iter().flatten().map(|pod| pod.metadata.name.clone()));
                selected
            }
        };
        for name in names.into_iter().chain(self.selected.changes.take_members(&metadata.uid)) {
            let pod = self.pods.get(&ObjectKey::new(&metadata.namespace, &name));
            selected.pods.set(&name, pod.filter(|pod| spec.selects(&pod.metadata.labels)), now);
        }
        selected
    }
}

/// Returns whether the budget depends on how many pods there should be. Only an integer `minAvailable` does not.
fn needs_scale(spec: &BudgetSpec) -> bool {
    spec.max_unavailable.is_some() || matches!(spec.min_available, Some(IntOrString::String(_)))
}

fn status(
    budget: &PodDisruptionBudget,
    pods: &OwnedPods<PodCounts>,
    expected: Result<i32, String>,
    now: Time,
) -> BudgetStatus {
    let mut status = budget.status.clone();
    // An evicted pod stays in this list until the cache shows its deletion. A pod that was created after the eviction
    // is a different one with the same name.
    status.disrupted_pods.retain(|name, evicted| {
        let pod = pods.get(name).map(|pod| &pod.metadata);
        now < evicted.plus_seconds(DELETION_TIMEOUT_SECONDS)
            && pod.is_some_and(|pod| !pod.is_deleting() && pod.creation_timestamp <= *evicted)
    });
    let expected = match expected {
        Ok(expected) => expected,
        Err(why) => {
            status.fail(&why, now);
            return status;
        }
    };
    (status.expected_pods, status.desired_healthy) = match (&budget.spec.max_unavailable, &budget.spec.min_available) {
        (Some(most), _) => (expected, expected.saturating_sub(most.scaled_rounding_up(expected)).max(0)),
        (None, Some(least)) => (expected, least.scaled_rounding_up(expected)),
        (None, None) => (0, 0),
    };
    let disrupted = status.disrupted_pods.keys().filter_map(|name| pods.get(name));
    status.current_healthy = pods.summary.healthy - count(disrupted.filter(|pod| is_healthy(pod)));
    status.observed_generation = budget.metadata.generation;
    let spare = status.current_healthy.saturating_sub(status.desired_healthy).max(0);
    status.allow(if status.expected_pods > 0 { spare } else { 0 }, now);
    status
}

fn record_events(events: &EventRecorder, budget: &PodDisruptionBudget, counts: &PodCounts, status: &BudgetStatus) {
    if let Some(why) = status.failure() {
        events.warning(budget.reference(), "CalculateExpectedPodCountFailed", why);
    } else if counts.total == 0 {
        events.normal(budget.reference(), "NoPods", "No matching pods found");
    } else if needs_scale(&budget.spec) && counts.without_controller > 0 {
        let message =
            "Pods without a controller are not among the expected ones; only a whole minAvailable counts them";
        events.warning(budget.reference(), "UnmanagedPods", message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, pod, view};

    #[test]
    fn what_is_healthy_beyond_the_desired_number_may_go() {
        let recreated = pod("c").ready(0).with(json!({"metadata": {"creationTimestamp": at(150)}}));
        let pods = [pod("a").ready(0), pod("b").ready(0), recreated, pod("d"), pod("e").ready(0).deleting()];
        let pods = OwnedPods::new(PodCounts::default(), 0).with(&pods.map(|pod| pod.build()), at(200));
        for (spec, disrupted, expected, outcome) in [
            (json!({"minAvailable": 1}), json!({}), Ok(5), [1, 3, 2, 0]),
            (json!({"minAvailable": 4}), json!({}), Ok(5), [4, 3, 0, 0]),
            (json!({"minAvailable": "30%"}), json!({}), Ok(5), [2, 3, 1, 0]),
            (json!({"maxUnavailable": "50%"}), json!({}), Ok(5), [2, 3, 1, 0]),
            (json!({"maxUnavailable": 9}), json!({}), Ok(5), [0, 3, 3, 0]),
            (json!({"maxUnavailable": 1}), json!({}), Ok(0), [0, 3, 0, 0]),
            (json!({}), json!({}), Ok(5), [0, 3, 0, 0]),
            (json!({"maxUnavailable": 1}), json!({}), Err(String::new()), [0, 0, 0, 0]),
            (json!({"minAvailable": 1}), json!({"a": at(100)}), Ok(5), [1, 2, 1, 1]),
            (
                json!({"minAvailable": 1}),
                json!({"a": at(80), "c": at(100), "e": at(100), "z": at(100)}),
                Ok(5),
                [1, 3, 2, 0],
            ),
        ] {
            let budget = json!({"spec": spec, "status": {"disruptedPods": disrupted, "disruptionsAllowed": 7}});
            let computed = status(&view(budget.clone(), json!({})), &pods, expected, at(200));
            assert_eq!(
                [
                    computed.desired_healthy,
                    computed.current_healthy,
                    computed.disruptions_allowed,
                    count(computed.disrupted_pods)
                ],
                outcome,
                "{budget}"
            );
        }
    }
}
