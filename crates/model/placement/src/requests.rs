//! What a pod as a whole asks of its node.

use coracle_api::Quantity;
use coracle_objects::ResourceList;
use coracle_objects::pod::{Container, PodSpec, Resources};

/// The most that the pod's containers request at any one time, or its pod-level requests, plus its overhead.
pub fn requests(pod: &PodSpec) -> ResourceList {
    requests_with_defaults(pod, &ResourceList::new())
}

/// As [`requests`], with `assumed` standing in for whatever a container leaves unstated.
pub fn requests_with_defaults(pod: &PodSpec, assumed: &ResourceList) -> ResourceList {
    let mut total = busiest(pod, &pod.resources.requests, &|total, container| {
        let stated = &container.resources.requests;
        add(total, stated.iter().chain(assumed.iter().filter(|(name, _)| !stated.contains_key(*name))));
    });
    add(&mut total, &pod.overhead);
    total
}

/// The requests and the limits of the pod as a whole, without its overhead.
pub fn totals(pod: &PodSpec) -> Resources {
    Resources {
        requests: busiest(pod, &pod.resources.requests, &|total, each| add(total, &each.resources.requests)),
        limits: busiest(pod, &pod.resources.limits, &|total, each| add(total, &each.resources.limits)),
    }
}

fn busiest(pod: &PodSpec, pod_level: &ResourceList, count: &dyn Fn(&mut ResourceList, &Container)) -> ResourceList {
    // Each init container runs alone, but for the sidecars that started before it.
    let (mut running, mut peak) = (ResourceList::new(), ResourceList::new());
    for container in &pod.init_containers {
        if container.is_sidecar() {
            count(&mut running, container);
        } else {
            let mut stage = ResourceList::new();
            count(&mut stage, container);
            add(&mut stage, &running);
            raise(&mut peak, stage);
        }
    }
    for container in &pod.containers {
        count(&mut running, container);
    }
    raise(&mut running, peak);
    running.extend(pod_level.clone());
    running
}

fn add<'a>(total: &mut ResourceList, more: impl IntoIterator<Item = (&'a String, &'a Quantity)>) {
    for (name, amount) in more {
        *total.entry(name.clone()).or_default() += *amount;
    }
}

fn raise(total: &mut ResourceList, floor: ResourceList) {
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
    fn a_pod_requests_its_busiest_moment() {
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
    fn only_unstated_requests_are_assumed() {
        let pod = parse(json!({"containers": [{}, {"resources": {"requests": {"cpu": "0"}}}]}));
        assert_eq!(requests_with_defaults(&pod, &parse(json!({"cpu": "100m"})))["cpu"].millis(), 100);
    }
}
