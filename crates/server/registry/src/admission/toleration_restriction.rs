//! The PodTolerationRestriction plugin. A namespace's annotations give its pods default tolerations, and restrict which
//! tolerations they may have.

use coracle_api::{Reason, Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;
use coracle_schema::builtin;

use super::runtime_class::{is_superset, merge_tolerations};
use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::resources::PODS;

const DEFAULT_TOLERATIONS_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/defaultTolerations";
const WHITELIST_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/tolerationsWhitelist";

pub(super) struct PodTolerationRestriction;

impl Plugin for PodTolerationRestriction {
    fn mutate(&self, cluster: &ClusterView, attributes: &Attributes, pod: &mut Value) -> Result<()> {
        if !attributes.is_for_resource(&PODS) {
            return Ok(());
        }
        let mut added = if attributes.is_create_of(&PODS) {
            namespace_tolerations(cluster, attributes, DEFAULT_TOLERATIONS_ANNOTATION)?
        } else {
            Vec::new()
        };
        if !is_best_effort(pod) {
            added.push(
                json!({"key": "node.kubernetes.io/memory-pressure", "operator": "Exists", "effect": "NoSchedule"}),
            );
        }
        if !added.is_empty() {
            let all = merge_tolerations([pod.list("spec.tolerations"), &added].concat());
            pod.put("spec.tolerations", all);
        }
        self.validate(cluster, attributes, Some(pod))
    }

    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, pod: Option<&Value>) -> Result<()> {
        let Some(pod) = pod.filter(|pod| attributes.is_for_resource(&PODS) && pod.has("spec.tolerations")) else {
            return Ok(());
        };
        let allowed = namespace_tolerations(cluster, attributes, WHITELIST_ANNOTATION)?;
        let is_allowed = |toleration| allowed.iter().any(|wider| is_superset(wider, toleration));
        if allowed.is_empty() || pod.list("spec.tolerations").iter().all(is_allowed) {
            return Ok(());
        }
        Err(Status::new(Reason::Unknown, "pod tolerations, with the defaults, conflict with its namespace whitelist"))
    }
}

/// Parses the list of tolerations in an annotation of the request's namespace.
fn namespace_tolerations(cluster: &ClusterView, attributes: &Attributes, key: &str) -> Result<Vec<Value>> {
    let Some(text) = attributes.namespace_annotation(cluster, key)?.filter(|text| !text.is_empty()) else {
        return Ok(Vec::new());
    };
    let parse_error =
        |why: String| Status::new(Reason::Unknown, format_args!("cannot read the annotation {key}: {why}"));
    let mut tolerations: Vec<Value> = serde_json::from_str(&text).map_err(|error| parse_error(error.to_string()))?;
    let schema =
        builtin::find("api.core.v1.Toleration").ok_or_else(|| Status::internal("no schema for a toleration"))?;
    for toleration in &mut tolerations {
        coracle_schema::normalise(schema, toleration).map_err(|error| parse_error(error.to_string()))?;
    }
    Ok(tolerations)
}

fn is_best_effort(pod: &Value) -> bool {
    let containers = pod.list("spec.containers").iter().chain(pod.list("spec.initContainers"));
    let resource_owners = containers.chain([pod.at("spec")]);
    let mut amounts =
        resource_owners.flat_map(|owner| owner.map("resources.requests").chain(owner.map("resources.limits")));
    !amounts.any(|(name, amount)| matches!(name, "cpu" | "memory") && amount != "0")
}
