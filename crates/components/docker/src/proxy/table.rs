//! From Services and their endpoints to what a node listens on and the names that it answers. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use coracle_objects::Pod;
use serde::{Deserialize, Serialize};

use super::DOMAIN;
use super::views::{Endpoint, EndpointSlice, Port, Service};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table {
    pub(super) routes: Vec<Route>,
    pub(super) names: Names,
}

/// By lower-case name, without the final dot.
pub(super) type Names = BTreeMap<String, Vec<Record>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Protocol {
    Tcp,
    Udp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Route {
    pub(super) protocol: Protocol,
    pub(super) front: SocketAddr,
    pub(super) backs: Vec<SocketAddr>,
    /// A client keeps to one of `backs`.
    pub(super) sticky: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Record {
    Address(Ipv4Addr),
    Alias(String),
    Port(u16, String),
    Pointer(String),
}

pub(crate) struct Sources<'a> {
    pub(crate) node: &'a str,
    pub(crate) node_ip: Ipv4Addr,
    /// Where the agent passes connections on to the API server.
    pub(crate) api_server: SocketAddr,
    pub(crate) services: &'a [Arc<Service>],
    pub(crate) slices: &'a [Arc<EndpointSlice>],
    /// The node's own, for their host ports.
    pub(crate) pods: &'a [Arc<Pod>],
}

/// A ready endpoint.
struct Target<'a> {
    ip: Ipv4Addr,
    endpoint: &'a Endpoint,
    slice: &'a EndpointSlice,
}

impl Target<'_> {
    fn port(&self, of: &Port) -> Option<u16> {
        let port = self.slice.ports.iter().flatten().find(|port| port.name == of.name)?;
        port.port.try_into().ok().filter(|port| *port > 0)
    }
}

impl Table {
    pub(crate) fn of(sources: &Sources) -> Self {
        let mut ready: HashMap<(&str, &str), Vec<Target>> = HashMap::new();
        for slice in sources.slices {
            let Some(service) = slice.metadata.labels.get(SERVICE_LABEL) else { continue };
            let endpoints = slice.endpoints.iter().flatten().filter(|it| it.conditions.ready != Some(false));
            let targets = endpoints.filter_map(|endpoint| target_of(endpoint, slice));
            ready.entry((&slice.metadata.namespace, service)).or_default().extend(targets);
        }
        let mut table = Self::default();
        for service in sources.services {
            let targets = ready.get(&(&service.metadata.namespace, &service.metadata.name));
            let targets = targets.map_or(&[][..], Vec::as_slice);
            table.add_routes(sources, service, targets);
            table.add_names(service, targets);
        }
        for pod in sources.pods.iter().filter(|pod| !pod.spec.host_network && !pod.is_finished()) {
            let Ok(ip) = pod.status.pod_ip.parse() else { continue };
            for port in pod.spec.containers.iter().flat_map(|container| &container.ports) {
                let Some(host) = host_address(&port.host_ip, sources.node_ip) else { continue };
                if let (Ok(outer), Ok(inner)) = (port.host_port.try_into(), port.container_port.try_into()) {
                    table.route(&port.protocol, (host, outer), vec![SocketAddr::new(ip, inner)], false);
                }
            }
        }
        table
    }

    /// With nothing behind it nothing listens, so that a client is refused at once.
    fn route(&mut self, protocol: &str, front: (Ipv4Addr, u16), mut backs: Vec<SocketAddr>, sticky: bool) {
        let protocol = match protocol {
            "TCP" => Protocol::Tcp,
            "UDP" => Protocol::Udp,
            _ => return,
        };
        backs.sort();
        backs.dedup();
        if front.1 != 0 && !backs.is_empty() {
            self.routes.push(Route { protocol, front: front.into(), backs, sticky });
        }
    }

    fn add_routes(&mut self, sources: &Sources, service: &Service, targets: &[Target]) {
        let (Some(ip), spec) = (service.address(), &service.spec) else { return };
        let sticky = spec.session_affinity == "ClientIP";
        for port in &spec.ports {
            let backs = |policy: &str| {
                if service.is_api_server() {
                    return vec![sources.api_server];
                }
                let allowed = targets.iter().filter(|it| policy != "Local" || it.endpoint.node_name == sources.node);
                allowed.filter_map(|target| Some((target.ip, target.port(port)?).into())).collect()
            };
            self.route(&port.protocol, (ip, port.port), backs(&spec.internal_traffic_policy), sticky);
            self.route(&port.protocol, (sources.node_ip, port.node_port), backs(&spec.external_traffic_policy), sticky);
        }
    }

    fn record(&mut self, name: &str, record: Record) {
        let records = self.names.entry(name.to_owned()).or_default();
        if !records.contains(&record) {
            records.push(record);
        }
    }

    fn add_names(&mut self, service: &Service, targets: &[Target]) {
        let name = format!("{}.{}.svc.{DOMAIN}", service.metadata.name, service.metadata.namespace);
        if !service.spec.external_name.is_empty() {
            return self.record(&name, Record::Alias(service.spec.external_name.trim_end_matches('.').to_owned()));
        }
        if let Some(ip) = service.address() {
            return self.add_host(service, &name, &name, ip, |port| Some(port.port));
        }
        for target in targets {
            let host = target.endpoint.hostname.clone().unwrap_or_else(|| target.ip.to_string().replace('.', "-"));
            self.add_host(service, &name, &format!("{host}.{name}"), target.ip, |port| target.port(port));
        }
    }

    fn add_host(&mut self, service: &Service, name: &str, host: &str, ip: Ipv4Addr, at: impl Fn(&Port) -> Option<u16>) {
        let [a, b, c, d] = ip.octets();
        self.record(name, Record::Address(ip));
        self.record(host, Record::Address(ip));
        self.record(&format!("{d}.{c}.{b}.{a}.in-addr.arpa"), Record::Pointer(host.to_owned()));
        for (port, number) in service.spec.ports.iter().filter_map(|port| Some((port, at(port)?))) {
            self.record(name, Record::Port(number, host.to_owned()));
            if !port.name.is_empty() {
                let name = format!("_{}._{}.{name}", port.name, port.protocol.to_ascii_lowercase());
                self.record(&name, Record::Port(number, host.to_owned()));
            }
        }
    }
}

/// Where a host port listens. A `hostIP` that is not the node's gets no listener: the node's container could bind any
/// cluster IP, and the pod would then get a Service's traffic.
fn host_address(host_ip: &str, node: Ipv4Addr) -> Option<Ipv4Addr> {
    match host_ip {
        "" | "0.0.0.0" => Some(node),
        named => named.parse().ok().filter(|ip: &Ipv4Addr| *ip == node || ip.is_loopback()),
    }
}

fn target_of<'a>(endpoint: &'a Endpoint, slice: &'a EndpointSlice) -> Option<Target<'a>> {
    Some(Target { ip: endpoint.addresses.first()?.parse().ok()?, endpoint, slice })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::parse;

    fn table(mut spec: Value) -> Table {
        spec["ports"] = json!([{"name": "http", "protocol": "TCP", "port": 80, "nodePort": 30080}]);
        let slice = json!({
            "metadata": {"namespace": "shop", "labels": {SERVICE_LABEL: "web"}},
            "ports": [{"name": "admin", "port": 1}, {"name": "http", "port": 8080}],
            "endpoints": [
                {"addresses": ["10.1.0.2"], "nodeName": "here", "hostname": "web-0", "conditions": {"ready": true}},
                {"addresses": ["10.1.0.3"], "nodeName": "here", "conditions": {"ready": false}},
                {"addresses": ["10.1.1.2"], "nodeName": "there"},
            ],
        });
        Table::of(&Sources {
            node: "here",
            node_ip: [10, 1, 0, 1].into(),
            api_server: ([10, 1, 0, 253], 1).into(),
            services: &[parse(json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec}))],
            slices: &[parse(slice)],
            pods: &[],
        })
    }

    #[test]
    fn a_route_leads_to_the_ready_endpoints_that_its_policy_allows() {
        let table = table(json!({"clusterIP": "10.96.0.9", "externalTrafficPolicy": "Local"}));
        let routes: Vec<_> = table.routes.iter().map(|route| format!("{} {:?}", route.front, route.backs)).collect();
        assert_eq!(routes, ["10.96.0.9:80 [10.1.0.2:8080, 10.1.1.2:8080]", "10.1.0.1:30080 [10.1.0.2:8080]"]);
    }

    #[test]
    fn a_host_port_listens_only_at_its_host_ip() {
        let node = Ipv4Addr::new(10, 1, 0, 1);
        let found = ["", "0.0.0.0", "10.1.0.1", "127.0.0.1", "10.96.0.1", "::1"].map(|ip| host_address(ip, node));
        assert_eq!(found, [Some(node), Some(node), Some(node), Some(Ipv4Addr::LOCALHOST), None, None]);
    }

    #[test]
    fn a_headless_service_names_its_ready_pods() {
        let Table { routes, names } = table(json!({"clusterIP": "None"}));
        let hosts = ["web-0", "10-1-1-2"].map(|host| format!("{host}.web.shop.svc.cluster.local"));
        assert_eq!(routes, []);
        assert_eq!(names[&hosts[0]], [Record::Address([10, 1, 0, 2].into())]);
        assert_eq!(names["_http._tcp.web.shop.svc.cluster.local"], hosts.map(|host| Record::Port(8080, host)));
    }
}
