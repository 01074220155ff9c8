//! Computes what a pod holds while it is being resized in place.

use std::borrow::Cow;

use coracle_objects::pod::{INFEASIBLE, PodSpec, RESIZE_PENDING, Resources};
use coracle_objects::{Condition, Pod};

use crate::requests::max_in_place;

/// Returns the pod's spec with the resources that count against its node and its quota.
///
/// During a resize, those are the larger of what each container wants and what it has, because the node may give it
/// either. If the node has found the resize infeasible, only what the container has counts.
pub fn counted_spec(pod: &Pod) -> Cow<'_, PodSpec> {
    let mut spec = Cow::Borrowed(&pod.spec);
    for status in pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses) {
        let Some(actual) = &status.resources else { continue };
        let PodSpec { containers, init_containers, .. } = spec.to_mut();
        let mut resizable = containers.iter_mut().chain(init_containers.iter_mut().filter(|each| each.is_sidecar()));
        let Some(container) = resizable.find(|each| each.name == status.name) else { continue };
        let counted = &mut container.resources;
        if Condition::find(&pod.status.conditions, RESIZE_PENDING).is_some_and(|pending| pending.reason == INFEASIBLE) {
            *counted = Resources::default();
        }
        max_in_place(&mut counted.requests, actual.requests.clone());
        max_in_place(&mut counted.requests, status.allocated_resources.as_deref().cloned().unwrap_or_default());
        max_in_place(&mut counted.limits, actual.limits.clone());
    }
    spec
}

#[cfg(test)]
mod tests {
    use coracle_objects::View;
    use serde_json::json;

    use super::*;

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
