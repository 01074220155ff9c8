//! Checks whether a node has enough resources left for a pod.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use coracle_objects::ResourceList;
use coracle_objects::pod::PodSpec;

use crate::{HostPorts, requests};

/// Resource amounts as integers: millicores for CPU, and whole units for the rest. They are wide enough that no sum
/// overflows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceAmounts {
    pub pods: i128,
    pub cpu: i128,
    pub memory: i128,
    /// Ephemeral storage, huge pages and extended resources. Entries that are zero are removed.
    other: BTreeMap<String, i128>,
}

impl ResourceAmounts {
    fn get(&self, name: &str) -> i128 {
        self.other.get(name).copied().unwrap_or_default()
    }

    fn add_scaled(&mut self, by: &Self, sign: i128) {
        self.pods += sign * by.pods;
        self.cpu += sign * by.cpu;
        self.memory += sign * by.memory;
        for (name, amount) in &by.other {
            *self.other.entry(name.clone()).or_default() += sign * amount;
        }
        self.other.retain(|_, amount| *amount != 0);
    }
}

impl From<&ResourceList> for ResourceAmounts {
    fn from(list: &ResourceList) -> Self {
        let mut amounts = Self::default();
        for (name, quantity) in list.iter().filter(|(_, quantity)| !quantity.is_zero()) {
            match name.as_str() {
                "pods" => amounts.pods = quantity.units().into(),
                "cpu" => amounts.cpu = quantity.millis().into(),
                "memory" => amounts.memory = quantity.units().into(),
                _ => _ = amounts.other.insert(name.clone(), quantity.units().into()),
            }
        }
        amounts
    }
}

/// The resources and host ports that one pod uses, or the sum over several pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub amounts: ResourceAmounts,
    pub ports: HostPorts,
}

/// A resource of which a node has too little left, in the units of [`ResourceAmounts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InsufficientResource<'a> {
    pub resource: &'a str,
    pub requested: i128,
    pub used: i128,
    pub allocatable: i128,
}

impl Usage {
    /// Returns what a pod with this spec uses.
    pub fn of(pod: &PodSpec) -> Self {
        Self {
            amounts: ResourceAmounts { pods: 1, ..ResourceAmounts::from(&requests(pod)) },
            ports: HostPorts::of(pod),
        }
    }

    /// Returns whether [`Self::insufficient_resources`] is empty. It is several times quicker, and the scheduler asks
    /// this of hundreds of nodes for each pod.
    #[inline]
    pub fn has_room_for(&self, pod: &Self, allocatable: &ResourceAmounts) -> bool {
        let fits = |requested: i128, used: i128, allocatable: i128| requested <= 0 || used + requested <= allocatable;
        let used = &self.amounts;
        let wanted = &pod.amounts;
        fits(wanted.pods, used.pods, allocatable.pods)
            && fits(wanted.cpu, used.cpu, allocatable.cpu)
            && fits(wanted.memory, used.memory, allocatable.memory)
            && (wanted.other.is_empty() || self.insufficient_resources(pod, allocatable).next().is_none())
    }

    /// Returns the resources that a node with this usage lacks for `pod`. A resource that the pod does not request is
    /// never reported, even if the node is overcommitted.
    pub fn insufficient_resources<'a>(
        &'a self,
        pod: &'a Self,
        allocatable: &'a ResourceAmounts,
    ) -> impl Iterator<Item = InsufficientResource<'a>> {
        let used = &self.amounts;
        let wanted = &pod.amounts;
        let basic = [
            ("pods", wanted.pods, used.pods, allocatable.pods),
            ("cpu", wanted.cpu, used.cpu, allocatable.cpu),
            ("memory", wanted.memory, used.memory, allocatable.memory),
        ];
        let other = wanted.other.iter().map(|(name, amount)| (&**name, *amount, used.get(name), allocatable.get(name)));
        (basic.into_iter().chain(other))
            .filter(|&(_, requested, used, allocatable)| requested > 0 && used + requested > allocatable)
            .map(|(resource, requested, used, allocatable)| InsufficientResource {
                resource,
                requested,
                used,
                allocatable,
            })
    }
}

impl AddAssign<&Self> for Usage {
    fn add_assign(&mut self, pod: &Self) {
        self.amounts.add_scaled(&pod.amounts, 1);
        self.ports.add(&pod.ports);
    }
}

impl SubAssign<&Self> for Usage {
    fn sub_assign(&mut self, pod: &Self) {
        self.amounts.add_scaled(&pod.amounts, -1);
        self.ports.remove(&pod.ports);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::parse;

    fn pod(requests: &Value) -> Usage {
        Usage::of(&parse(json!({"containers": [{"resources": {"requests": requests}}]})))
    }

    #[test]
    fn every_short_resource_is_named() {
        let allocatable =
            ResourceAmounts::from(&parse(json!({"pods": "2", "cpu": "2", "memory": "1Gi", "x.io/gpu": "1"})));
        for (present, wanted, short) in [
            (vec![json!({"cpu": "1500m"})], json!({"cpu": "500m", "x.io/gpu": "1"}), vec![]),
            (vec![json!({"cpu": "1500m"})], json!({"cpu": "501m", "memory": "2Gi"}), vec!["cpu", "memory"]),
            (vec![json!({"cpu": "3"})], json!({"memory": "1Gi"}), vec![]),
            (vec![json!({}), json!({})], json!({}), vec!["pods"]),
            (vec![json!({"x.io/gpu": "1"})], json!({"x.io/gpu": "1", "y.io/z": "1"}), vec!["x.io/gpu", "y.io/z"]),
            (vec![json!({"memory": "7Ei"})], json!({"memory": "7Ei"}), vec!["memory"]),
        ] {
            let mut used = Usage::default();
            let wanted = pod(&wanted);
            present.iter().for_each(|each| used += &pod(each));
            assert_eq!(
                used.insufficient_resources(&wanted, &allocatable).map(|each| each.resource).collect::<Vec<_>>(),
                short
            );
            present.iter().for_each(|each| used -= &pod(each));
            assert_eq!(used, Usage::default());
        }
    }
}
