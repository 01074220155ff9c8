//! Copies the hand-made Endpoints of a Service without a selector into EndpointSlices.

use coracle_api::ObjectKey;
use coracle_client::Requeue;
use coracle_objects::{Resource, Service};

use super::backend::{TRIGGER_TIME, family};
use super::packing::{Shape, Slices, Wanted};
use super::view::{Address, Conditions, Endpoint, Endpoints, Subset};
use crate::objects::Objects;
use crate::{Setup, WORKERS};

const MANAGER: &str = "endpointslicemirroring-controller.k8s.io";
const SKIP_MIRROR: &str = "endpointslice.kubernetes.io/skip-mirror";
/// On Endpoints that serve as a lock.
const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Of a slice, and the most that are copied from one subset.
const CAPACITY: usize = 1000;

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let queue = context.queue("endpointslice-mirroring-controller");
    let (services, endpoints) = (&Objects::<Service>::new(context), &Objects::<Endpoints>::new(context));
    let slices = &Slices::new(context, MANAGER, CAPACITY, &queue);
    let _changes = [services.feed(&queue), endpoints.feed(&queue)];
    services.wait_for_sync().await;
    endpoints.wait_for_sync().await;
    let reconcile = |key: ObjectKey| async move {
        let is_manual = services.get(&key).is_some_and(|service| service.spec.selector.is_empty());
        let wanted = endpoints.get(&key).filter(|_| is_manual).and_then(|source| mirror(&source));
        slices.write(&key, &slices.of(&key).await?, wanted.unwrap_or_default()).await?;
        Ok(Requeue::OnChange)
    };
    queue.run(WORKERS, reconcile).await;
}

fn mirror(source: &Endpoints) -> Option<Wanted> {
    let (labels, mut annotations) = (source.metadata.labels.clone(), source.metadata.annotations.clone());
    let declines = labels.get(SKIP_MIRROR).is_some_and(|skip| skip == "true") || annotations.contains_key(LEADER);
    if declines || source.metadata.is_deleting() {
        return None;
    }
    annotations.retain(|name, _| name != TRIGGER_TIME && name != LAST_APPLIED);
    let mut wanted =
        Wanted { owner: source.as_controller(), labels, annotations: Some(annotations), ..Default::default() };
    for subset in Subset::repack(&source.subsets) {
        for (address, ready) in subset.members().take(CAPACITY) {
            let Address { ip, hostname, node_name, target_ref } = address.clone();
            let shape = Shape { address_type: family(&ip).to_owned(), ports: subset.ports.clone() };
            let conditions = Conditions { ready: Some(ready), ..Default::default() };
            let endpoint =
                Endpoint { addresses: vec![ip], conditions, hostname, node_name, target_ref, ..Default::default() };
            wanted.endpoints.entry(shape).or_default().push(endpoint);
        }
    }
    Some(wanted)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixture::view;

    #[test]
    fn each_family_is_mirrored_apart_unless_the_endpoints_decline() {
        let subset = json!({"addresses": [{"ip": "192.0.2.1"}, {"ip": "2001:db8::1"}], "notReadyAddresses": [{"ip": "192.0.2.2"}]});
        for (metadata, expected) in [
            (json!({}), Some(vec![2, 1])),
            (json!({"labels": {SKIP_MIRROR: "true"}}), None),
            (json!({"annotations": {LEADER: "me"}}), None),
        ] {
            let wanted = mirror(&view(json!({"metadata": metadata, "subsets": [subset]}), json!({})));
            assert_eq!(wanted.map(|wanted| wanted.endpoints.values().map(Vec::len).collect()), expected);
        }
    }
}
