//! The EndpointSlice mirroring controller, which copies the Endpoints of a Service without a selector into
//! EndpointSlices.

use coracle_api::ObjectKey;
use coracle_client::Requeue;
use coracle_objects::{Resource, Service};

use super::backend::{TRIGGER_TIME, ip_family};
use super::slice_reconciler::{DesiredSlices, SliceGroup, SliceReconciler};
use super::view::{Address, Conditions, Endpoint, Endpoints, Subset};
use crate::cached_client::CachedClient;
use crate::setup::{Setup, WORKERS};

const MANAGER: &str = "endpointslicemirroring-controller.k8s.io";
const SKIP_MIRROR: &str = "endpointslice.kubernetes.io/skip-mirror";
/// Endpoints with this annotation are a leader election lock, and are not mirrored.
const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The most endpoints in one slice, and the most that are copied from one subset.
const MAX_ENDPOINTS: usize = 1000;

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let queue = context.queue("endpointslice-mirroring-controller");
    let services = &CachedClient::<Service>::new(context);
    let endpoints = &CachedClient::<Endpoints>::new(context);
    let slices = &SliceReconciler::new(context, MANAGER, MAX_ENDPOINTS, &queue);
    let _subscriptions = [services.enqueue_changes(&queue), endpoints.enqueue_changes(&queue)];
    services.wait_for_sync().await;
    endpoints.wait_for_sync().await;
    let reconcile = |key: ObjectKey| async move {
        let is_manual = services.get(&key).is_some_and(|service| service.spec.selector.is_empty());
        let desired = endpoints.get(&key).filter(|_| is_manual).and_then(|source| mirror(&source));
        slices.write(&key, &slices.of(&key).await?, desired.unwrap_or_default()).await?;
        Ok(Requeue::OnChange)
    };
    queue.run(WORKERS, reconcile).await;
}

fn mirror(source: &Endpoints) -> Option<DesiredSlices> {
    let labels = source.metadata.labels.clone();
    let mut annotations = source.metadata.annotations.clone();
    let is_skipped = labels.get(SKIP_MIRROR).is_some_and(|skip| skip == "true") || annotations.contains_key(LEADER);
    if is_skipped || source.metadata.is_deleting() {
        return None;
    }
    annotations.retain(|name, _| name != TRIGGER_TIME && name != LAST_APPLIED);
    let mut desired =
        DesiredSlices { owner: source.as_controller(), labels, annotations: Some(annotations), ..Default::default() };
    for subset in Subset::repack(&source.subsets) {
        for (address, ready) in subset.members().take(MAX_ENDPOINTS) {
            let Address { ip, hostname, node_name, target_ref } = address.clone();
            let group = SliceGroup { address_type: ip_family(&ip).to_owned(), ports: subset.ports.clone() };
            let conditions = Conditions { ready: Some(ready), ..Default::default() };
            let endpoint =
                Endpoint { addresses: vec![ip], conditions, hostname, node_name, target_ref, ..Default::default() };
            desired.endpoints.entry(group).or_default().push(endpoint);
        }
    }
    Some(desired)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::view;

    #[test]
    fn each_ip_family_gets_its_own_slices_unless_mirroring_is_skipped() {
        let subset = json!({"addresses": [{"ip": "192.0.2.1"}, {"ip": "2001:db8::1"}], "notReadyAddresses": [{"ip": "192.0.2.2"}]});
        for (metadata, expected) in [
            (json!({}), Some(vec![2, 1])),
            (json!({"labels": {SKIP_MIRROR: "true"}}), None),
            (json!({"annotations": {LEADER: "me"}}), None),
        ] {
            let desired = mirror(&view(json!({"metadata": metadata, "subsets": [subset]}), json!({})));
            assert_eq!(desired.map(|desired| desired.endpoints.values().map(Vec::len).collect()), expected);
        }
    }
}
