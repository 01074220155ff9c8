//! Pod disruption budgets.

use std::collections::BTreeMap;

use coracle_api::selector::LabelSelector;
use coracle_api::{IntOrString, Labels, Time};
use serde::{Deserialize, Serialize};

use crate::{Condition, ObjectMeta, resource};

const DISRUPTION_ALLOWED: &str = "DisruptionAllowed";
const SYNC_FAILED: &str = "SyncFailed";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodDisruptionBudget {
    pub metadata: ObjectMeta,
    pub spec: BudgetSpec,
    pub status: BudgetStatus,
}

resource!(PodDisruptionBudget, "policy", "v1", "poddisruptionbudgets");

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetSpec {
    pub selector: Option<LabelSelector>,
    pub min_available: Option<IntOrString>,
    pub max_unavailable: Option<IntOrString>,
    pub unhealthy_pod_eviction_policy: String,
}

impl BudgetSpec {
    /// An empty selector selects every pod, and an absent one none.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    pub observed_generation: i64,
    pub expected_pods: i32,
    pub desired_healthy: i32,
    pub current_healthy: i32,
    pub disruptions_allowed: i32,
    /// Pods whose eviction was granted and is already counted, by name.
    pub disrupted_pods: BTreeMap<String, Time>,
    pub conditions: Vec<Condition>,
}

impl BudgetStatus {
    /// Sets how many pods may go, and the condition that says whether any may.
    pub fn allow(&mut self, disruptions: i32, now: Time) {
        self.set(disruptions, if disruptions > 0 { "SufficientPods" } else { "InsufficientPods" }, "", now);
    }

    /// Lets no pod go, because the number that there should be is unknown.
    pub fn fail(&mut self, why: &str, now: Time) {
        self.set(0, SYNC_FAILED, why, now);
    }

    /// What was given to [`Self::fail`].
    pub fn failure(&self) -> Option<&str> {
        let condition = Condition::find(&self.conditions, DISRUPTION_ALLOWED)?;
        (condition.reason == SYNC_FAILED).then_some(&condition.message)
    }

    fn set(&mut self, disruptions: i32, reason: &str, message: &str, now: Time) {
        self.disruptions_allowed = disruptions;
        let mut condition = Condition::new(DISRUPTION_ALLOWED, disruptions > 0, reason, message);
        condition.observed_generation = Some(self.observed_generation).filter(|generation| *generation != 0);
        let condition = condition.with_transition_time(&self.conditions, now);
        match self.conditions.iter_mut().find(|each| each.r#type == DISRUPTION_ALLOWED) {
            Some(held) => *held = condition,
            None => self.conditions.push(condition),
        }
    }
}
