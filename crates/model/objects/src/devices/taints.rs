//! The taints of devices, the tolerations of requests, and DeviceTaintRule.

use coracle_api::{Gate, Profile, Time};
use serde::{Deserialize, Serialize};

use crate::{Condition, ObjectMeta, Resource, resource};

/// The effect of a taint that also evicts the pods which use the device.
pub const NO_EXECUTE: &str = "NoExecute";

/// A mark on a device that keeps it from the requests which do not tolerate it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceTaint {
    pub key: String,
    pub value: String,
    /// Any effect but `NoSchedule` and `NoExecute` does nothing.
    pub effect: String,
    pub time_added: Option<Time>,
}

impl DeviceTaint {
    /// Returns whether the taint keeps its device from a request that has these tolerations.
    pub fn prevents_allocation(&self, tolerations: &[DeviceToleration]) -> bool {
        ["NoSchedule", NO_EXECUTE].contains(&self.effect.as_str()) && !tolerations.iter().any(|it| it.tolerates(self))
    }
}

/// A request's permission to use devices that have matching taints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceToleration {
    pub key: String,
    /// Either `Exists` or `Equal`.
    pub operator: String,
    pub value: String,
    pub effect: String,
    pub toleration_seconds: Option<i64>,
}

impl DeviceToleration {
    /// Returns whether this toleration matches the taint.
    pub fn tolerates(&self, taint: &DeviceTaint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

/// A taint for the devices that a selector matches, as if their driver had set it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceTaintRule {
    pub metadata: ObjectMeta,
    pub spec: DeviceTaintRuleSpec,
    pub status: DeviceTaintRuleStatus,
}

resource!(DeviceTaintRule, "resource.k8s.io", "v1beta2", "devicetaintrules");

impl DeviceTaintRule {
    /// Returns whether the server has this kind.
    pub fn is_served(profile: Profile) -> bool {
        profile.has(Gate::DRADeviceTaintRules) && profile.enables_api(&Self::RESOURCE)
    }

    /// Returns whether the rule taints this device. A rule without a selector taints none.
    pub fn selects(&self, driver: &str, pool: &str, device: &str) -> bool {
        self.spec.device_selector.as_ref().is_some_and(|selector| {
            [(&selector.driver, driver), (&selector.pool, pool), (&selector.device, device)]
                .into_iter()
                .all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == actual))
        })
    }
}

/// The spec of a DeviceTaintRule.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceTaintRuleSpec {
    pub device_selector: Option<DeviceTaintSelector>,
    pub taint: DeviceTaint,
}

/// The devices of a DeviceTaintRule. A field that is not set matches all.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceTaintSelector {
    pub driver: Option<String>,
    pub pool: Option<String>,
    pub device: Option<String>,
}

/// The status of a DeviceTaintRule.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceTaintRuleStatus {
    pub conditions: Vec<Condition>,
}
