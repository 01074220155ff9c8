//! Computes what a pod holds while it is being resized in place.

use std::borrow::Cow;

use coracle_objects::pod::{INFEASIBLE, PodSpec, RESIZE_PENDING, Resources};
use coracle_objects::{Condition, Pod, ResourceList};

use crate::requests::max_in_place;

/// Returns the pod's spec with the resources that count against its node and its quota.
///
/// During a resize, those are the larger of what the pod or a container wants and what it has, because the node may
/// give it either. If the node has found the resize infeasible, only what it has counts.
pub fn counted_spec(pod: &Pod) -> Cow<'_, PodSpec> {
    let mut spec = Cow::Borrowed(&pod.spec);
    for status in pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses) {
        let Some(actual) = &status.resources else { continue };
        let PodSpec { containers, init_containers, .. } = spec.to_mut();
        let mut resizable = containers.iter_mut().chain(init_containers.iter_mut().filter(|each| each.is_sidecar()));
        let Some(container) = resizable.find(|each| each.name == status.name) else { continue };
        count_actual(pod, &mut container.resources, actual, status.allocated_resources.as_deref());
    }
    if let Some(actual) = &pod.status.resources {
        count_actual(pod, &mut spec.to_mut().resources, actual, pod.status.allocated_resources.as_deref());
    }
    spec
}

fn count_actual(pod: &Pod, counted: &mut Resources, actual: &Resources, allocated: Option<&ResourceList>) {
    if Condition::find(&pod.status.conditions, RESIZE_PENDING).is_some_and(|pending| pending.reason == INFEASIBLE) {
        *counted = Resources::default();
    }
    max_in_place(&mut counted.requests, actual.requests.clone());
    max_in_place(&mut counted.requests, allocated.cloned().unwrap_or_default());
    max_in_place(&mut counted.limits, actual.limits.clone());
}

#[cfg(test)]
mod tests {
    use coracle_objects::View;
    use serde_json::json;

    use super::*;

    #[test]
    fn pod_level_resources_count_with_the_most_that_the_pod_may_hold() {
        for (wanted, actual, allocated, counted) in [("1", "3", "4", "4"), ("3", "1", "2", "4"), ("2", "2", "3", "3")] {
            let status = json!({
                "resources": {"requests": {"cpu": actual, "memory": "1Gi"}},
                "allocatedResources": {"cpu": allocated, "memory": "1Gi"},
            });
            let spec = json!({"resources": {"requests": {"cpu": wanted}}, "overhead": {"cpu": "1"}});
            let pod = Pod::parse(&json!({"spec": spec, "status": status}).to_string()).unwrap();
            let spec = counted_spec(&pod);
            assert_eq!(crate::requests(&spec)["cpu"].to_string(), counted);
            assert_eq!(matches!(spec, Cow::Borrowed(_)), wanted == actual, "only a resize costs a copy");
        }
    }

    #[test]
    fn a_container_counts_with_the_most_that_it_may_hold() {
        for (wanted, allocated, actual, reason, counted) in [
            ("1", "3", "3", "", "3"),
            ("1", "3", "1", "", "3"),
            ("1", "1", "3", "", "3"),
            ("3", "1", "1", "Deferred", "3"),
            ("3", "1", "1", INFEASIBLE, "1"),
            ("2", "2", "2", INFEASIBLE, "2"),
        ] {
            let status = json!({"name": "a", "resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}});
            let pod = json!({
                "spec": {"containers": [{"name": "a", "resources": {"requests": {"cpu": wanted}}}]},
                "status": {"containerStatuses": [status], "conditions": [{"type": RESIZE_PENDING, "reason": reason}]},
            });
            let pod = Pod::parse(&pod.to_string()).unwrap();
            let spec = counted_spec(&pod);
            assert_eq!(crate::requests(&spec)["cpu"].to_string(), counted);
            assert_eq!(matches!(spec, Cow::Borrowed(_)), wanted == "2", "only a resize costs a copy");
        }
    }
}
