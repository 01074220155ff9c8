//! The disruption controller, which keeps each PodDisruptionBudget's count of the pods that may be evicted.

mod scale;
mod stale_conditions;

use std::sync::Arc;

use coracle_api::{IntOrString, Labels, ObjectKey, Result, Time};
use coracle_client::{EventRecorder, Requeue};
use coracle_objects::budget::{BudgetSpec, BudgetStatus};
use coracle_objects::{Pod, PodDisruptionBudget, Resource};
use serde_json::json;

use self::scale::ScaleFinder;
use crate::counts::count;
use crate::pod_selector::SelectorController;
use crate::requests::map_merge_patch;
use crate::selector_index::Selector;
use crate::setup::Setup;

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

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let budgets = &SelectorController::<PodDisruptionBudget>::new(context, "disruption-controller");
    let scales = &ScaleFinder::new(context);
    let events = &context.recorder("controllermanager", "");
    let reconcile = |key: ObjectKey| async move {
        let Some(budget) = budgets.objects.get(&key) else { return Result::Ok(Requeue::OnChange) };
        let pods = budgets.pods_of(&budget);
        let expected = if needs_scale(&budget.spec) { scales.total(&pods).await? } else { Ok(count(&pods)) };
        let status = status(&budget, &pods, expected, context.clock.now());
        if status != budget.status {
            let mut patch = json!({"status": status});
            patch["status"]["disruptedPods"] = map_merge_patch(&budget.status.disrupted_pods, &status.disrupted_pods);
            budgets.objects.merge_patch_status(&budget, patch).await?;
            record_events(events, &budget, &pods, &status);
        }
        let deadlines = status.disrupted_pods.values().map(|time| time.plus_seconds(DELETION_TIMEOUT_SECONDS));
        Ok(deadlines.min().into())
    };
    tokio::join!(budgets.run(reconcile), stale_conditions::run(context));
}

/// Returns whether the budget depends on how many pods there should be. Only an integer `minAvailable` does not.
fn needs_scale(spec: &BudgetSpec) -> bool {
    spec.max_unavailable.is_some() || matches!(spec.min_available, Some(IntOrString::String(_)))
}

fn status(budget: &PodDisruptionBudget, pods: &[Arc<Pod>], expected: Result<i32, String>, now: Time) -> BudgetStatus {
    let mut status = budget.status.clone();
    // An evicted pod stays in this list until the cache shows its deletion. A pod that was created after the eviction
    // is a different one with the same name.
    status.disrupted_pods.retain(|name, evicted| {
        let pod = pods.binary_search_by(|pod| pod.metadata.name.cmp(name)).ok().map(|index| &pods[index].metadata);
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
    let staying = pods
        .iter()
        .filter(|pod| !pod.metadata.is_deleting() && !status.disrupted_pods.contains_key(&pod.metadata.name));
    status.current_healthy = count(staying.filter(|pod| pod.is_ready()));
    status.observed_generation = budget.metadata.generation;
    let spare = status.current_healthy.saturating_sub(status.desired_healthy).max(0);
    status.allow(if status.expected_pods > 0 { spare } else { 0 }, now);
    status
}

fn record_events(events: &EventRecorder, budget: &PodDisruptionBudget, pods: &[Arc<Pod>], status: &BudgetStatus) {
    if let Some(why) = status.failure() {
        events.warning(budget.reference(), "CalculateExpectedPodCountFailed", why);
    } else if pods.is_empty() {
        events.normal(budget.reference(), "NoPods", "No matching pods found");
    } else if needs_scale(&budget.spec) && pods.iter().any(|pod| pod.metadata.controller().is_none()) {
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
        let pods = pods.map(|pod| pod.build());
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
