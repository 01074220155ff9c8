//! The one Docker network that all of a cluster's pods are on, and the fixed addresses in it.

use std::net::Ipv4Addr;

use anyhow::{Context, bail, ensure};
use bollard::models::{
    ContainerInspectResponse, EndpointIpamConfig, EndpointSettings, Ipam, IpamConfig, NetworkConnectRequest,
    NetworkCreateRequest, NetworkDisconnectRequest, NetworkingConfig,
};
use ipnet::Ipv4Net;

use crate::engine::{Engine, error_message, has_status_code, ignore_not_found};

/// The prefix length of the largest network. The host routes the whole network to Docker, so it is kept smaller than a
/// usual `--cluster-cidr`.
const MIN_PREFIX_LENGTH: u8 = 16;
/// How often a failed creation of the network checks whether another agent has created it.
const MAX_CREATION_CHECKS: usize = 8;
const MTU_OPTION: &str = "com.docker.network.driver.mtu";

/// The addresses of one node on the cluster's network.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct NetworkPlan {
    /// The range of the Docker network, which all nodes share.
    pub(crate) network: Ipv4Net,
    /// The node's `podCIDR`.
    pub(crate) subnet: Ipv4Net,
    /// The address of the engine's host, which is the last of the network.
    gateway: Ipv4Addr,
    /// The address of the node's proxy container, which is the first of its subnet.
    pub(crate) node: Ipv4Addr,
    /// The address of the agent, if it runs in a container itself.
    agent: Ipv4Addr,
}

impl NetworkPlan {
    pub(crate) fn new(cluster: Ipv4Net, subnet: Ipv4Net) -> anyhow::Result<Self> {
        ensure!(cluster.contains(&subnet), "the node's subnet {subnet} is outside --cluster-cidr {cluster}");
        ensure!(
            (MIN_PREFIX_LENGTH..=29).contains(&subnet.prefix_len()),
            "the node's subnet {subnet} must be from /16 to /29"
        );
        let network = Ipv4Net::new(subnet.network(), cluster.prefix_len().max(MIN_PREFIX_LENGTH))?.trunc();
        let node = Ipv4Addr::from_bits(subnet.network().to_bits() + 1);
        Ok(Self { network, subnet, gateway: gateway(network), node, agent: before_broadcast(subnet, 2) })
    }

    /// Returns the addresses that could otherwise be given to a pod.
    pub(crate) fn reserved(&self) -> [Ipv4Addr; 2] {
        [self.gateway, self.agent]
    }

    /// Creates the cluster's network unless it exists. It refuses a range that would take over one of the host's
    /// routes.
    pub(crate) async fn create_network(&self, engine: &Engine) -> anyhow::Result<()> {
        let name = engine.prefix();
        let range = self.network.to_string();
        let exists = async || {
            let Some(network) = ignore_not_found(engine.api.inspect_network(&name, None).await)? else {
                return Ok(false);
            };
            let existing_range = network.ipam.and_then(|ipam| ipam.config?.pop()?.subnet).unwrap_or_default();
            ensure!(
                existing_range == range,
                "the node's subnet {} is outside the pods' network {existing_range}",
                self.subnet
            );
            Ok(true)
        };
        if exists().await? {
            return Ok(());
        }
        let advice = || {
            format!(
                "cannot make a Docker network for the pods at {range}. Choose another --cluster-cidr, or remove the \
                 cluster that has this one: `docker network ls` lists each as coracle-ID"
            )
        };
        if let Some(route) = overlapping_route(self.network).filter(|route| *route != self.network) {
            bail!("{}: this machine has a route to {route}", advice());
        }
        let request = network_request(engine, self.network).await?;
        let Err(error) = engine.api.create_network(request).await else { return Ok(()) };
        // Another of the cluster's agents may be making it now.
        let mut backoff = coracle_client::Backoff::default();
        for _ in 0..MAX_CREATION_CHECKS {
            backoff.wait().await;
            if exists().await? {
                return Ok(());
            }
        }
        Err(error_message(error)).with_context(advice)
    }

    /// Connects the agent's own container, if it has one, to the network. Returns the address at which pods reach the
    /// agent.
    pub(crate) async fn join(
        &self,
        engine: &Engine,
        own_container: Option<&ContainerInspectResponse>,
    ) -> anyhow::Result<Ipv4Addr> {
        let networks = own_container.and_then(|own_container| {
            Some((own_container.id.clone()?, own_container.network_settings.as_ref()?.networks.as_ref()?))
        });
        let Some((container, networks)) = networks.filter(|(_, networks)| !networks.contains_key("host")) else {
            return Ok(self.gateway);
        };
        let name = engine.prefix();
        if let Some(endpoint) = networks.get(&name) {
            if endpoint.ip_address == Some(self.agent.to_string()) {
                return Ok(self.agent);
            }
            let request = NetworkDisconnectRequest { container: container.clone(), force: Some(true) };
            engine.api.disconnect_network(&name, request).await.map_err(error_message)?;
        }
        let request = NetworkConnectRequest { container, endpoint_config: Some(endpoint(self.agent.to_string())) };
        engine
            .api
            .connect_network(&name, request)
            .await
            .map_err(error_message)
            .context("cannot join the pods' network")?;
        Ok(self.agent)
    }
}

/// Creates the cluster's network in the first /16 of `range` that is free, so that clusters with the same flags can run
/// side by side. Returns that /16. If `range` is no larger, or no part of it is free, it returns `range`.
pub(crate) async fn reserve_network(authority: &str, range: Ipv4Net) -> anyhow::Result<Ipv4Net> {
    let engine = Engine::connect(authority).await?;
    let candidates = range.subnets(MIN_PREFIX_LENGTH).into_iter().flatten().filter(|network| *network != range);
    for network in candidates.filter(|network| overlapping_route(*network).is_none()) {
        match engine.api.create_network(network_request(&engine, network).await?).await {
            // Docker forbids a network that overlaps another.
            Err(error) if has_status_code(&error, 403) => {}
            result => {
                return result.map(|_| network).map_err(error_message).context("cannot make a network for the pods");
            }
        }
    }
    Ok(range)
}

fn before_broadcast(range: Ipv4Net, by: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(range.broadcast().to_bits() - by)
}

fn gateway(network: Ipv4Net) -> Ipv4Addr {
    before_broadcast(network, 1)
}

/// Describes the cluster's network. It gets the MTU of Docker's default bridge, which an administrator may have
/// lowered.
async fn network_request(engine: &Engine, network: Ipv4Net) -> anyhow::Result<NetworkCreateRequest> {
    let default = ignore_not_found(engine.api.inspect_network("bridge", None).await)?;
    let gateway = Some(gateway(network).to_string());
    let addresses = IpamConfig { subnet: Some(network.to_string()), gateway, ..Default::default() };
    Ok(NetworkCreateRequest {
        name: engine.prefix(),
        ipam: Some(Ipam { config: Some(vec![addresses]), ..Default::default() }),
        options: default.and_then(|bridge| bridge.options?.remove_entry(MTU_OPTION)).map(|mtu| [mtu].into()),
        labels: Some(engine.labels(&[])),
        ..Default::default()
    })
}

/// Returns a route of this host that overlaps `network`.
fn overlapping_route(network: Ipv4Net) -> Option<Ipv4Net> {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    parse_routes(&routes).find(|route| route.contains(&network) || network.contains(route))
}

fn endpoint(ip: String) -> EndpointSettings {
    let ipam_config = Some(EndpointIpamConfig { ipv4_address: Some(ip), ..Default::default() });
    EndpointSettings { ipam_config, ..Default::default() }
}

/// Returns the settings that put a container on the cluster's network at this address.
pub(crate) fn networking_config(engine: &Engine, ip: String) -> NetworkingConfig {
    NetworkingConfig { endpoints_config: Some([(engine.prefix(), endpoint(ip))].into()) }
}

/// Parses the ranges in `/proc/net/route`. It leaves out default routes, and the two halves with which a VPN replaces
/// one.
fn parse_routes(table: &str) -> impl Iterator<Item = Ipv4Net> {
    let ranges = table.lines().filter_map(|line| {
        let address = |at| u32::from_str_radix(line.split_whitespace().nth(at)?, 16).ok().map(u32::to_ne_bytes);
        Ipv4Net::with_netmask(address(1)?.into(), address(7)?.into()).ok()
    });
    ranges.filter(|range| range.prefix_len() > 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_network_is_the_clusters_range_or_the_sixteen_bits_around_the_node() {
        for (cluster, subnet, expected) in [
            ("10.128.0.0/9", "10.128.2.0/24", Some("10.128.0.0/16 10.128.255.254 10.128.2.1 10.128.2.253")),
            ("10.9.4.0/22", "10.9.7.0/24", Some("10.9.4.0/22 10.9.7.254 10.9.7.1 10.9.7.253")),
            ("10.9.4.0/22", "10.9.8.0/24", None),
            ("10.9.4.0/22", "10.9.4.0/30", None),
        ] {
            let plan = NetworkPlan::new(cluster.parse().unwrap(), subnet.parse().unwrap()).ok();
            let plan = plan.map(|plan| format!("{} {} {} {}", plan.network, plan.gateway, plan.node, plan.agent));
            assert_eq!(plan.as_deref(), expected, "{subnet}");
        }
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn the_default_route_overlaps_no_network() {
        let table = "Iface\tDestination\neth0\t00000000\t010200C0\t3\t0\t0\t0\t00000000\n\
                     eth0\t000200C0\t00000000\t1\t0\t0\t0\t00FFFFFF\n";
        assert_eq!(Vec::from_iter(parse_routes(table)), ["192.0.2.0/24".parse().unwrap()]);
    }
}
