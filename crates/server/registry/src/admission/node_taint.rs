//! The TaintNodesByCondition plugin. A new Node gets the not-ready taint, so that no pod is scheduled to it until the
//! node controller has seen it ready.

use coracle_api::Result;
use coracle_json::{Value, json};

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::object::push;
use crate::resources::NODES;

pub(super) struct TaintNodesByCondition;

impl Plugin for TaintNodesByCondition {
    fn mutate(&self, _: &ClusterView, attributes: &Attributes, node: &mut Value) -> Result<()> {
        let is_not_ready =
            |taint: &Value| taint["key"] == "node.kubernetes.io/not-ready" && taint["effect"] == "NoSchedule";
        if attributes.is_create_of(&NODES) && !node["spec"]["taints"].items().iter().any(is_not_ready) {
            push(&mut node["spec"]["taints"], json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}));
        }
        Ok(())
    }
}
