//! A namespace's annotations give its pods default tolerations, and limit those that they may have.

use coracle_api::{Reason, Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;
use coracle_schema::builtin;

use super::runtime_class::{includes, merge};
use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::resources::PODS;

const DEFAULTS: &str = "scheduler.alpha.kubernetes.io/defaultTolerations";
const ALLOWED: &str = "scheduler.alpha.kubernetes.io/tolerationsWhitelist";

pub(super) struct PodTolerationRestriction;

impl Plugin for PodTolerationRestriction {
    fn mutate(&self, cluster: &ClusterView, review: &Review, pod: &mut Value) -> Result<()> {
        if !review.is_of(&PODS) {
            return Ok(());
        }
        let mut added = if review.creates(&PODS) { annotated(cluster, review, DEFAULTS)? } else { Vec::new() };
        if !is_best_effort(pod) {
            added.push(
                json!({"key": "node.kubernetes.io/memory-pressure", "operator": "Exists", "effect": "NoSchedule"}),
            );
        }
        if !added.is_empty() {
            let all = merge([pod.list("spec.tolerations"), &added].concat());
            pod.put("spec.tolerations", all);
        }
        self.validate(cluster, review, Some(pod))
    }

    fn validate(&self, cluster: &ClusterView, review: &Review, pod: Option<&Value>) -> Result<()> {
        let Some(pod) = pod.filter(|pod| review.is_of(&PODS) && pod.has("spec.tolerations")) else { return Ok(()) };
        let allowed = annotated(cluster, review, ALLOWED)?;
        let is_allowed = |toleration| allowed.iter().any(|wider| includes(wider, toleration));
        if allowed.is_empty() || pod.list("spec.tolerations").iter().all(is_allowed) {
            return Ok(());
        }
        Err(Status::new(Reason::Unknown, "pod tolerations, with the defaults, conflict with its namespace whitelist"))
    }
}

fn annotated(cluster: &ClusterView, review: &Review, key: &str) -> Result<Vec<Value>> {
    let Some(text) = review.namespace_annotation(cluster, key)?.filter(|text| !text.is_empty()) else {
        return Ok(Vec::new());
    };
    let unreadable =
        |why: String| Status::new(Reason::Unknown, format_args!("cannot read the annotation {key}: {why}"));
    let mut tolerations: Vec<Value> = serde_json::from_str(&text).map_err(|error| unreadable(error.to_string()))?;
    let schema =
        builtin::find("api.core.v1.Toleration").ok_or_else(|| Status::internal("no schema for a toleration"))?;
    for toleration in &mut tolerations {
        coracle_schema::normalise(schema, toleration).map_err(|error| unreadable(error.to_string()))?;
    }
    Ok(tolerations)
}

fn is_best_effort(pod: &Value) -> bool {
    let containers = pod.list("spec.containers").iter().chain(pod.list("spec.initContainers"));
    let holders = containers.chain([pod.at("spec")]);
    let mut amounts = holders.flat_map(|holder| holder.map("resources.requests").chain(holder.map("resources.limits")));
    !amounts.any(|(name, amount)| matches!(name, "cpu" | "memory") && amount != "0")
}
