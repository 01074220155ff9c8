//! The fields of a Node that the benchmark reads.

use serde::Deserialize;
use serde::de::IgnoredAny;

pub(crate) const NODES: &str = "/api/v1/nodes";

#[derive(Deserialize)]
pub(crate) struct List {
    pub(crate) items: Vec<Node>,
}

#[derive(Deserialize)]
pub(crate) struct Node {
    pub(crate) metadata: crate::pods::Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl Node {
    pub(crate) fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }

    pub(crate) fn is_schedulable(&self) -> bool {
        self.is_ready() && self.spec.taints.is_empty()
    }
}
