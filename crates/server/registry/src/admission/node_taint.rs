//! A new node takes no pods until the node controller has seen it ready.

use coracle_api::Result;
use coracle_json::{Value, json};

use super::{Review, Step};
use crate::metadata::push;
use crate::registry::{NODES, Registry};

pub(super) const STEP: Step = Step { name: "TaintNodesByCondition", mutate: taint, ..Step::NOTHING };

fn taint(_: &Registry, review: &Review, node: &mut Value) -> Result<()> {
    let is_not_ready =
        |taint: &Value| taint["key"] == "node.kubernetes.io/not-ready" && taint["effect"] == "NoSchedule";
    if review.creates(&NODES) && !node["spec"]["taints"].items().iter().any(is_not_ready) {
        push(&mut node["spec"]["taints"], json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}));
    }
    Ok(())
}
