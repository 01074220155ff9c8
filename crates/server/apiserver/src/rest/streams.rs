//! The `log`, `exec`, `attach` and `portforward` subresources of a pod, which are proxied to the agent of its node.

mod connection;
mod exec;
mod log;
mod port_forward;
mod spdy;

use std::sync::Arc;

use coracle_api::{Result, Status};
use coracle_json::Value;
use coracle_kinds::{Subresource, ValueExt};
use coracle_proto::v1::SessionRequest;
use coracle_proto::v1::session_request::Purpose;
use coracle_registry::object::Metadata;
use coracle_registry::request::Request;
use coracle_tunnel::Session;

use super::{Reply, RestRequest};
use crate::node_streams::NodeStreams;

/// Dispatches an authorized request to the handler of its subresource.
pub(super) async fn handle(call: &RestRequest<'_>, request: &Request) -> Result<Reply> {
    match request.subresource {
        Some(Subresource::Exec | Subresource::Attach) => exec::handle(call, request).await,
        Some(Subresource::PortForward) => port_forward::handle(call, request).await,
        _ => log::handle(call, request).await,
    }
}

/// The pod that a request is about.
#[derive(Clone)]
struct TargetPod {
    streams: Arc<NodeStreams>,
    pod: Arc<Value>,
    revision: u64,
}

impl TargetPod {
    async fn find(call: &RestRequest<'_>, request: &Request) -> Result<Self> {
        let object = call.registry.get(request).await?;
        let streams = call.state.node_streams.clone();
        Ok(Self { streams, pod: Arc::new(object.value()?), revision: object.revision().0 })
    }

    /// Returns the name of the pod's node, which is empty until the pod is scheduled.
    fn node(&self) -> &str {
        self.pod["spec"].text("nodeName")
    }

    /// Validates the requested container name. An empty name selects the pod's only container.
    fn container(&self, requested: &str) -> Result<String> {
        let names = |list: &str| self.pod["spec"][list].items().iter().map(|container| container.text("name"));
        let all: Vec<&str> =
            ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(names).collect();
        let pod = self.pod.name();
        match (requested, &Vec::from_iter(names("containers"))[..]) {
            ("", [only]) => Ok((*only).to_owned()),
            ("", _) => Err(Status::bad_request(format_args!(
                "a container name must be specified for pod {pod}, choose one of: [{}]",
                all.join(" ")
            ))),
            _ if all.contains(&requested) => Ok(requested.to_owned()),
            _ => Err(Status::bad_request(format_args!("container {requested} is not valid for pod {pod}"))),
        }
    }

    /// Opens a session for this pod on its node's stream.
    async fn open(&self, container: String, purpose: Purpose) -> Result<Session> {
        let key = self.pod.key();
        if self.node().is_empty() {
            return Err(Status::bad_request(format_args!("pod {} does not have a host assigned", key.name)));
        }
        let request = SessionRequest {
            namespace: key.namespace,
            pod: key.name,
            pod_uid: self.pod.uid().to_owned(),
            pod_revision: self.revision,
            container,
            purpose: Some(purpose),
        };
        self.streams.open(self.node(), request).await
    }
}
