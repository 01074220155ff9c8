//! The amounts that devices share: the capacity of one device among its claims, and counters among partitions.

use std::collections::BTreeMap;

use coracle_api::Quantity;
use serde::Deserialize;

use crate::ResourceList;

/// How much of each capacity a request needs in each device.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CapacityRequirements {
    pub requests: ResourceList,
}

/// One capacity of a device.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceCapacity {
    pub value: Quantity,
    pub request_policy: CapacityRequestPolicy,
}

/// The amounts in which a capacity is handed out.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CapacityRequestPolicy {
    pub default: Option<Quantity>,
    /// In ascending order.
    pub valid_values: Vec<Quantity>,
    pub valid_range: Option<CapacityRange>,
}

/// A `CapacityRequestPolicyRange`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CapacityRange {
    pub min: Quantity,
    pub max: Option<Quantity>,
    pub step: Option<Quantity>,
}

impl DeviceCapacity {
    /// Returns the amount that a request consumes, which is rounded up as the policy says. Returns `None` if the policy
    /// allows no amount that is large enough.
    pub fn consumed_by(&self, requested: Option<Quantity>) -> Option<Quantity> {
        let policy = &self.request_policy;
        let Some(requested) = requested else { return Some(policy.default.unwrap_or(self.value)) };
        if let Some(range) = &policy.valid_range {
            let rounded = match range.step.map(Quantity::units).filter(|step| *step > 0) {
                _ if requested < range.min => range.min,
                None => requested,
                Some(step) => {
                    let excess = requested.units().saturating_sub(range.min.units()) % step;
                    Quantity::from_bytes(requested.units().checked_add((step - excess) % step)?)
                }
            };
            return range.max.is_none_or(|max| rounded <= max).then_some(rounded);
        }
        if policy.valid_values.is_empty() {
            return Some(requested);
        }
        policy.valid_values.iter().copied().find(|valid| *valid >= requested)
    }
}

/// An entry of a slice's `sharedCounters`, or of a device's `consumesCounters`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CounterSet {
    #[serde(alias = "counterSet")]
    pub name: String,
    pub counters: BTreeMap<String, Counter>,
}

/// An amount in a [`CounterSet`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Counter {
    pub value: Quantity,
}
