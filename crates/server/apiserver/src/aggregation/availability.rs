//! Checks whether the Service behind an APIService answers.

use coracle_json::Value;
use coracle_kinds::ValueExt;
use coracle_registry::api_services::{ApiService, ServiceReference};
use coracle_registry::object::Object;
use coracle_registry::storage::Reader;

use super::extension_client::{ExtensionClient, service_port};
use crate::dialer::DialError;

pub(super) const ENDPOINT_SLICES: &str = "endpointslices.discovery.k8s.io";
pub(super) const SERVICE_LABEL: &str = "kubernetes.io/service-name";
/// Each attempt may reach another endpoint, and one that answers is enough.
const ATTEMPTS: usize = 3;
/// How the condition's message ends if the Service's pods are simulated.
const SIMULATED_ADVICE: &str = "; run its image with --exec, or give the Service an address with `coracle service map`";

/// Why an APIService is not available.
pub(super) struct Unavailable {
    pub(super) reason: &'static str,
    pub(super) message: String,
    /// Whether the Service has ready pods, which run no program.
    pub(super) is_simulated: bool,
}

/// Whether the last check found only simulated pods. This reads the condition, because only the leader runs checks.
pub(crate) fn has_simulated_server(api: &ApiService) -> bool {
    api.condition.text("message").ends_with(SIMULATED_ADVICE)
}

/// Checks the Service and its endpoints, and then asks the server for the group version's discovery document.
pub(super) async fn check(
    reader: &Reader,
    client: &ExtensionClient,
    api: &ApiService,
    service: &ServiceReference,
) -> Result<(), Unavailable> {
    let port = service_port(service);
    // A Service that the user has mapped to an address needs neither an object nor endpoints.
    if client.dialer.mapped_address(&port).is_none() {
        check_objects(reader, service).map_err(|(reason, problem)| {
            let message = format!("service/{} in {:?} {problem}", port.name, port.namespace);
            Unavailable { reason, message, is_simulated: false }
        })?;
    }
    // As in Kubernetes, this request accepts any certificate. A wrong caBundle fails only clients' requests.
    let unverified = ServiceReference { key: service.key.clone(), port: service.port, ca_bundle: None };
    let path = format!("/apis/{}/{}", api.group, api.version);
    let mut failure = anyhow::anyhow!("no answer");
    let mut is_simulated = true;
    for _ in 0..ATTEMPTS {
        failure = match client.get(&unverified, &path, "application/json").await {
            Ok((code, _)) if code.is_success() => return Ok(()),
            Ok((code, _)) => anyhow::anyhow!("bad status: {code}"),
            Err(error) => error,
        };
        is_simulated &= matches!(failure.downcast_ref::<DialError>(), Some(DialError::Simulated(_)));
    }
    // An endpoint that belongs to no pod is not dialled either, but it stands for a real server.
    let is_simulated = is_simulated && client.dialer.resolve_service(&port).await.is_ok();
    let mut message =
        format!("failing or missing response from https://{}:{}{path}: {failure:#}", port.host(), port.port);
    if is_simulated {
        message.push_str(SIMULATED_ADVICE);
    }
    Err(Unavailable { reason: "FailedDiscoveryCheck", message, is_simulated })
}

/// Returns the reason and the problem if the stored objects show that nothing can answer.
fn check_objects(reader: &Reader, service: &ServiceReference) -> Result<(), (&'static str, String)> {
    let object = reader.get_value("services", &service.key).ok().flatten();
    let object = object.ok_or(("ServiceNotFound", "is not present".to_owned()))?;
    if object.text("spec.type") != "ClusterIP" {
        return Ok(());
    }
    let port = object.list("spec.ports").iter().find(|port| port.int("port") == i64::from(service.port));
    let name = port.ok_or(("ServicePortError", format!("is not listening on port {}", service.port)))?.text("name");
    let mut slices = reader.all(ENDPOINT_SLICES, Some(&service.key.namespace));
    slices.retain(|slice| slice.summary.labels.get(SERVICE_LABEL) == Some(&service.key.name));
    if slices.is_empty() {
        return Err(("EndpointsNotFound", "has no EndpointSlice".to_owned()));
    }
    let serves_port = |slice: Value| {
        slice.list("endpoints").iter().any(|endpoint| endpoint["conditions"]["ready"].as_bool() != Some(false))
            && slice.list("ports").iter().any(|port| port.text("name") == name && port.has("port"))
    };
    if slices.into_iter().filter_map(|slice| Object(slice).value().ok()).any(serves_port) {
        return Ok(());
    }
    Err(("MissingEndpoints", format!("has no ready address with port name {name:?}")))
}
