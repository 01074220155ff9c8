//! A pod that requests an extended resource, such as a GPU, tolerates the taint of that name.

use std::collections::BTreeSet;

use coracle_api::Result;
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::resources::PODS;

pub(super) struct ExtendedResourceToleration;

impl Plugin for ExtendedResourceToleration {
    fn mutate(&self, _: &ClusterView, review: &Review, pod: &mut Value) -> Result<()> {
        if !review.is_of(&PODS) {
            return Ok(());
        }
        let containers = pod.list("spec.containers").iter().chain(pod.list("spec.initContainers"));
        let requested = containers.flat_map(|container| container.map("resources.requests")).map(|(name, _)| name);
        let names: BTreeSet<String> = requested.filter(|name| is_extended(name)).map(str::to_owned).collect();
        for name in names {
            let toleration = json!({"key": name, "operator": "Exists", "effect": "NoSchedule"});
            let is_alike = |held: &&mut Value| {
                ["key", "operator", "effect", "value"].iter().all(|field| held[field] == toleration[field])
            };
            match pod.list_mut("spec.tolerations").iter_mut().find(is_alike) {
                Some(held) => *held = toleration,
                None => pod.append("spec.tolerations", toleration),
            }
        }
        Ok(())
    }
}

fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.")
}
