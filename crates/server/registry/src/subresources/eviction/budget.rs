//! What a pod's disruption budget says to its eviction.

use coracle_api::{Cause, Reason, ResourceId, Result, Status, Time};
use coracle_json::Value;
use coracle_objects::budget::BudgetStatus;
use coracle_objects::pod::Phase;
use coracle_objects::{Pod, PodDisruptionBudget, Resource};
use serde::Deserialize;

use super::stored::Commit;
use super::{Registry, Target, Verb};

/// The most evictions that may wait for the controller to see them, which bounds a budget's size.
const MAX_DISRUPTED_PODS: usize = 2000;
const STALE_RETRY_SECONDS: u32 = 10;

impl Registry {
    /// Takes one disruption from the pod's budget, and says whether that was needed. The write expects the
    /// revision that was judged, so two evictions never spend the same one.
    pub(super) async fn spend_budget(&self, pod: &Value, dry_run: bool) -> Result<bool> {
        let pod = Pod::deserialize(pod).map_err(Status::internal)?;
        if !pod.is_active() || pod.status.phase == Phase::Pending {
            return Ok(false);
        }
        let namespace = &pod.metadata.namespace;
        let served = self.own_request(Verb::List, Target::collection(PodDisruptionBudget::RESOURCE, namespace))?.served;
        loop {
            let mut covering = Vec::new();
            for stored in self.peek_all(&served.collection, Some(namespace))? {
                let budget = PodDisruptionBudget::deserialize(&stored).map_err(Status::internal)?;
                covering.extend(budget.spec.selects(&pod.metadata.labels).then_some((budget, stored)));
            }
            let Some((budget, mut stored)) = covering.pop() else { return Ok(false) };
            if !covering.is_empty() {
                let message = "This pod has more than one PodDisruptionBudget, so it cannot be evicted.";
                return Err(Status::new(Reason::Unknown, message));
            }
            let Some(status) = spend(&budget, &pod, self.clock.now())? else { return Ok(false) };
            stored["status"] = Value::of(&status);
            coracle_schema::renormalise(&served.kind.schema, &mut stored);
            let expect = Some(budget.metadata.resource_version);
            if self
                .put(&served, Commit { expect, object: &stored, dry_run, reservation: None, parents: Vec::new() })
                .await?
                .is_some()
            {
                return Ok(true);
            }
        }
    }
}

/// The budget's status once the pod is evicted, or `None` if its going costs nothing.
fn spend(budget: &PodDisruptionBudget, pod: &Pod, now: Time) -> Result<Option<BudgetStatus>> {
    let (name, mut status) = (&budget.metadata.name, budget.status.clone());
    let (desired, current) = (status.desired_healthy, status.current_healthy);
    let spares_unhealthy =
        budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow" || (1..=current).contains(&desired);
    if !pod.is_ready() && spares_unhealthy {
        return Ok(None);
    }
    if status.observed_generation < budget.metadata.generation {
        let mut refusal = refusal(name, "is still being processed by the server.");
        refusal.details.get_or_insert_default().retry_after_seconds = Some(STALE_RETRY_SECONDS);
        return Err(refusal);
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
        return Err(refusal(name, &why));
    }
    status.allow(status.disruptions_allowed - 1, now);
    status.disrupted_pods.insert(pod.metadata.name.clone(), now);
    Ok(Some(status))
}

fn refusal(budget: &str, why: &str) -> Status {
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
            let outcome = spend(&Deserialize::deserialize(&budget).unwrap(), &pod, Time::default())
                .map(|status| status.map(|status| status.disruptions_allowed))
                .map_err(|refusal| refusal.details.unwrap().retry_after_seconds);
            assert_eq!(outcome, expected, "ready: {ready}, {budget}");
        }
    }
}
