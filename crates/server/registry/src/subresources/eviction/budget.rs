//! Checks an eviction against the pod's PodDisruptionBudget.

use std::sync::Arc;

use coracle_api::{Cause, ObjectKey, Reason, ResourceId, Result, Status, Time};
use coracle_json::Value;
use coracle_objects::budget::BudgetStatus;
use coracle_objects::pod::Phase;
use coracle_objects::{Pod, PodDisruptionBudget, Resource};
use coracle_store::Record;
use serde::Deserialize;

use crate::attributes::{Target, Verb};
use crate::object::Object;
use crate::request::Request;
use crate::storage::CommitOptions;
use crate::verbs::Pipeline;

/// The maximum number of evictions that the disruption controller has yet to observe. It bounds the size of a budget's
/// status.
const MAX_DISRUPTED_PODS: usize = 2000;
const STALE_RETRY_SECONDS: u32 = 10;

/// Takes one disruption from the pod's budget, and returns whether that was necessary. The update is conditional on the
/// revision that was checked, so two evictions never take the same disruption.
pub(super) async fn check_and_decrement(pipeline: &Pipeline, pod: &Value, dry_run: bool) -> Result<bool> {
    let pod = &Pod::deserialize(pod).map_err(Status::internal)?;
    if !pod.is_active() || pod.status.phase == Phase::Pending {
        return Ok(false);
    }
    let target = Target::collection(PodDisruptionBudget::RESOURCE, &pod.metadata.namespace);
    let request = &Request::internal(&pipeline.catalog, Verb::List, target)?;
    let collection = &request.served.collection;
    let Some(key) = find_budget(pipeline, pod)? else { return Ok(false) };
    let try_decrement = |record: Option<Arc<Record>>| async move {
        let Some(record) = record else { return Ok(false) };
        let revision = record.revision;
        let mut stored = Object(record).value()?;
        let budget = PodDisruptionBudget::deserialize(&stored).map_err(Status::internal)?;
        if !budget.spec.selects(&pod.metadata.labels) {
            return Ok(false);
        }
        let Some(status) = status_after_eviction(&budget, pod, pipeline.clock.now())? else { return Ok(false) };
        stored["status"] = Value::of(&status);
        coracle_schema::renormalise(&request.kind().schema, &mut stored);
        pipeline.storage.update(request, revision, stored, CommitOptions::without_guards(dry_run)).await?;
        Ok(true)
    };
    pipeline.storage.guaranteed_update(collection, &key, try_decrement).await
}

/// The key of the one budget that selects the pod, if there is one.
fn find_budget(pipeline: &Pipeline, pod: &Pod) -> Result<Option<ObjectKey>> {
    let budgets = pipeline.budgets.read(pipeline.storage.reader())?;
    let selecting = budgets.selecting(&pod.metadata.namespace, &pod.metadata.labels);
    if selecting.len() > 1 {
        let message = "This pod has more than one PodDisruptionBudget, so it cannot be evicted.";
        return Err(Status::new(Reason::Unknown, message));
    }
    Ok(selecting.first().copied().cloned())
}

/// Returns the budget's status after the eviction, or `None` if the eviction uses no disruption. It fails if the budget
/// forbids the eviction.
fn status_after_eviction(budget: &PodDisruptionBudget, pod: &Pod, now: Time) -> Result<Option<BudgetStatus>> {
    let name = &budget.metadata.name;
    let mut status = budget.status.clone();
    let desired = status.desired_healthy;
    let current = status.current_healthy;
    let can_evict_unhealthy =
        budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow" || (1..=current).contains(&desired);
    if !pod.is_ready() && can_evict_unhealthy {
        return Ok(None);
    }
    if status.observed_generation < budget.metadata.generation {
        let mut error = budget_violation(name, "is still being processed by the server.");
        error.details.get_or_insert_default().retry_after_seconds = Some(STALE_RETRY_SECONDS);
        return Err(error);
    }
    if status.disrupted_pods.len() > MAX_DISRUPTED_PODS {
        let resource = ResourceId::of("policy", "v1", "poddisruptionbudget");
        return Err(Status::forbidden(&resource, name, "too many evictions are waiting for the disruption controller"));
    }
    if status.disruptions_allowed <= 0 {
        let why = match status.failure() {
            Some(failure) => format!("allows no eviction, because it failed sync: {failure}"),
            None if current <= desired => format!("needs {desired} healthy pods and has {current} currently"),
            None => "allows no more evictions for now".to_owned(),
        };
        return Err(budget_violation(name, &why));
    }
    status.allow(status.disruptions_allowed - 1, now);
    status.disrupted_pods.insert(pod.metadata.name.clone(), now);
    Ok(Some(status))
}

fn budget_violation(budget: &str, why: &str) -> Status {
    Status::new(Reason::TooManyRequests, "Cannot evict pod as it would violate the pod's disruption budget.")
        .with_cause(Cause::new("DisruptionBudget", "", format!("The disruption budget {budget} {why}")))
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;

    #[test]
    fn a_ready_pod_costs_a_disruption_and_an_unready_one_only_when_the_budget_is_short() {
        for (ready, policy, generation, [current, desired, allowed], expected) in [
            ("True", "", 1, [3, 1, 2], Ok(Some(1))),
            ("True", "", 1, [1, 1, 0], Err(None)),
            ("True", "AlwaysAllow", 1, [1, 1, 0], Err(None)),
            ("True", "", 2, [3, 1, 2], Err(Some(10))),
            ("False", "", 1, [1, 1, 0], Ok(None)),
            ("False", "", 1, [0, 1, 0], Err(None)),
            ("False", "", 1, [0, 0, 0], Err(None)),
            ("False", "", 1, [1, 0, 1], Ok(Some(0))),
            ("False", "AlwaysAllow", 2, [0, 1, 0], Ok(None)),
        ] {
            let budget = json!({
                "metadata": {"generation": generation},
                "spec": {"unhealthyPodEvictionPolicy": policy},
                "status": {"observedGeneration": 1, "currentHealthy": current, "desiredHealthy": desired, "disruptionsAllowed": allowed},
            });
            let pod =
                Pod::deserialize(&json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}})).unwrap();
            let outcome = status_after_eviction(&Deserialize::deserialize(&budget).unwrap(), &pod, Time::default())
                .map(|status| status.map(|status| status.disruptions_allowed))
                .map_err(|error| error.details.unwrap().retry_after_seconds);
            assert_eq!(outcome, expected, "ready: {ready}, {budget}");
        }
    }
}
