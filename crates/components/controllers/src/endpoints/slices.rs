//! Keeps the EndpointSlices of each Service that has a selector.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_client::Requeue;
use coracle_objects::node::ZONE_LABEL;
use coracle_objects::{Node, Pod, Resource, Service};

use super::backend;
use super::packing::{Shape, Slices, Wanted};
use super::view::{Conditions, Endpoint, EndpointSlice, Hints, Named, uid};
use crate::Setup;
use crate::selection::{Selector, Selectors};

const MANAGER: &str = "endpointslice-controller.k8s.io";
const CAPACITY: usize = 100;

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let services = &Selectors::<Service>::new(context, "endpointslice-controller");
    let slices = &Slices::new(context, MANAGER, CAPACITY, &services.queue);
    let nodes = &context.informers.of::<Node>();
    let pods_by_node = services.pods.index("node", |pod| pod.node().map(str::to_owned).into_iter().collect());
    let wake = services.waker();
    nodes.wait_for_sync().await;
    let _zones = nodes.on_change_without_replay(move |before, after| {
        let [was, is] = [before, after].map(|node| node.map(|node| zone(node)));
        if let Some(node) = after.or(before).filter(|_| was != is) {
            pods_by_node.get(&node.metadata.name).iter().for_each(|pod| wake(pod));
        }
    });
    let reconcile = |key: ObjectKey| async move {
        let live = |service: &Arc<Service>| service.required_labels().is_some() && !service.metadata.is_deleting();
        if let Some(service) = services.objects.get(&key).filter(live) {
            let (held, pods) = (slices.of(&key).await?, services.pods_of(&service));
            let wanted = wanted(&service, &pods, &held, &|name| nodes.get(&ObjectKey::cluster(name)));
            slices.write(&key, &held, wanted).await?;
        }
        Ok(Requeue::OnChange)
    };
    services.run(reconcile).await;
}

fn zone(node: &Node) -> Option<&String> {
    node.metadata.labels.get(ZONE_LABEL).filter(|zone| !zone.is_empty())
}

fn wanted(
    service: &Service,
    pods: &[Arc<Pod>],
    held: &[Arc<EndpointSlice>],
    node: &dyn Fn(&str) -> Option<Arc<Node>>,
) -> Wanted {
    let mut wanted = Wanted { owner: service.as_controller(), labels: backend::labels(service), ..Default::default() };
    let shape = |ports| Shape { address_type: backend::service_family(service).to_owned(), ports };
    for pod in pods {
        if let Some(endpoint) = endpoint(service, pod, node(&pod.spec.node_name).as_deref()) {
            wanted.endpoints.entry(shape(backend::ports(service, pod))).or_default().push(endpoint);
        }
    }
    if wanted.endpoints.is_empty() {
        wanted.endpoints.insert(shape(Vec::new()), Vec::new());
    }
    let published = held.iter().flat_map(|slice| slice.endpoints.iter().flatten());
    let published: HashSet<_> = published.map(|each| (uid(&each.target_ref), each.conditions.serving)).collect();
    let is_news = |pod: &Pod| pod.is_active() && !published.contains(&(&pod.metadata.uid, Some(pod.is_ready())));
    wanted.trigger_time = backend::trigger_time(service, held.is_empty(), pods, is_news);
    wanted
}

fn endpoint(service: &Service, pod: &Pod, node: Option<&Node>) -> Option<Endpoint> {
    let publishes_all = service.spec.publish_not_ready_addresses;
    let address = backend::address(service, pod).filter(|_| node.is_some() || publishes_all)?;
    let (serving, terminating) = (pod.is_ready(), pod.metadata.is_deleting());
    let ready = publishes_all || (serving && !terminating);
    let (node_name, zone) = (pod.node().map(str::to_owned), node.and_then(zone).cloned());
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
    let named = |name: &Option<String>| name.iter().map(|name| Named { name: name.clone() }).collect();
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
    use crate::fixture::{pod, view};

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
            let found = endpoint(&service, &pod.build(), has_node.then(Node::default).as_ref());
            let conditions = found.map(|Endpoint { conditions: is, .. }| [is.ready, is.serving, is.terminating]);
            assert_eq!(conditions, expected.map(|expected| expected.map(Some)));
        }
    }
}
