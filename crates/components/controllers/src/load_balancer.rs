//! Gives each Service of type LoadBalancer a simulated address. The Services' statuses are the only record of which are
//! in use.

use std::net::Ipv4Addr;

use coracle_api::ObjectKey;
use coracle_client::Requeue;
use coracle_objects::service::ServiceType;
use coracle_objects::{Resource, Service, View};
use ipnet::Ipv4Net;
use serde_json::json;

use crate::cached_client::CachedClient;
use crate::setup::Setup;

/// This range is reserved for documentation, so no real host has one of its addresses.
pub(crate) const DEFAULT_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(203, 0, 113, 0), 24);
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

/// Returns the address that the Service asks for if that is free and in the range, and otherwise the lowest free one.
fn choose_address(range: Ipv4Net, asked: &str, is_free: impl Fn(&Ipv4Addr) -> bool) -> Option<Ipv4Addr> {
    asked.parse().ok().filter(|asked| range.contains(asked)).into_iter().chain(range.hosts()).find(is_free)
}

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let range = setup.load_balancer_range;
    let services = &CachedClient::<Service>::new(context);
    let events = &context.recorder("service-controller", "");
    let by_address = &services
        .index("ingress", |service| if needs_address(service) { vec![WAITING.to_owned()] } else { addresses(service) });
    let queue = context.queue("service-lb-controller");
    let handler_queue = queue.clone();
    let index = by_address.clone();
    let _subscription = services.on_change(move |before, after| {
        after.into_iter().filter(|service| needs_address(service)).for_each(|service| handler_queue.add(service.key()));
        if before.is_some_and(|old| !addresses(old).is_empty() && after.is_none_or(|new| new.status != old.status)) {
            index.get(WAITING).iter().for_each(|service| handler_queue.add(service.key()));
        }
    });
    let reconcile = |key: ObjectKey| async move {
        services.wait_for_own_writes().await?;
        let Some(service) = services.get(&key).filter(|service| needs_address(service)) else {
            return Ok(Requeue::OnChange);
        };
        match choose_address(range, &service.spec.load_balancer_ip, |ip| by_address.get(&ip.to_string()).is_empty()) {
            Some(ip) => {
                let status = json!({"loadBalancer": {"ingress": [{"ip": ip, "ipMode": "VIP"}]}});
                services.merge_patch_status(&service, json!({"status": status})).await?;
                events.normal(
                    service.reference(),
                    "EnsuredLoadBalancer",
                    format!("Assigned the simulated address {ip}"),
                );
            }
            None => {
                let message = format!("Every address in {range} is taken; widen --load-balancer-range");
                events.warning(service.reference(), "SyncLoadBalancerFailed", message);
            }
        }
        Ok(Requeue::OnChange)
    };
    // There is one worker, so that two Services cannot be given the same address.
    queue.run(1, reconcile).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_asked_for_is_given_only_if_it_is_free_and_in_the_range() {
        for (asked, taken, expected) in [
            ("", 0, Some(1)),
            ("", 2, Some(3)),
            ("203.0.113.9", 2, Some(9)),
            ("203.0.113.2", 2, Some(3)),
            ("192.0.2.9", 0, Some(1)),
            ("", 254, None),
        ] {
            let chosen = choose_address(DEFAULT_RANGE, asked, |ip| ip.octets()[3] > taken);
            assert_eq!(chosen, expected.map(|last| Ipv4Addr::new(203, 0, 113, last)), "{asked}");
        }
    }
}
