//! Builds the ResourceClaim that gives a pod the extended resources which DeviceClasses provide.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::{Profile, Version};
use coracle_objects::devices::{EXTENDED_RESOURCE_CLAIM, ResourceClaim};
use coracle_objects::pod::{Container, RequestMapping};
use coracle_objects::{Node, OwnerReference, Pod, Resource, View};
use serde_json::{Value, json};

use crate::cluster::Devices;

/// The name of the class that provides each resource, by the name of the resource.
pub(crate) type Providers<'a> = BTreeMap<&'a str, &'a str>;

/// A claim that has yet to be created.
pub(crate) struct NewClaim {
    /// The claim for the allocator. Its name is one that no stored claim can have.
    pub(crate) claim: Arc<ResourceClaim>,
    pub(crate) object: Value,
    pub(crate) mappings: Vec<RequestMapping>,
}

/// A request for devices, on behalf of the container at this position.
struct Request {
    container: usize,
    name: String,
    count: i64,
}

fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.init_containers.iter().chain(&pod.spec.containers)
}

/// Returns the resources that the pod requests and that a class provides.
pub(crate) fn providers<'a>(pod: &'a Pod, devices: &'a Devices) -> Providers<'a> {
    let requested = containers(pod).flat_map(|it| &it.resources.requests).filter(|(_, amount)| !amount.is_zero());
    requested.filter_map(|(name, _)| Some((name.as_str(), devices.class_for(name)?.metadata.name.as_str()))).collect()
}

/// Returns the claim for those of the resources that the node does not have itself, or `None` if it has them all.
pub(crate) fn claim_for(pod: &Pod, providers: &Providers, node: &Node, profile: Profile) -> Option<NewClaim> {
    let mut requests = BTreeMap::new();
    let mut mappings = Vec::new();
    for (resource, class) in providers {
        if node.status.allocatable.get(*resource).is_none_or(|amount| amount.is_zero()) {
            for Request { name, count, .. } in requests_for(pod, resource, &mut mappings) {
                let exactly = json!({"deviceClassName": class, "allocationMode": "ExactCount", "count": count});
                requests.insert(name.clone(), json!({"name": name, "exactly": exactly}));
            }
        }
    }
    if requests.is_empty() {
        return None;
    }
    let block_owner_deletion = (!profile.is_at_least(Version::V1_35)).then_some(true);
    let object = json!({
        "metadata": {
            "generateName": format!("{}-extended-resources-", pod.metadata.name),
            "annotations": {EXTENDED_RESOURCE_CLAIM: "true"},
            "ownerReferences": [OwnerReference { block_owner_deletion, ..pod.as_controller() }],
        },
        "spec": {"devices": {"requests": Vec::from_iter(requests.into_values())}},
    });
    let mut claim = ResourceClaim::parse(&object.to_string()).ok()?;
    claim.metadata.namespace.clone_from(&pod.metadata.namespace);
    claim.metadata.name = format!("<extended resources of {}>", pod.metadata.name);
    Some(NewClaim { claim: Arc::new(claim), object, mappings })
}

/// Returns the requests for one resource, and adds which container uses which. An init container that ends uses the
/// devices of the containers that start after it. One more request covers what the largest of them needs beyond that.
fn requests_for(pod: &Pod, resource: &str, mappings: &mut Vec<RequestMapping>) -> Vec<Request> {
    let all: Vec<&Container> = containers(pod).collect();
    let asked = all.iter().enumerate().filter_map(|(container, spec)| {
        let (position, (_, amount)) =
            spec.resources.requests.iter().enumerate().find(|(_, (it, _))| *it == resource)?;
        let name = format!("container-{container}-request-{position}");
        (!amount.is_zero()).then(|| Request { container, name, count: amount.units() })
    });
    let ends =
        |request: &Request| request.container < pod.spec.init_containers.len() && !all[request.container].is_sidecar();
    let (ending, mut requests): (Vec<_>, Vec<_>) = asked.partition(ends);
    let mapping = |container: usize, request: &Request| RequestMapping {
        container_name: all[container].name.clone(),
        resource_name: resource.to_owned(),
        request_name: request.name.clone(),
    };
    mappings.extend(requests.iter().map(|request| mapping(request.container, request)));

    let later = |init: &Request| {
        let position = init.container;
        requests.iter().filter(move |request| request.container > position)
    };
    let shortfall = |init: &Request| later(init).fold(init.count, |left, request| left.saturating_sub(request.count));
    let largest = ending.iter().rev().max_by_key(|init| shortfall(init)).filter(|init| shortfall(init) > 0);
    let extra =
        largest.map(|init| Request { container: init.container, name: init.name.clone(), count: shortfall(init) });
    for init in &ending {
        let mut left = init.count;
        for request in later(init).chain(&extra) {
            if left > 0 {
                mappings.push(mapping(init.container, request));
                left = left.saturating_sub(request.count);
            }
        }
    }
    requests.extend(extra);
    requests
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn init_containers_reuse_the_devices_of_later_containers() {
        let asking = |name, count| json!({"name": name, "resources": {"requests": {"a.io/gpu": count, "cpu": "1"}}});
        let spec = json!({"initContainers": [asking("i", "1"), asking("j", "5")], "containers": [asking("a", "2")]});
        let pod = Pod::parse(&json!({"spec": spec}).to_string()).unwrap();
        let mut mappings = Vec::new();
        let requests = requests_for(&pod, "a.io/gpu", &mut mappings);
        let counts: Vec<_> = requests.iter().map(|request| (request.name.as_str(), request.count)).collect();
        assert_eq!(counts, [("container-2-request-0", 2), ("container-1-request-0", 3)]);
        let uses: Vec<_> =
            mappings.iter().map(|it| format!("{} {}", it.container_name, &it.request_name[10..11])).collect();
        assert_eq!(uses, ["a 2", "i 2", "j 2", "j 1"]);
    }
}
