//! Chooses one of a Service's endpoints, as kube-proxy would.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use coracle_api::ObjectKey;
use coracle_json::Value;
use coracle_registry::object::Object;
use coracle_registry::storage::Reader;
use coracle_store::{Filter, Record};

use super::backend::{Backend, DialError, PodPort, ServicePort};

const ENDPOINT_SLICES: &str = "endpointslices.discovery.k8s.io";
const SERVICE_LABEL: &str = "kubernetes.io/service-name";
/// How long a request waits for the EndpointSlice controller to list a pod that is ready already.
const ENDPOINT_DELAY: Duration = Duration::from_secs(1);

/// Counts the choices, so that requests take turns among the endpoints.
static TURN: AtomicUsize = AtomicUsize::new(0);

/// One endpoint of one port.
struct Endpoint {
    address: String,
    port: u16,
    /// The pod that the endpoint names, if it names one.
    pod: Option<ObjectKey>,
    is_ready: bool,
}

fn parse(record: Arc<Record>) -> Value {
    Object(record).value().unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_tcp(port: &Value) -> bool {
    ["", "TCP"].contains(&text(&port["protocol"]))
}

/// Returns a backend for one request to the Service.
pub(super) async fn resolve(reader: &Reader, service: &ServicePort) -> Result<Backend, DialError> {
    let object = reader.get("services", &ObjectKey::new(&service.namespace, &service.name));
    let object = parse(object.ok_or_else(|| DialError::ServiceNotFound(service.clone()))?);
    let spec = &object["spec"];
    if text(&spec["type"]) == "ExternalName" {
        return Ok(Backend::Host { host: text(&spec["externalName"]).to_owned(), port: service.port });
    }
    let is_wanted = |port: &&Value| port["port"].as_u64() == Some(service.port.into()) && is_tcp(port);
    let port = spec["ports"].items().iter().find(is_wanted).ok_or_else(|| DialError::PortNotFound(service.clone()))?;
    let port_name = text(&port["name"]);

    let mut endpoints = usable_endpoints(reader, service, port_name);
    // A client that has seen the pod become ready can be quicker than the controller, which is rare in Kubernetes.
    if endpoints.is_empty() && selects_ready_pod(reader, &service.namespace, &spec["selector"]) {
        let filter = Filter { namespace: Some(service.namespace.clone()), ..Filter::default() };
        let (_, mut changes) = reader.list_and_watch(ENDPOINT_SLICES, filter);
        let listed =
            async { while usable_endpoints(reader, service, port_name).is_empty() && changes.next().await.is_ok() {} };
        let _ = tokio::time::timeout(ENDPOINT_DELAY, listed).await;
        endpoints = usable_endpoints(reader, service, port_name);
    }
    let chosen = endpoints.get(TURN.fetch_add(1, Ordering::Relaxed) % endpoints.len().max(1));
    let Endpoint { address, port, pod, .. } = chosen.ok_or_else(|| DialError::NoEndpoints(service.clone()))?;
    let has_address = |record: &Arc<Record>| record.summary.field("status.podIP") == address;
    let record = match pod {
        Some(pod) => reader.get("pods", pod),
        None => reader.all("pods", None).into_iter().find(has_address),
    };
    match record {
        Some(record) => pod_backend(&record, *port),
        None if pod.is_some() => Err(DialError::NoEndpoints(service.clone())),
        None => Err(DialError::Simulated(format!(
            "the endpoint {address} of service {:?} belongs to no pod, and is not dialled",
            service.name
        ))),
    }
}

/// Returns the backend for a port of this pod.
pub(super) fn pod_backend(pod: &Record, port: u16) -> Result<Backend, DialError> {
    let node = pod.summary.field("spec.nodeName").to_owned();
    if node.is_empty() {
        return Err(DialError::Failed(format!("pod {} does not have a host assigned", pod.key.name)));
    }
    Ok(Backend::Pod(PodPort { key: pod.key.clone(), uid: pod.summary.uid.clone(), node, port }))
}

/// Returns the ready endpoints of the port with this name. If there is none, it returns those that are terminating and
/// still serve.
fn usable_endpoints(reader: &Reader, service: &ServicePort, port_name: &str) -> Vec<Endpoint> {
    let slices = reader.all(ENDPOINT_SLICES, Some(&service.namespace)).into_iter();
    let slices = slices.filter(|slice| slice.summary.labels.get(SERVICE_LABEL) == Some(&service.name));
    let mut endpoints = Vec::new();
    for slice in slices.map(parse).filter(|slice| text(&slice["addressType"]) != "FQDN") {
        let port = slice["ports"].items().iter().find(|port| text(&port["name"]) == port_name && is_tcp(port));
        let port = port.and_then(|port| u16::try_from(port["port"].as_u64()?).ok());
        let Some(port) = port.filter(|port| *port > 0) else { continue };
        for endpoint in slice["endpoints"].items() {
            let condition = |name: &str| endpoint["conditions"][name].as_bool();
            let is_ready = condition("ready") != Some(false);
            let is_draining = condition("serving") != Some(false) && condition("terminating") == Some(true);
            let target = &endpoint["targetRef"];
            let namespace = target["namespace"].as_str().unwrap_or(&service.namespace);
            let pod = (text(&target["kind"]) == "Pod").then(|| ObjectKey::new(namespace, text(&target["name"])));
            if let Some(address) = endpoint["addresses"].items().first().filter(|_| is_ready || is_draining) {
                endpoints.push(Endpoint { address: text(address).to_owned(), port, pod, is_ready });
            }
        }
    }
    if endpoints.iter().any(|endpoint| endpoint.is_ready) {
        endpoints.retain(|endpoint| endpoint.is_ready);
    }
    endpoints
}

fn selects_ready_pod(reader: &Reader, namespace: &str, selector: &Value) -> bool {
    let Some(selector) = selector.as_object().filter(|selector| !selector.is_empty()) else { return false };
    let is_selected = |pod: &Arc<Record>| {
        let label = |key: &str| pod.summary.labels.get(key).map(String::as_str);
        !pod.summary.is_deleting && selector.iter().all(|(key, value)| label(key) == value.as_str())
    };
    let is_ready = |condition: &Value| text(&condition["type"]) == "Ready" && text(&condition["status"]) == "True";
    let mut pods = reader.all("pods", Some(namespace)).into_iter().filter(is_selected).map(parse);
    pods.any(|pod| pod["status"]["conditions"].items().iter().any(is_ready))
}
