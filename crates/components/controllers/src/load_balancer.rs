//! Gives each LoadBalancer Service a simulated address. The Services' own statuses are the only record.

use std::net::Ipv4Addr;

use coracle_api::ObjectKey;
use coracle_client::Requeue;
use coracle_objects::service::ServiceType;
use coracle_objects::{Resource, Service, View};
use ipnet::Ipv4Net;
use serde_json::json;

use crate::Setup;
use crate::objects::Objects;

/// Set aside for documentation, so that no real host has one of its addresses.
pub(crate) const DEFAULT_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(203, 0, 113, 0), 24);
const WAITING: &str = "waiting";

/// The API server clears the status when the type changes, which frees the address.
fn is_waiting(service: &Service) -> bool {
    service.spec.r#type == ServiceType::LoadBalancer
        && service.spec.load_balancer_class.is_none()
        && service.status.load_balancer.ingress.is_empty()
        && !service.metadata.is_deleting()
}

fn held(service: &Service) -> Vec<String> {
    service.status.load_balancer.ingress.iter().map(|ingress| ingress.ip.clone()).collect()
}

/// The address that the Service asks for if that is free and in the range, or else the lowest that is.
fn choose(range: Ipv4Net, asked: &str, is_free: impl Fn(&Ipv4Addr) -> bool) -> Option<Ipv4Addr> {
    asked.parse().ok().filter(|asked| range.contains(asked)).into_iter().chain(range.hosts()).find(is_free)
}

pub(crate) async fn run(setup: &Setup) {
    let (context, range) = (&setup.context, setup.config.load_balancer_range);
    let (services, events) = (&Objects::<Service>::new(context), &context.recorder("service-controller", ""));
    let by_address = &services
        .index("ingress", |service| if is_waiting(service) { vec![WAITING.to_owned()] } else { held(service) });
    let queue = context.queue("service-lb-controller");
    let (woken, index) = (queue.clone(), by_address.clone());
    let _changes = services.on_change(move |before, after| {
        after.into_iter().filter(|service| is_waiting(service)).for_each(|service| woken.add(service.key()));
        if before.is_some_and(|old| !held(old).is_empty() && after.is_none_or(|new| new.status != old.status)) {
            index.get(WAITING).iter().for_each(|service| woken.add(service.key()));
        }
    });
    let reconcile = |key: ObjectKey| async move {
        services.settle().await?;
        let Some(service) = services.get(&key).filter(|service| is_waiting(service)) else {
            return Ok(Requeue::OnChange);
        };
        match choose(range, &service.spec.load_balancer_ip, |ip| by_address.get(&ip.to_string()).is_empty()) {
            Some(ip) => {
                let status = json!({"loadBalancer": {"ingress": [{"ip": ip, "ipMode": "VIP"}]}});
                services.amend_status(&service, json!({"status": status})).await?;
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
    // One at a time, so that each choice sees the one before.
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
            let chosen = choose(DEFAULT_RANGE, asked, |ip| ip.octets()[3] > taken);
            assert_eq!(chosen, expected.map(|last| Ipv4Addr::new(203, 0, 113, last)), "{asked}");
        }
    }
}
