//! A new node takes no pods until the node controller has seen it ready.

use coracle_api::Result;
use coracle_json::{Value, json};

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::object::push;
use crate::resources::NODES;

pub(super) struct TaintNodesByCondition;

impl Plugin for TaintNodesByCondition {
    fn mutate(&self, _: &ClusterView, review: &Review, node: &mut Value) -> Result<()> {
        let is_not_ready =
            |taint: &Value| taint["key"] == "node.kubernetes.io/not-ready" && taint["effect"] == "NoSchedule";
        if review.creates(&NODES) && !node["spec"]["taints"].items().iter().any(is_not_ready) {
            push(&mut node["spec"]["taints"], json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}));
        }
        Ok(())
    }
}
