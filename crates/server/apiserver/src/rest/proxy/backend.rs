//! Finds the port that a proxy request is for. It is always a port of a pod, or the address of a mapped Service.

use coracle_api::{ObjectKey, Reason, ResourceId, Result, Status};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use coracle_registry::object::{Metadata, Object};
use coracle_registry::resources::{NODES, PODS, SERVICES};

use crate::dialer::{Backend, DialError, ServicePort};
use crate::state::ServerState;

const KUBELET_PORT: u16 = 10250;

/// The name in a proxy URL, which is `NAME`, `NAME:PORT` or `SCHEME:NAME:PORT`. The port may be empty.
pub(super) struct Address<'a> {
    pub(super) is_https: bool,
    pub(super) name: &'a str,
    port: &'a str,
}

impl<'a> Address<'a> {
    pub(super) fn parse(id: &'a str) -> Option<Self> {
        let (scheme, name, port) = match id.split(':').collect::<Vec<_>>()[..] {
            [name] => ("", name, ""),
            [name, port] => ("", name, port),
            [scheme @ ("" | "http" | "https"), name, port] => (scheme, name, port),
            _ => return None,
        };
        (!name.is_empty()).then_some(Self { is_https: scheme == "https", name, port })
    }

    /// Returns the port as a number, or `None` if there is none.
    fn port_number(&self) -> Result<Option<u16>> {
        let invalid = || Status::bad_request(format_args!("the port {:?} is not a number from 1 to 65535", self.port));
        let parse = |text: &str| text.parse().ok().filter(|port| *port > 0).ok_or_else(invalid);
        Some(self.port).filter(|port| !port.is_empty()).map(parse).transpose()
    }
}

fn unavailable(why: impl std::fmt::Display) -> Status {
    Status::new(Reason::ServiceUnavailable, why)
}

fn read(state: &ServerState, resource: &ResourceId, key: &ObjectKey) -> Result<Value> {
    state.registry.reader().get_value(&resource.plural, key)?.ok_or_else(|| Status::not_found(resource, &key.name))
}

fn number(port: &Value) -> Option<u16> {
    port.as_u64()?.try_into().ok()
}

fn container_ports(pod: &Value) -> impl Iterator<Item = &Value> {
    pod.list("spec.containers").iter().flat_map(|container| container.list("ports"))
}

/// Without a port in the URL, the pod's first declared port is used, or else the scheme's own.
pub(super) fn of_pod(state: &ServerState, key: &ObjectKey, address: &Address) -> Result<Backend> {
    let pod = read(state, &PODS, key)?;
    if pod.text("status.podIP").is_empty() {
        return Err(Status::bad_request("address not allowed: the pod has no IP address"));
    }
    let declared = container_ports(&pod).find_map(|port| number(&port["containerPort"]));
    let port = address.port_number()?.or(declared).unwrap_or(if address.is_https { 443 } else { 80 });
    state.dialer.resolve_pod(key, port).map_err(unavailable)
}

/// The port in the URL is the name or the number of a Service's port. Without one, only an unnamed port matches.
pub(super) fn of_service(state: &ServerState, key: &ObjectKey, address: &Address) -> Result<Backend> {
    let service = read(state, &SERVICES, key);
    let ports = service.as_ref().map(|service| service.list("spec.ports")).unwrap_or_default();
    let given = address.port.parse::<u16>().ok();
    let port =
        ports.iter().find(|port| given.map_or(port.text("name") == address.port, |_| number(&port["port"]) == given));
    let service_port = |port| ServicePort { namespace: key.namespace.clone(), name: key.name.clone(), port };
    let own_number = given.or_else(|| number(&port?["port"]));
    if let Some(mapped) = own_number.and_then(|port| state.dialer.mapped_address(&service_port(port))) {
        return Ok(Backend::Host { host: mapped.ip().to_string(), port: mapped.port() });
    }
    let port_name = match (given, port) {
        (None, _) => address.port,
        (Some(_), Some(port)) => port.text("name"),
        (Some(given), None) => {
            service.as_ref().map_err(Status::clone)?;
            return Err(unavailable(DialError::PortNotFound(service_port(given))));
        }
    };
    // Like Kubernetes, this reads the Endpoints and not the EndpointSlices, and takes only an address that is a pod's.
    let reader = state.registry.reader();
    let endpoints = reader.get_value("endpoints", key)?.ok_or_else(|| Status::not_found(&SERVICES, &key.name))?;
    let mut backends = Vec::new();
    for subset in endpoints.list("subsets") {
        let port = subset.list("ports").iter().find(|port| port.text("name") == port_name);
        let Some(port) = port.and_then(|port| number(&port["port"])) else { continue };
        for endpoint in subset.list("addresses") {
            let pod = ObjectKey::new(endpoint.text("targetRef.namespace"), endpoint.text("targetRef.name"));
            if reader.get("pods", &pod).is_some_and(|it| it.summary.field("status.podIP") == endpoint.text("ip")) {
                backends.extend(state.dialer.resolve_pod(&pod, port).ok());
            }
        }
    }
    fastrand::choice(backends).ok_or_else(|| unavailable(DialError::NoEndpoints(service_port(0))))
}

/// Returns the pod that has the URL's port as a host port on this node, or `None` for the kubelet's port.
pub(super) fn of_node(state: &ServerState, key: &ObjectKey, address: &Address) -> Result<Option<Backend>> {
    let node = read(state, &NODES, key)?;
    if node.list("status.addresses").is_empty() {
        return Err(Status::new(Reason::Unknown, "no preferred addresses found: the node has no address"));
    }
    let Some(wanted) = address.port_number()?.filter(|port| *port != KUBELET_PORT) else { return Ok(None) };
    let mut pods = state.registry.reader().pods_on(&key.name, None);
    pods.retain(|pod| pod.summary.field("status.phase") == "Running");
    for pod in pods {
        let pod = Object(pod).value()?;
        let published = container_ports(&pod).find(|port| number(&port["hostPort"]) == Some(wanted));
        if let Some(port) = published.and_then(|port| number(&port["containerPort"])) {
            return state.dialer.resolve_pod(&pod.key(), port).map(Some).map_err(unavailable);
        }
    }
    Err(unavailable(format_args!(
        "error trying to reach service: no pod on node {:?} has the host port {wanted}",
        key.name
    )))
}
