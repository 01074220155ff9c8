//! The Endpoints controller, which keeps the Endpoints of each Service that has a selector.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::{Labels, ObjectKey, Result};
use coracle_client::Requeue;
use coracle_objects::{Pod, Service, View};
use serde_json::json;

use super::backend::{self, TRIGGER_TIME};
use super::view::{Endpoints, Subset, uid};
use crate::cached_client::CachedClient;
use crate::pod_selector::SelectorController;
use crate::requests::{is_namespace_terminating, map_merge_patch};
use crate::selector_index::Selector;
use crate::setup::Setup;

const MANAGED_BY: &str = "endpoints.kubernetes.io/managed-by";
const MANAGER: &str = "endpoint-controller";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
const MAX_ENDPOINTS: usize = 1000;

pub(crate) async fn run(setup: &Setup) {
    let services = &SelectorController::<Service>::new(&setup.context, "endpoints-controller");
    let endpoints = &CachedClient::<Endpoints>::new(&setup.context);
    let queue = services.queue.clone();
    // Only Endpoints that this controller wrote are queued. Otherwise it would delete those that a user creates before
    // their Service.
    let _subscription = endpoints.on_change(move |before, after| {
        let is_ours = |each: &&Arc<Endpoints>| each.metadata.labels.get(MANAGED_BY).is_some_and(|by| by == MANAGER);
        before.into_iter().chain(after).filter(is_ours).for_each(|each| queue.add(each.key()));
    });
    endpoints.wait_for_sync().await;
    let reconcile = |key: ObjectKey| async move {
        match (services.objects.get(&key), endpoints.get(&key)) {
            (Some(service), existing) if service.required_labels().is_some() => {
                publish(endpoints, &service, &services.pods_of(&service), existing.as_deref()).await?;
            }
            // The server is asked, because the Service may just be missing from the cache.
            (None, Some(left)) if endpoints.client.get_uncached::<Service>(&key).await?.is_none() => {
                endpoints.delete(&left).await?
            }
            _ => {}
        }
        Ok(Requeue::OnChange)
    };
    services.run(reconcile).await;
}

async fn publish(
    endpoints: &CachedClient<Endpoints>,
    service: &Service,
    pods: &[Arc<Pod>],
    existing: Option<&Endpoints>,
) -> Result<()> {
    let (subsets, is_truncated) = subsets(service, pods, MAX_ENDPOINTS);
    let mut labels = backend::labels(service);
    labels.insert(MANAGED_BY.to_owned(), MANAGER.to_owned());
    let is_current = |existing: &Endpoints| {
        existing.metadata.labels == labels
            && Subset::repack(&existing.subsets) == subsets
            && existing.metadata.annotations.contains_key(OVER_CAPACITY) == is_truncated
    };
    if existing.is_some_and(is_current) {
        return Ok(());
    }
    let published = existing.iter().flat_map(|existing| &existing.subsets).flat_map(Subset::members);
    let published: HashSet<_> = published.map(|(address, ready)| (uid(&address.target_ref), ready)).collect();
    let is_changed = |pod: &Pod| pod.is_active() && !published.contains(&(&pod.metadata.uid, is_ready(service, pod)));
    let mut metadata = json!({
        "name": service.metadata.name,
        "labels": map_merge_patch(existing.map_or(&Labels::new(), |existing| &existing.metadata.labels), &labels),
    });
    let trigger_time = backend::trigger_time(service, existing.is_none(), pods, is_changed);
    if existing.is_some() || is_truncated {
        metadata["annotations"][OVER_CAPACITY] = is_truncated.then_some("truncated").into();
    }
    metadata["annotations"][TRIGGER_TIME] = json!(trigger_time);
    let object = json!({"metadata": metadata, "subsets": subsets});
    let written = match existing {
        Some(existing) => endpoints.merge_patch(existing, object).await,
        None => endpoints.create(&service.metadata.namespace, &object).await,
    };
    match written {
        Err(error) if !is_namespace_terminating(&error) => Err(error),
        _ => Ok(()),
    }
}

fn is_ready(service: &Service, pod: &Pod) -> bool {
    service.spec.publish_not_ready_addresses || pod.is_ready()
}

/// Returns the subsets, and whether addresses were left out to stay within `capacity`. Unready ones are left out first.
fn subsets(service: &Service, pods: &[Arc<Pod>], capacity: usize) -> (Vec<Subset>, bool) {
    let listed = pods.iter().filter(|pod| service.spec.publish_not_ready_addresses || !pod.metadata.is_deleting());
    let subset = |pod: &Arc<Pod>| {
        let ports =
            Some(backend::ports(service, pod)).filter(|ports| !ports.is_empty() || service.spec.ports.is_empty());
        Some(Subset::new(
            ports?,
            [(backend::address(service, pod, backend::service_families(service).next()?)?, is_ready(service, pod))],
        ))
    };
    let mut each: Vec<Subset> = listed.filter_map(subset).collect();
    each.sort_by_key(|subset| subset.addresses.is_empty());
    (Subset::repack(&each[..capacity.min(each.len())]), each.len() > capacity)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{pod, view};

    #[test]
    fn ports_with_the_same_addresses_share_a_subset() {
        let at = |name: &str| pod(name).with(json!({"status": {"podIP": name}}));
        let named = json!({"spec": {"containers": [{"ports": [{"name": "http", "containerPort": 8080}]}]}});
        let pods = [at("a"), at("b").ready(0).with(named), at("c").ready(0).deleting()].map(|pod| pod.build());
        let ports =
            |targets: &[serde_json::Value]| targets.iter().map(|port| json!({"targetPort": port})).collect::<Vec<_>>();
        for (spec, capacity, expected) in [
            (json!({"ports": ports(&[json!(1), json!(2)])}), 9, "b !a :1 :2"),
            (json!({"ports": ports(&[json!(1), json!("http")])}), 9, "b !a :1, b :8080"),
            (json!({"ports": ports(&[json!("none")])}), 9, ""),
            (json!({"publishNotReadyAddresses": true}), 9, "a b c"),
            (json!({}), 1, "b"),
        ] {
            let (subsets, is_truncated) = subsets(&view(json!({"spec": spec}), json!({})), &pods, capacity);
            let describe = |subset: &Subset| {
                let members =
                    subset.members().map(|(each, ready)| format!("{}{}", if ready { "" } else { "!" }, each.ip));
                members.chain(subset.ports.iter().map(|port| format!(":{}", port.port))).collect::<Vec<_>>().join(" ")
            };
            assert_eq!(subsets.iter().map(describe).collect::<Vec<_>>().join(", "), expected);
            assert_eq!(is_truncated, capacity == 1);
        }
    }
}
