//! The ExtendedResourceToleration plugin. A pod that requests an extended resource, such as a GPU, gets a toleration
//! for the taint of that name.

use std::collections::BTreeSet;

use coracle_api::Result;
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::resources::PODS;

pub(super) struct ExtendedResourceToleration;

impl Plugin for ExtendedResourceToleration {
    fn mutate(&self, _: &ClusterView, attributes: &Attributes, pod: &mut Value) -> Result<()> {
        if !attributes.is_for_resource(&PODS) {
            return Ok(());
        }
        let containers = pod.list("spec.containers").iter().chain(pod.list("spec.initContainers"));
        let requested = containers.flat_map(|container| container.map("resources.requests")).map(|(name, _)| name);
        let names: BTreeSet<String> =
            requested.filter(|name| is_extended_resource_name(name)).map(str::to_owned).collect();
        for name in names {
            let toleration = json!({"key": name, "operator": "Exists", "effect": "NoSchedule"});
            let is_same_toleration = |existing: &&mut Value| {
                ["key", "operator", "effect", "value"].iter().all(|field| existing[field] == toleration[field])
            };
            match pod.list_mut("spec.tolerations").iter_mut().find(is_same_toleration) {
                Some(existing) => *existing = toleration,
                None => pod.append("spec.tolerations", toleration),
            }
        }
        Ok(())
    }
}

fn is_extended_resource_name(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.")
}
