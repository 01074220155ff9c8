//! A Deployment, and the bounds that it sets.

use coracle_api::Labels;
use coracle_api::selector::LabelSelector;
use coracle_objects::workload::{UpdateStrategy, UpdateStrategyType};
use coracle_objects::{Condition, ObjectMeta, resource};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::family::Owner;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Deployment {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: Spec,
    pub(crate) status: Status,
}

resource!(Deployment, "apps", "v1", "deployments");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) replicas: i32,
    pub(crate) selector: LabelSelector,
    pub(crate) template: Value,
    pub(crate) strategy: UpdateStrategy,
    pub(crate) min_ready_seconds: i32,
    pub(crate) revision_history_limit: Option<i32>,
    pub(crate) paused: bool,
    pub(crate) progress_deadline_seconds: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub(crate) observed_generation: i64,
    pub(crate) replicas: i32,
    pub(crate) updated_replicas: i32,
    pub(crate) ready_replicas: i32,
    pub(crate) available_replicas: i32,
    pub(crate) unavailable_replicas: i32,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) collision_count: Option<i32>,
}

impl Owner for Deployment {
    const COMPONENT: &'static str = "deployment-controller";

    fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.matches(labels)
    }
}

impl Spec {
    pub(super) fn rolls(&self) -> bool {
        self.strategy.r#type == UpdateStrategyType::RollingUpdate
    }

    /// The most pods that there may be.
    pub(super) fn ceiling(&self) -> i32 {
        let surge =
            if self.rolls() { self.strategy.rolling_update.max_surge.scaled_rounding_up(self.replicas) } else { 0 };
        self.replicas.saturating_add(surge)
    }

    /// The fewest pods that must be available.
    pub(super) fn floor(&self) -> i32 {
        if !self.rolls() {
            return self.replicas;
        }
        // If both bounds round to nothing, a rollout could never move.
        let least = i32::from(self.ceiling() == self.replicas);
        let unavailable = self.strategy.rolling_update.max_unavailable.scaled_rounding_down(self.replicas).max(least);
        self.replicas.saturating_sub(unavailable).max(0)
    }

    /// The largest value means that there is none.
    pub(super) fn deadline_seconds(&self) -> Option<i32> {
        self.progress_deadline_seconds.filter(|seconds| *seconds < i32::MAX)
    }

    pub(super) fn is_met_by(&self, status: &Status) -> bool {
        [status.replicas, status.updated_replicas, status.available_replicas] == [self.replicas; 3]
    }
}
