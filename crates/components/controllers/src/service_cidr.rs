//! The ServiceCIDR controller. It marks each ServiceCIDR as ready, and keeps a deleted one while a Service needs it.

use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Time};
use coracle_client::{Informer, Requeue};
use coracle_objects::network::{IP_ADDRESSES, ServiceCIDR, is_cluster_ip, is_host_in};
use coracle_objects::{Condition, PartialObjectMetadata, View};
use serde_json::json;

use crate::cached_client::CachedClient;
use crate::requests::ignore_not_found;
use crate::setup::Setup;

const FINALIZER: &str = "networking.k8s.io/service-cidr-finalizer";
/// Kubernetes keeps a deleted ServiceCIDR for at least this long, so that every API server stops allocating from it.
const DELETION_GRACE_SECONDS: i64 = 10;

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let ranges = &CachedClient::<ServiceCIDR>::new(context);
    let addresses = &context.informers.metadata(IP_ADDRESSES);
    let queue = context.queue("service-cidr-controller");
    let enqueue_deleting = {
        let queue = queue.clone();
        let ranges = ranges.clone();
        move || ranges.all().iter().filter(|each| each.metadata.is_deleting()).for_each(|each| queue.add(each.key()))
    };
    let on_address_change = enqueue_deleting.clone();
    let _subscriptions = [
        ranges.enqueue_changes(&queue),
        ranges.on_change_without_replay(move |_, _| enqueue_deleting()),
        addresses.on_change_without_replay(move |_, _| on_address_change()),
    ];
    addresses.wait_for_sync().await;
    ranges.wait_for_sync().await;
    let queue = &queue;
    let reconcile = |key: ObjectKey| async move {
        let Some(range) = ranges.get(&key) else { return Ok(Requeue::OnChange) };
        let now = context.clock.now();
        let addresses = if range.metadata.is_deleting() { addresses.all() } else { Vec::new() };
        queue.pace(&key, addresses.len());
        let mut finalizers = range.metadata.finalizers.clone();
        match range.metadata.deletion_timestamp.map(|time| time.plus_seconds(DELETION_GRACE_SECONDS)) {
            None if !range.metadata.has_finalizer(FINALIZER) => finalizers.push(FINALIZER.to_owned()),
            None => set_ready(ranges, &range, true, "", "Services may get addresses from these ranges", now).await?,
            Some(_) if is_needed(&range, ranges, &addresses) => {
                let message = "Services still have addresses that no other ServiceCIDR contains";
                set_ready(ranges, &range, false, "Terminating", message, now).await?;
            }
            Some(due) if now < due => return Ok(Requeue::At(due)),
            Some(_) => finalizers.retain(|each| each != FINALIZER),
        }
        if finalizers != range.metadata.finalizers {
            ignore_not_found(ranges.merge_patch(&range, json!({"metadata": {"finalizers": finalizers}})).await)?;
        }
        Ok(Requeue::OnChange)
    };
    // There is one worker, so that two ServiceCIDRs cannot each be released because the other has an address.
    queue.run(1, reconcile).await;
}

/// Returns whether a Service has an address that is in this ServiceCIDR and in no other.
fn is_needed(range: &ServiceCIDR, all: &Informer<ServiceCIDR>, addresses: &[Arc<PartialObjectMetadata>]) -> bool {
    let has = |range: &ServiceCIDR, ip: IpAddr| range.spec.cidrs.iter().any(|cidr| is_host_in(*cidr, ip));
    let mut others = all.all();
    others.retain(|other| other.metadata.name != range.metadata.name);
    let cluster_ips = addresses.iter().filter(|address| is_cluster_ip(&address.metadata.labels));
    let mut cluster_ips = cluster_ips.filter_map(|address| address.metadata.name.parse().ok());
    cluster_ips.any(|ip| has(range, ip) && !others.iter().any(|other| has(other, ip)))
}

async fn set_ready(
    ranges: &CachedClient<ServiceCIDR>,
    range: &ServiceCIDR,
    is_ready: bool,
    reason: &str,
    message: &str,
    now: Time,
) -> Result<()> {
    let before = &range.status.conditions;
    let ready = Condition::new("Ready", is_ready, reason, message).with_transition_time(before, now);
    if before.contains(&ready) {
        return Ok(());
    }
    let conditions: Vec<_> = before.iter().filter(|other| other.r#type != "Ready").chain([&ready]).collect();
    ignore_not_found(ranges.merge_patch_status(range, json!({"status": {"conditions": conditions}})).await)
}
