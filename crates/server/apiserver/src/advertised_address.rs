//! Finds the address to publish as the endpoint of the `kubernetes` Service.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use coracle_registry::controllers::kubernetes_service::Endpoint;

use crate::config::Config;

/// These addresses are reserved for documentation, so no real host has them.
const SIMULATED_IPV4: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
const SIMULATED_IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);

/// What the flags say about the server's address.
#[derive(Clone, Copy)]
pub(crate) struct AdvertisedAddress {
    /// `None` if no endpoint is to be published. It is the unspecified address if the host's name has to be resolved.
    given: Option<IpAddr>,
    /// The endpoint must be of the family of the `kubernetes` Service.
    is_ipv4: bool,
}

impl AdvertisedAddress {
    pub(crate) fn new(config: &Config) -> Self {
        let given = config.endpoint_address.filter(|ip| !ip.is_unspecified()).unwrap_or(config.bind_address);
        Self {
            given: (config.endpoint_reconciler_type != "none").then_some(given),
            is_ipv4: config.service_cluster_ip_range.primary().addr().is_ipv4(),
        }
    }

    /// Returns the endpoint if that needs no name lookup, which could hold up the start.
    pub(crate) fn without_lookup(self) -> Endpoint {
        self.given.filter(|ip| !ip.is_unspecified()).map_or(Endpoint::Unpublished, |ip| self.choose(&[ip]))
    }

    /// Returns the endpoint. A server that listens on every address publishes the one that the host's name has.
    pub(crate) async fn find(self) -> Endpoint {
        if !self.given.is_some_and(|ip| ip.is_unspecified()) {
            return self.without_lookup();
        }
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let resolved = tokio::net::lookup_host((host, 0)).await;
        self.choose(&Vec::from_iter(resolved.into_iter().flatten().map(|socket| socket.ip())))
    }

    /// Picks the first address that the API accepts in an endpoint, or else a simulated one.
    fn choose(self, candidates: &[IpAddr]) -> Endpoint {
        let is_usable = |ip: &IpAddr| match ip {
            IpAddr::V4(ip) => self.is_ipv4 && !ip.is_loopback() && !ip.is_link_local(),
            IpAddr::V6(ip) => !self.is_ipv4 && !ip.is_loopback() && !ip.is_unicast_link_local(),
        };
        let simulated = if self.is_ipv4 { SIMULATED_IPV4.into() } else { SIMULATED_IPV6.into() };
        candidates
            .iter()
            .map(IpAddr::to_canonical)
            .find(is_usable)
            .map_or(Endpoint::Simulated(simulated), Endpoint::Real)
    }
}
