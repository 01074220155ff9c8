//! Gives each Service of type LoadBalancer a simulated address. The Services' statuses are the only record of which are
//! in use.

mod pool;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_client::Requeue;
use coracle_objects::service::ServiceType;
use coracle_objects::{IpRanges, Resource, Service, View};
use ipnet::IpNet;
use parking_lot::Mutex;
use serde_json::json;

use self::pool::AddressPool;
use crate::cached_client::CachedClient;
use crate::setup::Setup;

/// These ranges are reserved for documentation, so no real host has one of their addresses.
pub(crate) const DEFAULT_RANGES: &str = "203.0.113.0/24,2001:db8:113::/64";
/// The index value of the Services that need an address.
const WAITING: &str = "waiting";

/// The API server clears the status when the type changes, which frees the address.
fn needs_address(service: &Service) -> bool {
    service.spec.r#type == ServiceType::LoadBalancer
        && service.spec.load_balancer_class.is_none()
        && service.status.load_balancer.ingress.is_empty()
        && !service.metadata.is_deleting()
}

fn addresses(service: &Service) -> Vec<String> {
    service.status.load_balancer.ingress.iter().map(|ingress| ingress.ip.clone()).collect()
}

/// Returns the range of each of the Service's families. If there is none, any address is better than waiting for ever.
fn ranges_for(service: &Service, ranges: IpRanges) -> Vec<IpNet> {
    let matching: Vec<_> = service.spec.ip_families.iter().filter_map(|family| ranges.of_family(family)).collect();
    if matching.is_empty() { vec![ranges.primary()] } else { matching }
}

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let ranges = setup.load_balancer_range;
    let services = &CachedClient::<Service>::new(context);
    let events = &context.recorder("service-controller", "");
    let by_address = &services
        .index("ingress", |service| if needs_address(service) { vec![WAITING.to_owned()] } else { addresses(service) });
    let queue = context.queue("service-lb-controller");
    let handler_queue = queue.clone();
    let index = by_address.clone();
    let pools = &Arc::<Mutex<HashMap<IpNet, AddressPool>>>::default();
    let handler_pools = pools.clone();
    let _subscription = services.on_change(move |before, after| {
        after.into_iter().filter(|service| needs_address(service)).for_each(|service| handler_queue.add(service.key()));
        if before.is_some_and(|old| !addresses(old).is_empty() && after.is_none_or(|new| new.status != old.status)) {
            for ip in before.into_iter().flat_map(|old| addresses(old)).filter_map(|ip| ip.parse().ok()) {
                handler_pools.lock().values_mut().for_each(|pool| pool.release(ip));
            }
            index.get(WAITING).iter().for_each(|service| handler_queue.add(service.key()));
        }
    });
    let reconcile = |key: ObjectKey| async move {
        services.wait_for_own_writes().await?;
        let Some(service) = services.get(&key).filter(|service| needs_address(service)) else {
            return Ok(Requeue::OnChange);
        };
        let choose = |range: IpNet| {
            let is_free = |ip: &IpAddr| by_address.count(&ip.to_string()) == 0;
            let mut pools = pools.lock();
            let pool = pools.entry(range).or_insert_with(|| AddressPool::new(range));
            pool.choose(&service.spec.load_balancer_ip, is_free).map(|ip| ip.to_string()).ok_or(range)
        };
        match ranges_for(&service, ranges).into_iter().map(choose).collect::<Result<Vec<_>, _>>() {
            Ok(ips) => {
                let ingress: Vec<_> = ips.iter().map(|ip| json!({"ip": ip, "ipMode": "VIP"})).collect();
                let status = json!({"loadBalancer": {"ingress": ingress}});
                services.merge_patch_status(&service, json!({"status": status})).await?;
                events.normal(
                    service.reference(),
                    "EnsuredLoadBalancer",
                    format!("Assigned the simulated address {}", ips.join(" and ")),
                );
            }
            Err(range) => {
                let message = format!("Every address in {range} is taken; widen --load-balancer-range");
                events.warning(service.reference(), "SyncLoadBalancerFailed", message);
            }
        }
        Ok(Requeue::OnChange)
    };
    // There is one worker, so that two Services cannot be given the same address.
    queue.run(1, reconcile).await;
}
