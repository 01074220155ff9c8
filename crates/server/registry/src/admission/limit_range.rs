//! A namespace's LimitRanges fill in containers' resources, and bound containers, pods and claims.

use coracle_api::{Result, Status};
use coracle_json::{Value, json};
use coracle_objects::ResourceList;
use coracle_objects::pod::{PodSpec, Resources};
use serde::Deserialize;

use super::containers::containers_mut;
use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::object::Metadata;
use crate::resources::{CLAIMS, PODS};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Limit {
    r#type: String,
    min: ResourceList,
    max: ResourceList,
    default: ResourceList,
    default_request: ResourceList,
    max_limit_request_ratio: ResourceList,
}

pub(super) struct LimitRanger;

impl Plugin for LimitRanger {
    fn mutate(&self, cluster: &ClusterView, review: &Review, pod: &mut Value) -> Result<()> {
        if !review.creates(&PODS) {
            return Ok(());
        }
        let mut notes = Vec::new();
        for limit in limits(cluster, review)?.iter().filter(|limit| limit.r#type == "Container") {
            for (noun, container) in containers_mut(pod) {
                for (field, word, defaults) in
                    [("requests", "request", &limit.default_request), ("limits", "limit", &limit.default)]
                {
                    let unset = defaults.keys().filter(|name| container["resources"][field][*name].is_null());
                    let unset: Vec<&str> = unset.map(String::as_str).collect();
                    unset.iter().for_each(|name| container["resources"][field][name] = json!(defaults[*name]));
                    if !unset.is_empty() {
                        notes.push(format!(
                            "{} {word} for {noun} {}",
                            unset.join(", "),
                            container["name"].as_str().unwrap_or_default()
                        ));
                    }
                }
            }
        }
        if !notes.is_empty() {
            pod["metadata"]["annotations"]["kubernetes.io/limit-ranger"] =
                format!("LimitRanger plugin set: {}", notes.join("; ")).into();
        }
        Ok(())
    }

    fn validate(&self, cluster: &ClusterView, review: &Review, object: Option<&Value>) -> Result<()> {
        let is_pod = review.creates(&PODS)
            || (*review.request.resource() == PODS && review.request.subresource_name() == "resize");
        let Some(object) =
            object.filter(|object| (is_pod || review.is_of(&CLAIMS)) && object.deletion_time().is_none())
        else {
            return Ok(());
        };
        let (spec, mut faults) = (&object["spec"], Vec::new());
        for limit in limits(cluster, review)? {
            let subjects: Vec<Resources> = match limit.r#type.as_str() {
                "Container" if is_pod => {
                    spec["containers"].items().iter().chain(spec["initContainers"].items()).map(resources).collect()
                }
                "Pod" if is_pod => {
                    vec![coracle_placement::totals(&PodSpec::deserialize(spec).map_err(Status::internal)?)]
                }
                // A claim has only a request, so that is held to the maximum too.
                "PersistentVolumeClaim" if !is_pod => {
                    vec![Resources { limits: resources(spec).requests, ..resources(spec) }]
                }
                _ => Vec::new(),
            };
            faults.extend(subjects.iter().flat_map(|subject| limit.faults(subject)));
        }
        faults.dedup();
        match faults.as_slice() {
            [] => Ok(()),
            [fault] => Err(review.forbid(object, fault)),
            several => Err(review.forbid(object, format_args!("[{}]", several.join(", ")))),
        }
    }
}

fn resources(holder: &Value) -> Resources {
    Resources::deserialize(&holder["resources"]).unwrap_or_default()
}

fn limits(cluster: &ClusterView, review: &Review) -> Result<Vec<Limit>> {
    let ranges = cluster.reader.all_values("limitranges", Some(review.namespace()))?;
    let limits = ranges.iter().flat_map(|range| range["spec"]["limits"].items());
    limits.map(|limit| Limit::deserialize(limit).map_err(Status::internal)).collect()
}

impl Limit {
    fn faults(&self, subject: &Resources) -> Vec<String> {
        let (per, mut faults) = (&self.r#type, Vec::new());
        let (request, limit) = (("request", &subject.requests), ("limit", &subject.limits));
        for (extreme, bounds, wrong_side, [needed, other]) in [
            ("minimum", &self.min, std::cmp::Ordering::Less, [request, limit]),
            ("maximum", &self.max, std::cmp::Ordering::Greater, [limit, request]),
        ] {
            for (name, bound) in bounds {
                let rule = format!("{extreme} {name} usage per {per} is {bound}");
                let beyond = [needed, other].into_iter().find_map(|(word, amounts)| {
                    amounts
                        .get(name)
                        .filter(|amount| (*amount).cmp(bound) == wrong_side)
                        .map(|amount| format!("{rule}, but {word} is {amount}"))
                });
                faults.extend(if needed.1.contains_key(name) {
                    beyond
                } else {
                    Some(format!("{rule}.  No {} is specified", needed.0))
                });
            }
        }
        for (name, most) in &self.max_limit_request_ratio {
            let [request, limit] =
                [request, limit].map(|(_, amounts)| amounts.get(name).map_or(0, |amount| amount.millis()) as f64);
            let rule = format!("{name} max limit to request ratio per {per} is {most}");
            if request == 0.0 || limit == 0.0 {
                faults.push(format!("{rule}, so a request and a limit above zero are needed"));
            } else if limit * 1000.0 / request > most.millis() as f64 {
                faults.push(format!("{rule}, but provided ratio is {:.6}", limit / request));
            }
        }
        faults
    }
}
