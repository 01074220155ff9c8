//! Computes how much quota one object uses.

use std::fmt::Display;
use std::sync::Arc;

use coracle_api::{Quantity, Time};
use coracle_objects::devices::{MAX_DEVICES_PER_CLAIM, ResourceClaim};
use coracle_objects::service::{ServiceSpec, ServiceType};
use coracle_objects::{PersistentVolumeClaim, Pod, ResourceList, Service, View};

pub(crate) const PODS: &str = "pods";
const SERVICES: &str = "services";
const CLAIMS: &str = "persistentvolumeclaims";
pub(crate) const RESOURCE_CLAIMS: &str = "resourceclaims.resource.k8s.io";
/// The resources whose object count can be limited by their plain name, as well as by `count/NAME`.
const COUNTED_BY_NAME: [&str; 7] =
    [PODS, SERVICES, CLAIMS, "configmaps", "replicationcontrollers", "resourcequotas", "secrets"];
const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const STORAGE_CLASS_SUFFIX: &str = ".storageclass.storage.k8s.io/";
pub(crate) const DEVICE_CLASS_SUFFIX: &str = ".deviceclass.resource.k8s.io/devices";
/// How the quota entry begins for the resource that every class provides under its own name.
pub(crate) const CLASS_REQUESTS_PREFIX: &str = "requests.deviceclass.resource.kubernetes.io/";

/// An object that counts against quotas.
#[derive(Clone)]
pub enum CountedObject {
    Pod(Arc<Pod>),
    Service(Arc<Service>),
    Claim(Arc<PersistentVolumeClaim>),
    ResourceClaim(Arc<ResourceClaim>),
    /// An object of any other resource, such as `deployments.apps`. Only its existence counts.
    Other(String),
}

/// Returns the resource whose objects count against the quota entry `name`, such as `pods` for `limits.cpu`.
pub(crate) fn counted_resource(name: &str) -> Option<&str> {
    if let Some(resource) = name.strip_prefix("count/") {
        return Some(resource).filter(|resource| !["events", "events.events.k8s.io"].contains(resource));
    }
    let requested = name.strip_prefix("requests.");
    let is_of_pods = COMPUTE.contains(&requested.or(name.strip_prefix("limits.")).unwrap_or(name))
        || requested.unwrap_or(name).starts_with("hugepages-")
        || requested.is_some_and(|name| name.contains('/') && !name.contains("kubernetes.io/"));
    match name.split_once(STORAGE_CLASS_SUFFIX).map_or(name, |(_, of_class)| of_class) {
        "requests.storage" | CLAIMS => Some(CLAIMS),
        "services.nodeports" | "services.loadbalancers" => Some(SERVICES),
        _ if name.ends_with(DEVICE_CLASS_SUFFIX) => Some(RESOURCE_CLAIMS),
        _ if is_of_pods => Some(PODS),
        _ => COUNTED_BY_NAME.contains(&name).then_some(name),
    }
}

impl CountedObject {
    /// Parses the JSON of an object of `resource`. The JSON is only formatted for the resources whose content matters.
    ///
    /// This takes text, and not any deserializer, so that callers do not compile their own copies of the parsers.
    pub fn read(resource: &str, json: impl Display) -> serde_json::Result<Self> {
        Self::parse(resource, &json)
    }

    fn parse(resource: &str, json: &dyn Display) -> serde_json::Result<Self> {
        Ok(match resource {
            PODS => Self::Pod(Pod::parse(&json.to_string())?.into()),
            SERVICES => Self::Service(Service::parse(&json.to_string())?.into()),
            CLAIMS => Self::Claim(PersistentVolumeClaim::parse(&json.to_string())?.into()),
            RESOURCE_CLAIMS => Self::ResourceClaim(ResourceClaim::parse(&json.to_string())?.into()),
            other => Self::Other(other.to_owned()),
        })
    }

    pub(crate) fn resource(&self) -> &str {
        match self {
            Self::Pod(_) => PODS,
            Self::Service(_) => SERVICES,
            Self::Claim(_) => CLAIMS,
            Self::ResourceClaim(_) => RESOURCE_CLAIMS,
            Self::Other(resource) => resource,
        }
    }

    /// Returns when a pod that is stuck terminating stops counting, which is one grace period after its deletion
    /// timestamp.
    pub fn stops_counting_at(&self) -> Option<Time> {
        let Self::Pod(pod) = self else { return None };
        Some(pod.metadata.deletion_timestamp?.plus_seconds(pod.metadata.deletion_grace_period_seconds?))
    }

    pub(crate) fn usage(&self, now: Time) -> ResourceList {
        let resource = self.resource();
        let one = Quantity::from_units(1);
        let mut usage = ResourceList::from([(format!("count/{resource}"), one)]);
        match self {
            Self::Pod(pod) if pod.is_finished() || self.stops_counting_at().is_some_and(|time| time <= now) => {
                return usage;
            }
            Self::Pod(pod) => usage.extend(pod_usage(pod)),
            Self::Service(service) => usage.extend(service_usage(&service.spec)),
            Self::Claim(claim) => usage.extend(claim_usage(claim)),
            Self::ResourceClaim(claim) => usage.extend(device_usage(claim)),
            Self::Other(_) => {}
        }
        usage.extend(COUNTED_BY_NAME.contains(&resource).then(|| (resource.to_owned(), one)));
        usage
    }
}

fn pod_usage(pod: &Pod) -> ResourceList {
    let mut usage = ResourceList::new();
    let spec = coracle_placement::counted_spec(pod);
    for (name, amount) in coracle_placement::requests(&spec) {
        usage.extend([(format!("requests.{name}"), amount), (name, amount)]);
    }
    for (name, amount) in coracle_placement::totals(&spec).limits {
        let overhead = pod.spec.overhead.get(&name).filter(|_| !amount.is_zero());
        usage.insert(format!("limits.{name}"), amount + overhead.copied().unwrap_or_default());
    }
    usage.retain(|name, _| counted_resource(name) == Some(PODS) || name.starts_with(CLASS_REQUESTS_PREFIX));
    usage
}

fn service_usage(service: &ServiceSpec) -> [(String, Quantity); 2] {
    let node_ports = service.ports.iter().filter(|port| match service.r#type {
        ServiceType::NodePort => true,
        ServiceType::LoadBalancer => service.allocate_load_balancer_node_ports != Some(false) || port.node_port != 0,
        ServiceType::ClusterIP | ServiceType::ExternalName => false,
    });
    let balancers = (service.r#type == ServiceType::LoadBalancer).into();
    [("services.nodeports", node_ports.count() as i64), ("services.loadbalancers", balancers)]
        .map(|(name, count)| (name.to_owned(), Quantity::from_units(count)))
}

fn claim_usage(claim: &PersistentVolumeClaim) -> ResourceList {
    let asked = claim.size();
    let bytes = if asked.is_whole() { asked } else { Quantity::from_units(asked.units()) };
    let mut usage = ResourceList::from([("requests.storage".to_owned(), bytes)]);
    let class = claim.class().unwrap_or_default();
    if !class.is_empty() {
        usage.insert(format!("{class}{STORAGE_CLASS_SUFFIX}requests.storage"), bytes);
        usage.insert(format!("{class}{STORAGE_CLASS_SUFFIX}{CLAIMS}"), Quantity::from_units(1));
    }
    usage
}

/// Counts the most devices of each class that the claim could be given.
pub(crate) fn device_usage(claim: &ResourceClaim) -> ResourceList {
    let mut usage = ResourceList::new();
    for request in claim.requests() {
        let mut most = ResourceList::new();
        for alternative in request.alternatives() {
            let count = i64::try_from(alternative.count.unwrap_or(MAX_DEVICES_PER_CLAIM)).unwrap_or(i64::MAX);
            let of_class = most.entry(format!("{}{DEVICE_CLASS_SUFFIX}", alternative.device_class_name)).or_default();
            *of_class = Quantity::from_units(count).max(*of_class);
        }
        most.into_iter().for_each(|(name, count)| *usage.entry(name).or_default() += count);
    }
    usage
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_name_belongs_to_one_resource_or_to_none() {
        for (name, resource) in [
            ("cpu", Some(PODS)),
            ("limits.ephemeral-storage", Some(PODS)),
            ("hugepages-2Mi", Some(PODS)),
            ("requests.example.com/gpu", Some(PODS)),
            ("limits.example.com/gpu", None),
            ("example.com/gpu", None),
            ("gold.storageclass.storage.k8s.io/requests.storage", Some(CLAIMS)),
            ("gpu.deviceclass.resource.k8s.io/devices", Some(RESOURCE_CLAIMS)),
            ("services.nodeports", Some(SERVICES)),
            ("secrets", Some("secrets")),
            ("count/widgets.example.com", Some("widgets.example.com")),
            ("count/events", None),
        ] {
            assert_eq!(counted_resource(name), resource, "{name}");
        }
    }

    #[test]
    fn an_object_uses_its_count_and_what_it_asks_for() {
        let resources = json!({"requests": {"cpu": "1", "a.io/gpu": "2"}, "limits": {"cpu": "2", "a.io/gpu": "2"}});
        let spec = json!({"containers": [{"resources": resources}], "overhead": {"cpu": "1"}});
        let stuck = json!({"deletionTimestamp": Time::default(), "deletionGracePeriodSeconds": 30});
        let balancer =
            json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": [{}, {"nodePort": 30000}]});
        let claim = json!({"storageClassName": "a", "resources": {"requests": {"storage": "1Gi"}}});
        for (resource, object, expected) in [
            (PODS, json!({"spec": spec}), "count/pods=1 cpu=2 limits.cpu=3 pods=1 requests.a.io/gpu=2 requests.cpu=2"),
            (PODS, json!({"spec": spec, "status": {"phase": "Failed"}}), "count/pods=1"),
            (PODS, json!({"spec": spec, "metadata": stuck}), "count/pods=1"),
            (
                SERVICES,
                json!({"spec": balancer}),
                "count/services=1 services=1 services.loadbalancers=1 services.nodeports=1",
            ),
            (
                CLAIMS,
                json!({"spec": claim}),
                "a.storageclass.storage.k8s.io/persistentvolumeclaims=1 a.storageclass.storage.k8s.io/requests.storage=1Gi \
                 count/persistentvolumeclaims=1 persistentvolumeclaims=1 requests.storage=1Gi",
            ),
            ("secrets", json!({}), "count/secrets=1 secrets=1"),
            ("jobs.batch", json!({}), "count/jobs.batch=1"),
        ] {
            let usage = CountedObject::read(resource, &object).unwrap().usage(Time::default().plus_seconds(31));
            let usage: Vec<_> = usage.iter().map(|(name, amount)| format!("{name}={amount}")).collect();
            assert_eq!(usage.join(" "), expected);
        }
    }
}
