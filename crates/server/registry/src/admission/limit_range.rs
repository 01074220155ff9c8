//! The LimitRanger plugin. It sets default requests and limits from a namespace's LimitRanges, and enforces their
//! bounds on containers, pods and PersistentVolumeClaims.

use coracle_api::{Result, Status};
use coracle_json::{Value, json};
use coracle_objects::ResourceList;
use coracle_objects::pod::{PodSpec, Resources};
use serde::Deserialize;

use super::containers::containers_mut;
use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::object::Metadata;
use crate::resources::{CLAIMS, PODS};
use crate::storage::{IndexCache, Parsed};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LimitRangeItem {
    r#type: String,
    min: ResourceList,
    max: ResourceList,
    default: ResourceList,
    default_request: ResourceList,
    max_limit_request_ratio: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LimitRange {
    spec: LimitRangeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LimitRangeSpec {
    /// An empty list is stored as null.
    limits: Option<Vec<LimitRangeItem>>,
}

pub(super) struct LimitRanger(IndexCache<Parsed<LimitRange>>);

impl Default for LimitRanger {
    fn default() -> Self {
        Self(IndexCache::new("limitranges"))
    }
}

impl Plugin for LimitRanger {
    fn mutate(&self, cluster: &ClusterView, attributes: &Attributes, pod: &mut Value) -> Result<()> {
        if !sets_pod_resources(attributes) {
            return Ok(());
        }
        let mut changes = Vec::new();
        let ranges = self.0.read(&cluster.reader)?;
        for limit in limits(&ranges, attributes)?.filter(|limit| limit.r#type == "Container") {
            for (noun, container) in containers_mut(pod) {
                for (field, word, defaults) in
                    [("requests", "request", &limit.default_request), ("limits", "limit", &limit.default)]
                {
                    let unset = defaults.keys().filter(|name| container["resources"][field][*name].is_null());
                    let unset: Vec<&str> = unset.map(String::as_str).collect();
                    unset.iter().for_each(|name| container["resources"][field][name] = json!(defaults[*name]));
                    if !unset.is_empty() {
                        changes.push(format!(
                            "{} {word} for {noun} {}",
                            unset.join(", "),
                            container["name"].as_str().unwrap_or_default()
                        ));
                    }
                }
            }
        }
        if !changes.is_empty() {
            pod["metadata"]["annotations"]["kubernetes.io/limit-ranger"] =
                format!("LimitRanger plugin set: {}", changes.join("; ")).into();
        }
        Ok(())
    }

    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        let is_pod = sets_pod_resources(attributes);
        let Some(object) =
            object.filter(|object| (is_pod || attributes.is_for_resource(&CLAIMS)) && object.deletion_time().is_none())
        else {
            return Ok(());
        };
        let spec = &object["spec"];
        let mut violations = Vec::new();
        let ranges = self.0.read(&cluster.reader)?;
        for limit in limits(&ranges, attributes)? {
            let requirements: Vec<Resources> = match limit.r#type.as_str() {
                "Container" if is_pod => {
                    spec["containers"].items().iter().chain(spec["initContainers"].items()).map(resources).collect()
                }
                "Pod" if is_pod => {
                    vec![coracle_placement::totals(&PodSpec::deserialize(spec).map_err(Status::internal)?)]
                }
                // A claim has only a request, so the request is also checked against the maximum.
                "PersistentVolumeClaim" if !is_pod => {
                    vec![Resources { limits: resources(spec).requests, ..resources(spec) }]
                }
                _ => Vec::new(),
            };
            violations.extend(requirements.iter().flat_map(|resources_in_use| limit.check(resources_in_use)));
        }
        violations.dedup();
        match violations.as_slice() {
            [] => Ok(()),
            [violation] => Err(attributes.forbidden(object, violation)),
            several => Err(attributes.forbidden(object, format_args!("[{}]", several.join(", ")))),
        }
    }
}

fn sets_pod_resources(attributes: &Attributes) -> bool {
    attributes.is_create_of(&PODS)
        || (*attributes.request.resource() == PODS && attributes.request.subresource_name() == "resize")
}

fn resources(owner: &Value) -> Resources {
    Resources::deserialize(&owner["resources"]).unwrap_or_default()
}

/// Returns the items of every LimitRange in the request's namespace.
fn limits<'a>(
    ranges: &'a Parsed<LimitRange>,
    attributes: &Attributes,
) -> Result<impl Iterator<Item = &'a LimitRangeItem>> {
    Ok(ranges.in_namespace(attributes.namespace())?.into_iter().flat_map(|range| range.spec.limits.iter().flatten()))
}

impl LimitRangeItem {
    /// Returns a message for each minimum, maximum and ratio that the resources violate.
    fn check(&self, resources_in_use: &Resources) -> Vec<String> {
        let limit_type = &self.r#type;
        let mut violations = Vec::new();
        let request = ("request", &resources_in_use.requests);
        let limit = ("limit", &resources_in_use.limits);
        for (bound_name, bounds, violating_order, [needed, other]) in [
            ("minimum", &self.min, std::cmp::Ordering::Less, [request, limit]),
            ("maximum", &self.max, std::cmp::Ordering::Greater, [limit, request]),
        ] {
            for (name, bound) in bounds {
                let rule = format!("{bound_name} {name} usage per {limit_type} is {bound}");
                let violation = [needed, other].into_iter().find_map(|(word, amounts)| {
                    amounts
                        .get(name)
                        .filter(|amount| (*amount).cmp(bound) == violating_order)
                        .map(|amount| format!("{rule}, but {word} is {amount}"))
                });
                violations.extend(if needed.1.contains_key(name) {
                    violation
                } else {
                    Some(format!("{rule}.  No {} is specified", needed.0))
                });
            }
        }
        for (name, max_ratio) in &self.max_limit_request_ratio {
            let [request, limit] =
                [request, limit].map(|(_, amounts)| amounts.get(name).map_or(0, |amount| amount.millis()) as f64);
            let rule = format!("{name} max limit to request ratio per {limit_type} is {max_ratio}");
            if request == 0.0 || limit == 0.0 {
                violations.push(format!("{rule}, so a request and a limit above zero are needed"));
            } else if limit * 1000.0 / request > max_ratio.millis() as f64 {
                violations.push(format!("{rule}, but provided ratio is {:.6}", limit / request));
            }
        }
        violations
    }
}
