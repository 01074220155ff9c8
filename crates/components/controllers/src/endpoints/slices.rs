//! The EndpointSlice controller, which keeps the EndpointSlices of each Service that has a selector.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_client::Requeue;
use coracle_objects::node::ZONE_LABEL;
use coracle_objects::{Node, Pod, Resource, Service};

use super::backend;
use super::slice_reconciler::{DesiredSlices, SliceGroup, SliceReconciler};
use super::view::{Conditions, Endpoint, EndpointSlice, HintTarget, Hints, uid};
use crate::pod_selector::SelectorController;
use crate::selector_index::Selector;
use crate::setup::Setup;

const MANAGER: &str = "endpointslice-controller.k8s.io";
const MAX_ENDPOINTS: usize = 100;

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let services = &SelectorController::<Service>::new(context, "endpointslice-controller");
    let slices = &SliceReconciler::new(context, MANAGER, MAX_ENDPOINTS, &services.queue);
    let nodes = &context.informers.of::<Node>();
    let pods_by_node = services.pods.index("node", |pod| pod.node().map(str::to_owned).into_iter().collect());
    let enqueue = services.enqueuer();
    nodes.wait_for_sync().await;
    let _zones = nodes.on_change_without_replay(move |before, after| {
        let [old_zone, new_zone] = [before, after].map(|node| node.map(|node| zone(node)));
        if let Some(node) = after.or(before).filter(|_| old_zone != new_zone) {
            pods_by_node.get(&node.metadata.name).iter().for_each(|pod| enqueue(pod));
        }
    });
    let reconcile = |key: ObjectKey| async move {
        let live = |service: &Arc<Service>| service.required_labels().is_some() && !service.metadata.is_deleting();
        if let Some(service) = services.objects.get(&key).filter(live) {
            let existing = slices.of(&key).await?;
            let pods = services.pods_of(&service);
            let desired = desired(&service, &pods, &existing, &|name| nodes.get(&ObjectKey::cluster(name)));
            slices.write(&key, &existing, desired).await?;
        }
        Ok(Requeue::OnChange)
    };
    services.run(reconcile).await;
}

fn zone(node: &Node) -> Option<&String> {
    node.metadata.labels.get(ZONE_LABEL).filter(|zone| !zone.is_empty())
}

fn desired(
    service: &Service,
    pods: &[Arc<Pod>],
    existing: &[Arc<EndpointSlice>],
    node: &dyn Fn(&str) -> Option<Arc<Node>>,
) -> DesiredSlices {
    let mut desired =
        DesiredSlices { owner: service.as_controller(), labels: backend::labels(service), ..Default::default() };
    for family in backend::service_families(service) {
        let group = |ports| SliceGroup { address_type: family.to_owned(), ports };
        for pod in pods {
            if let Some(endpoint) = endpoint(service, pod, node(&pod.spec.node_name).as_deref(), family) {
                desired.endpoints.entry(group(backend::ports(service, pod))).or_default().push(endpoint);
            }
        }
        if !desired.endpoints.keys().any(|group| group.address_type == family) {
            desired.endpoints.insert(group(Vec::new()), Vec::new());
        }
    }
    let published = existing.iter().flat_map(|slice| slice.endpoints.iter().flatten());
    let published: HashSet<_> = published.map(|each| (uid(&each.target_ref), each.conditions.serving)).collect();
    let is_changed = |pod: &Pod| pod.is_active() && !published.contains(&(&pod.metadata.uid, Some(pod.is_ready())));
    desired.trigger_time = backend::trigger_time(service, existing.is_empty(), pods, is_changed);
    desired
}

fn endpoint(service: &Service, pod: &Pod, node: Option<&Node>, family: &str) -> Option<Endpoint> {
    let publishes_all = service.spec.publish_not_ready_addresses;
    let address = backend::address(service, pod, family).filter(|_| node.is_some() || publishes_all)?;
    let serving = pod.is_ready();
    let terminating = pod.metadata.is_deleting();
    let ready = publishes_all || (serving && !terminating);
    let node_name = pod.node().map(str::to_owned);
    let zone = node.and_then(zone).cloned();
    Some(Endpoint {
        addresses: vec![address.ip],
        conditions: Conditions { ready: Some(ready), serving: Some(serving), terminating: Some(terminating) },
        hostname: address.hostname,
        target_ref: address.target_ref,
        hints: hints(&service.spec.traffic_distribution, &zone, &node_name).filter(|_| ready),
        node_name,
        zone,
    })
}

fn hints(distribution: &str, zone: &Option<String>, node: &Option<String>) -> Option<Hints> {
    let named = |name: &Option<String>| name.iter().map(|name| HintTarget { name: name.clone() }).collect();
    let hints = match distribution {
        "PreferClose" | "PreferSameZone" => Hints { for_zones: named(zone), for_nodes: Vec::new() },
        "PreferSameNode" => Hints { for_zones: named(zone), for_nodes: named(node) },
        _ => return None,
    };
    (hints != Hints::default()).then_some(hints)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{pod, view};

    #[test]
    fn conditions_say_whether_a_pod_is_ready_serving_and_terminating() {
        let addressed = || pod("p").on("n").with(json!({"status": {"podIP": "192.0.2.1"}}));
        for (pod, has_node, publishes_all, expected) in [
            (addressed().ready(0), true, false, Some([true, true, false])),
            (addressed(), true, false, Some([false, false, false])),
            (addressed().ready(0).deleting(), true, false, Some([false, true, true])),
            (addressed().deleting(), true, true, Some([true, false, true])),
            (addressed().ready(0), false, false, None),
            (addressed().ready(0), false, true, Some([true, true, false])),
            (addressed().phase("Succeeded"), true, true, None),
            (pod("p").on("n").ready(0), true, true, None),
        ] {
            let service = view(json!({"spec": {"publishNotReadyAddresses": publishes_all}}), json!({}));
            let found = endpoint(&service, &pod.build(), has_node.then(Node::default).as_ref(), "IPv4");
            let conditions = found.map(|Endpoint { conditions: is, .. }| [is.ready, is.serving, is.terminating]);
            assert_eq!(conditions, expected.map(|expected| expected.map(Some)));
        }
    }
}
