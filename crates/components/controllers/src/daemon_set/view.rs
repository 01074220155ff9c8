//! The fields of a DaemonSet that its controller reads.

use coracle_api::Labels;
use coracle_api::selector::LabelSelector;
use coracle_objects::workload::UpdateStrategy;
use coracle_objects::{ObjectMeta, resource};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::selector_index::Selector;
use crate::workload::Owner;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DaemonSet {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

resource!(DaemonSet, "apps", "v1", "daemonsets");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) selector: LabelSelector,
    pub(super) template: Value,
    pub(super) update_strategy: UpdateStrategy,
    pub(super) min_ready_seconds: i32,
    pub(super) revision_history_limit: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) observed_generation: i64,
    pub(super) desired_number_scheduled: i32,
    pub(super) current_number_scheduled: i32,
    pub(super) updated_number_scheduled: i32,
    pub(super) number_misscheduled: i32,
    pub(super) number_ready: i32,
    pub(super) number_available: i32,
    pub(super) number_unavailable: i32,
    pub(super) collision_count: Option<i32>,
}

impl Owner for DaemonSet {
    const COMPONENT: &'static str = "daemonset-controller";
}

impl Selector for DaemonSet {
    fn required_labels(&self) -> Option<&Labels> {
        Some(&self.spec.selector.match_labels)
    }

    fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.matches(labels)
    }
}
