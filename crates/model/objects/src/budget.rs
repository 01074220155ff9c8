//! The view of PodDisruptionBudget.

use std::collections::BTreeMap;

use coracle_api::selector::LabelSelector;
use coracle_api::{IntOrString, Labels, Time};
use serde::{Deserialize, Serialize};

use crate::{Condition, ObjectMeta, resource};

const DISRUPTION_ALLOWED: &str = "DisruptionAllowed";
const SYNC_FAILED: &str = "SyncFailed";

/// A limit on how many of a set of pods may be evicted at the same time.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodDisruptionBudget {
    pub metadata: ObjectMeta,
    pub spec: BudgetSpec,
    pub status: BudgetStatus,
}

resource!(PodDisruptionBudget, "policy", "v1", "poddisruptionbudgets");

/// The spec of a PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetSpec {
    pub selector: Option<LabelSelector>,
    pub min_available: Option<IntOrString>,
    pub max_unavailable: Option<IntOrString>,
    pub unhealthy_pod_eviction_policy: String,
}

impl BudgetSpec {
    /// Returns whether the budget covers a pod with these labels. An empty selector matches every pod, and an absent
    /// one matches none.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

/// The status of a PodDisruptionBudget, which both the controller and the eviction subresource write.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    pub observed_generation: i64,
    pub expected_pods: i32,
    pub desired_healthy: i32,
    pub current_healthy: i32,
    pub disruptions_allowed: i32,
    /// The pods whose eviction has been granted and counted, with the time of each eviction.
    pub disrupted_pods: BTreeMap<String, Time>,
    pub conditions: Vec<Condition>,
}

impl BudgetStatus {
    /// Sets `disruptionsAllowed` and the `DisruptionAllowed` condition.
    pub fn allow(&mut self, disruptions: i32, now: Time) {
        self.set(disruptions, if disruptions > 0 { "SufficientPods" } else { "InsufficientPods" }, "", now);
    }

    /// Allows no disruptions and records why, for when the expected number of pods cannot be determined.
    pub fn fail(&mut self, why: &str, now: Time) {
        self.set(0, SYNC_FAILED, why, now);
    }

    /// Returns the message that [`Self::fail`] recorded, if the last sync failed.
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
            Some(existing) => *existing = condition,
            None => self.conditions.push(condition),
        }
    }
}
