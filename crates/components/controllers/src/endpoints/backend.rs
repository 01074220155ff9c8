//! Derives the address, ports and labels that the endpoint controllers publish for a Service's pods.

use std::sync::Arc;

use coracle_api::{IntOrString, Labels, Time};
use coracle_objects::network::family_of;
use coracle_objects::service::{ServicePort, ServiceType};
use coracle_objects::{Condition, ObjectReference, Pod, Service};

use super::view::{Address, Port};
use crate::selector_index::Selector;

const HEADLESS: &str = "service.kubernetes.io/headless";
pub(super) const TRIGGER_TIME: &str = "endpoints.kubernetes.io/last-change-trigger-time";

impl Selector for Service {
    fn required_labels(&self) -> Option<&Labels> {
        Some(&self.spec.selector)
            .filter(|selector| !selector.is_empty() && self.spec.r#type != ServiceType::ExternalName)
    }

    fn selects(&self, labels: &Labels) -> bool {
        self.required_labels()
            .is_some_and(|desired| desired.iter().all(|(name, value)| labels.get(name) == Some(value)))
    }
}

pub(super) fn ip_family(ip: &str) -> &'static str {
    if ip.contains(':') { "IPv6" } else { "IPv4" }
}

/// Iterates over the Service's IP families, from the primary one.
pub(super) fn service_families(service: &Service) -> impl Iterator<Item = &str> {
    let families = &service.spec.ip_families;
    families.iter().map(String::as_str).chain(families.is_empty().then_some("IPv4"))
}

/// Returns the pod's address, or `None` if the pod has finished or has no address of this IP family.
pub(super) fn address(service: &Service, pod: &Pod, family: &str) -> Option<Address> {
    let status = &pod.status;
    let ip = if !status.pod_ip.is_empty() && ip_family(&status.pod_ip) == family {
        status.pod_ip.clone()
    } else {
        status.secondary_pod_ip.filter(|ip| family_of(*ip) == family)?.to_string()
    };
    let spec = &pod.spec;
    (!pod.is_finished()).then(|| Address {
        ip,
        hostname: Some(spec.hostname.clone())
            .filter(|name| !name.is_empty() && spec.subdomain == service.metadata.name),
        node_name: Some(spec.node_name.clone()),
        target_ref: Some(ObjectReference::to("", "Pod", &pod.metadata)),
    })
}

/// Returns the Service's ports with the numbers that they have on this pod. A named port that the pod lacks is left
/// out.
pub(super) fn ports(service: &Service, pod: &Pod) -> Vec<Port> {
    let resolve = |port: &ServicePort| {
        let ServicePort { name, protocol, app_protocol, .. } = port.clone();
        Some(Port { name, port: number(port, pod)?, protocol, app_protocol })
    };
    service.spec.ports.iter().filter_map(resolve).collect()
}

fn number(port: &ServicePort, pod: &Pod) -> Option<i32> {
    let name = match &port.target_port {
        IntOrString::Int(number) => return Some(*number),
        IntOrString::String(name) => name,
    };
    let running = pod.spec.containers.iter().chain(pod.spec.init_containers.iter().filter(|each| each.is_sidecar()));
    let found = running.flat_map(|each| &each.ports).find(|each| each.name == *name && each.protocol == port.protocol);
    found.map(|found| found.container_port)
}

/// Returns the labels that a Service's Endpoints and EndpointSlices inherit.
pub(super) fn labels(service: &Service) -> Labels {
    let mut labels = service.metadata.labels.clone();
    labels.remove(HEADLESS);
    labels.extend(service.spec.is_headless().then(|| (HEADLESS.to_owned(), String::new())));
    labels
}

/// Returns the time of the oldest change that a write publishes: the Service's creation, or a change in a pod's
/// readiness.
pub(super) fn trigger_time(
    service: &Service,
    is_first: bool,
    pods: &[Arc<Pod>],
    is_changed: impl Fn(&Pod) -> bool,
) -> Option<Time> {
    if is_first {
        return Some(service.metadata.creation_timestamp);
    }
    let changed = pods.iter().filter(|pod| is_changed(pod));
    changed.filter_map(|pod| Condition::find(&pod.status.conditions, "Ready")?.last_transition_time).min()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{pod, view};

    #[test]
    fn a_named_port_is_found_on_a_container_or_a_sidecar_with_the_same_protocol() {
        let http = json!([{"name": "http", "containerPort": 8080, "protocol": "TCP"}]);
        for (target, protocol, spec, expected) in [
            (json!(80), "TCP", json!({}), vec![80]),
            (json!("http"), "TCP", json!({"containers": [{}, {"ports": http}]}), vec![8080]),
            (json!("http"), "UDP", json!({"containers": [{"ports": http}]}), vec![]),
            (json!("http"), "TCP", json!({"initContainers": [{"ports": http}]}), vec![]),
            (json!("http"), "TCP", json!({"initContainers": [{"ports": http, "restartPolicy": "Always"}]}), vec![8080]),
        ] {
            let service = view(json!({"spec": {"ports": [{"targetPort": target, "protocol": protocol}]}}), json!({}));
            let found = ports(&service, &pod("p").with(json!({"spec": spec})).build());
            assert_eq!(found.iter().map(|port| port.port).collect::<Vec<_>>(), expected, "{spec}");
        }
    }

    #[test]
    fn a_hostname_is_published_only_under_its_own_subdomain() {
        let service = view(json!({"metadata": {"name": "web"}}), json!({}));
        for (subdomain, expected) in [("web", Some("h")), ("other", None)] {
            let changes = json!({"spec": {"hostname": "h", "subdomain": subdomain}, "status": {"podIP": "192.0.2.1"}});
            assert_eq!(
                address(&service, &pod("p").with(changes).build(), "IPv4").unwrap().hostname.as_deref(),
                expected
            );
        }
    }
}
