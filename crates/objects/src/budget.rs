//! Pod disruption budgets.

use std::collections::BTreeMap;

use coracle_api::Time;
use coracle_api::selector::LabelSelector;
use serde::Deserialize;

use crate::{ObjectMeta, resource};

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
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    pub disruptions_allowed: i32,
    /// Pods whose eviction was granted and is already counted, by name.
    pub disrupted_pods: BTreeMap<String, Time>,
}
