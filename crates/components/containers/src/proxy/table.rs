//! Computes from Services and their EndpointSlices what a node listens on and which DNS names it answers. It does no
//! I/O.

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use coracle_objects::Pod;
use serde::{Deserialize, Serialize};

use super::views::{Endpoint, EndpointSlice, Port, Service};

/// The cluster's DNS domain.
pub const CLUSTER_DOMAIN: &str = "cluster.local";
const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// Everything that a proxy container serves. The agent sends it as one line of JSON. A proxy that runs another
/// release's program is replaced, so the two ends always agree on the format.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProxyTable {
    pub(super) routes: Vec<Route>,
    pub(super) names: Names,
}

/// DNS records by their name, in lower case and without the final dot.
pub(super) type Names = BTreeMap<String, Vec<Record>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Protocol {
    Tcp,
    Udp,
}

/// One address that the proxy listens on, and the endpoints behind it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Route {
    pub(super) protocol: Protocol,
    #[serde(rename = "front")]
    pub(super) frontend: SocketAddr,
    #[serde(rename = "backs")]
    pub(super) backends: Vec<SocketAddr>,
    /// Whether each client keeps to one backend.
    #[serde(rename = "sticky")]
    pub(super) session_affinity: bool,
}

/// A DNS record: A, CNAME, SRV or PTR.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Record {
    Address(Ipv4Addr),
    Alias(String),
    Port(u16, String),
    Pointer(String),
}

/// Everything that a table is computed from.
pub struct TableSources<'a> {
    /// The node whose proxy this is, or `None` for a proxy that all nodes share.
    pub node: Option<&'a str>,
    pub node_ip: Ipv4Addr,
    /// Where the agent accepts connections that it forwards to the API server.
    pub api_server: SocketAddr,
    pub services: &'a [Arc<Service>],
    pub endpoint_slices: &'a [Arc<EndpointSlice>],
    /// The node's own pods, for their host ports.
    pub pods: &'a [Arc<Pod>],
}

/// A ready endpoint.
struct ReadyEndpoint<'a> {
    ip: Ipv4Addr,
    endpoint: &'a Endpoint,
    slice: &'a EndpointSlice,
}

impl ReadyEndpoint<'_> {
    fn port(&self, service_port: &Port) -> Option<u16> {
        let port = self.slice.ports.iter().flatten().find(|port| port.name == service_port.name)?;
        port.port.try_into().ok().filter(|port| *port > 0)
    }
}

impl ProxyTable {
    pub fn of(sources: &TableSources) -> Self {
        let mut ready: HashMap<(&str, &str), Vec<ReadyEndpoint>> = HashMap::new();
        for slice in sources.endpoint_slices {
            let Some(service) = slice.metadata.labels.get(SERVICE_LABEL) else { continue };
            let endpoints =
                slice.endpoints.iter().flatten().filter(|endpoint| endpoint.conditions.ready != Some(false));
            let targets = endpoints.filter_map(|endpoint| ready_endpoint(endpoint, slice));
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
                if let (Ok(host_port), Ok(container_port)) = (port.host_port.try_into(), port.container_port.try_into())
                {
                    table.add_route(
                        &port.protocol,
                        (host, host_port),
                        vec![SocketAddr::new(ip, container_port)],
                        false,
                    );
                }
            }
        }
        table
    }

    /// Removes the backends that cannot be reached, and the routes that are left with none.
    pub fn retain_backends(&mut self, is_reachable: impl Fn(&SocketAddr) -> bool) {
        self.routes.iter_mut().for_each(|route| route.backends.retain(&is_reachable));
        self.routes.retain(|route| !route.backends.is_empty());
    }

    /// Adds a route if it has a backend. Otherwise nothing listens there, so that a client is refused at once.
    fn add_route(
        &mut self,
        protocol: &str,
        frontend: (Ipv4Addr, u16),
        mut backends: Vec<SocketAddr>,
        session_affinity: bool,
    ) {
        let protocol = match protocol {
            "TCP" => Protocol::Tcp,
            "UDP" => Protocol::Udp,
            _ => return,
        };
        backends.sort();
        backends.dedup();
        if frontend.1 != 0 && !backends.is_empty() {
            self.routes.push(Route { protocol, frontend: frontend.into(), backends, session_affinity });
        }
    }

    fn add_routes(&mut self, sources: &TableSources, service: &Service, targets: &[ReadyEndpoint]) {
        let Some(ip) = service.address() else { return };
        let spec = &service.spec;
        let session_affinity = spec.session_affinity == "ClientIP";
        for port in &spec.ports {
            let backends = |policy: &str| {
                if service.is_api_server() {
                    return vec![sources.api_server];
                }
                let is_local = |endpoint: &Endpoint| sources.node.is_none_or(|node| endpoint.node_name == node);
                let allowed = targets.iter().filter(|target| policy != "Local" || is_local(target.endpoint));
                allowed.filter_map(|target| Some((target.ip, target.port(port)?).into())).collect()
            };
            self.add_route(&port.protocol, (ip, port.port), backends(&spec.internal_traffic_policy), session_affinity);
            self.add_route(
                &port.protocol,
                (sources.node_ip, port.node_port),
                backends(&spec.external_traffic_policy),
                session_affinity,
            );
        }
    }

    fn add_record(&mut self, name: &str, record: Record) {
        let records = self.names.entry(name.to_owned()).or_default();
        if !records.contains(&record) {
            records.push(record);
        }
    }

    fn add_names(&mut self, service: &Service, targets: &[ReadyEndpoint]) {
        let name = format!("{}.{}.svc.{CLUSTER_DOMAIN}", service.metadata.name, service.metadata.namespace);
        if !service.spec.external_name.is_empty() {
            return self.add_record(&name, Record::Alias(service.spec.external_name.trim_end_matches('.').to_owned()));
        }
        if let Some(ip) = service.address() {
            return self.add_host(service, &name, &name, ip, |port| Some(port.port));
        }
        for target in targets {
            let host = target.endpoint.hostname.clone().unwrap_or_else(|| target.ip.to_string().replace('.', "-"));
            self.add_host(service, &name, &format!("{host}.{name}"), target.ip, |port| target.port(port));
        }
    }

    /// Adds the A, PTR and SRV records for one address of a Service.
    fn add_host(
        &mut self,
        service: &Service,
        name: &str,
        host: &str,
        ip: Ipv4Addr,
        port_number: impl Fn(&Port) -> Option<u16>,
    ) {
        let [a, b, c, d] = ip.octets();
        self.add_record(name, Record::Address(ip));
        self.add_record(host, Record::Address(ip));
        self.add_record(&format!("{d}.{c}.{b}.{a}.in-addr.arpa"), Record::Pointer(host.to_owned()));
        for (port, number) in service.spec.ports.iter().filter_map(|port| Some((port, port_number(port)?))) {
            self.add_record(name, Record::Port(number, host.to_owned()));
            if !port.name.is_empty() {
                let name = format!("_{}._{}.{name}", port.name, port.protocol.to_ascii_lowercase());
                self.add_record(&name, Record::Port(number, host.to_owned()));
            }
        }
    }
}

/// Returns the address at which a host port listens. A `hostIP` that is not the node's gets no listener: the proxy
/// container can bind any cluster IP, and the pod would then receive a Service's traffic.
fn host_address(host_ip: &str, node: Ipv4Addr) -> Option<Ipv4Addr> {
    match host_ip {
        "" | "0.0.0.0" => Some(node),
        named => named.parse().ok().filter(|ip: &Ipv4Addr| *ip == node || ip.is_loopback()),
    }
}

fn ready_endpoint<'a>(endpoint: &'a Endpoint, slice: &'a EndpointSlice) -> Option<ReadyEndpoint<'a>> {
    Some(ReadyEndpoint { ip: endpoint.addresses.first()?.parse().ok()?, endpoint, slice })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::parse;

    fn table(mut spec: Value) -> ProxyTable {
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
        ProxyTable::of(&TableSources {
            node: Some("here"),
            node_ip: [10, 1, 0, 1].into(),
            api_server: ([10, 1, 0, 253], 1).into(),
            services: &[parse(json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec}))],
            endpoint_slices: &[parse(slice)],
            pods: &[],
        })
    }

    #[test]
    fn a_route_leads_to_the_ready_endpoints_that_its_policy_allows() {
        let table = table(json!({"clusterIP": "10.96.0.9", "externalTrafficPolicy": "Local"}));
        let routes: Vec<_> =
            table.routes.iter().map(|route| format!("{} {:?}", route.frontend, route.backends)).collect();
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
        let ProxyTable { routes, names } = table(json!({"clusterIP": "None"}));
        let hosts = ["web-0", "10-1-1-2"].map(|host| format!("{host}.web.shop.svc.cluster.local"));
        assert_eq!(routes, []);
        assert_eq!(names[&hosts[0]], [Record::Address([10, 1, 0, 2].into())]);
        assert_eq!(names["_http._tcp.web.shop.svc.cluster.local"], hosts.map(|host| Record::Port(8080, host)));
    }
}
