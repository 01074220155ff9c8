//! Computes the effective resource requests and limits of a pod.

use coracle_api::Quantity;
use coracle_objects::ResourceList;
use coracle_objects::pod::{Container, PodSpec, Resources};

/// Returns the pod's effective requests, including its overhead. For each resource that is the pod-level request if
/// there is one, and otherwise the peak of what its containers request at the same time.
pub fn requests(pod: &PodSpec) -> ResourceList {
    requests_with_defaults(pod, &ResourceList::new())
}

/// Like [`requests`], but uses `defaults` for each resource that a container does not request.
pub fn requests_with_defaults(pod: &PodSpec, defaults: &ResourceList) -> ResourceList {
    let mut total = peak_usage(pod, &pod.resources.requests, &|total, container| {
        let stated = &container.resources.requests;
        add(total, stated.iter().chain(defaults.iter().filter(|(name, _)| !stated.contains_key(*name))));
    });
    add(&mut total, &pod.overhead);
    total
}

/// Returns the effective requests and limits of the pod, without its overhead.
pub fn totals(pod: &PodSpec) -> Resources {
    Resources {
        requests: peak_usage(pod, &pod.resources.requests, &|total, each| add(total, &each.resources.requests)),
        limits: peak_usage(pod, &pod.resources.limits, &|total, each| add(total, &each.resources.limits)),
    }
}

fn peak_usage(pod: &PodSpec, pod_level: &ResourceList, count: &dyn Fn(&mut ResourceList, &Container)) -> ResourceList {
    // Each init container runs alone, apart from the sidecars that started before it.
    let mut running = ResourceList::new();
    let mut peak = ResourceList::new();
    for container in &pod.init_containers {
        if container.is_sidecar() {
            count(&mut running, container);
        } else {
            let mut stage = ResourceList::new();
            count(&mut stage, container);
            add(&mut stage, &running);
            max_in_place(&mut peak, stage);
        }
    }
    for container in &pod.containers {
        count(&mut running, container);
    }
    max_in_place(&mut running, peak);
    running.extend(pod_level.clone());
    running
}

fn add<'a>(total: &mut ResourceList, more: impl IntoIterator<Item = (&'a String, &'a Quantity)>) {
    for (name, amount) in more {
        *total.entry(name.clone()).or_default() += *amount;
    }
}

pub(crate) fn max_in_place(total: &mut ResourceList, floor: ResourceList) {
    for (name, amount) in floor {
        total.entry(name).and_modify(|total| *total = amount.max(*total)).or_insert(amount);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    #[test]
    fn a_pod_requests_the_peak_of_its_containers() {
        let cpu = |amount| json!({"resources": {"requests": {"cpu": amount}}});
        let sidecar = |amount| json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": amount}}});
        for (pod, expected) in [
            (json!({"containers": [cpu("1"), cpu("500m"), {}]}), "1500m"),
            (json!({"initContainers": [cpu("3"), cpu("2")], "containers": [cpu("1")]}), "3"),
            (json!({"initContainers": [sidecar("1"), cpu("3")], "containers": [cpu("1")]}), "4"),
            (json!({"initContainers": [cpu("3"), sidecar("1")], "containers": [cpu("1")]}), "3"),
            (json!({"initContainers": [sidecar("1")], "containers": [cpu("1")]}), "2"),
            (json!({"containers": [cpu("1")], "overhead": {"cpu": "250m"}}), "1250m"),
            (json!({"containers": [cpu("1")], "resources": {"requests": {"cpu": "4"}}, "overhead": {"cpu": "1"}}), "5"),
        ] {
            assert_eq!(requests(&parse(pod.clone()))["cpu"].to_string(), expected, "{pod}");
        }
    }

    #[test]
    fn defaults_apply_only_to_missing_requests() {
        let pod = parse(json!({"containers": [{}, {"resources": {"requests": {"cpu": "0"}}}]}));
        assert_eq!(requests_with_defaults(&pod, &parse(json!({"cpu": "100m"})))["cpu"].millis(), 100);
    }
}
