//! The fields of a Deployment that its controller reads, and the bounds that its strategy sets.

use coracle_api::Labels;
use coracle_api::selector::LabelSelector;
use coracle_objects::workload::{UpdateStrategy, UpdateStrategyType};
use coracle_objects::{Condition, ObjectMeta, resource};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::selector_index::Selector;
use crate::workload::Owner;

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
    pub(crate) terminating_replicas: Option<i32>,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) collision_count: Option<i32>,
}

impl Owner for Deployment {
    const COMPONENT: &'static str = "deployment-controller";
}

impl Selector for Deployment {
    fn required_labels(&self) -> Option<&Labels> {
        Some(&self.spec.selector.match_labels)
    }

    fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.matches(labels)
    }
}

impl Spec {
    pub(super) fn is_rolling_update(&self) -> bool {
        self.strategy.r#type == UpdateStrategyType::RollingUpdate
    }

    /// Returns the most pods that may exist, which is `replicas` plus `maxSurge`.
    pub(super) fn max_total(&self) -> i32 {
        let surge = if self.is_rolling_update() {
            self.strategy.rolling_update.max_surge.scaled_rounding_up(self.replicas)
        } else {
            0
        };
        self.replicas.saturating_add(surge)
    }

    /// Returns the fewest pods that must be available, which is `replicas` less `maxUnavailable`.
    pub(super) fn min_available(&self) -> i32 {
        if !self.is_rolling_update() {
            return self.replicas;
        }
        // If both bounds round to zero, one pod may be unavailable. Otherwise the rollout could never move.
        let least = i32::from(self.max_total() == self.replicas);
        let unavailable = self.strategy.rolling_update.max_unavailable.scaled_rounding_down(self.replicas).max(least);
        self.replicas.saturating_sub(unavailable).max(0)
    }

    /// Returns the progress deadline. The largest `i32` means that there is none.
    pub(super) fn deadline_seconds(&self) -> Option<i32> {
        self.progress_deadline_seconds.filter(|seconds| *seconds < i32::MAX)
    }

    pub(super) fn is_complete(&self, status: &Status) -> bool {
        [status.replicas, status.updated_replicas, status.available_replicas] == [self.replicas; 3]
    }
}
