//! A pod's `log`, `exec` and `portforward`, which its node's agent answers.

mod exec;
mod forward;
mod log;
mod spdy;
mod wire;

use std::sync::Arc;

use coracle_api::{Result, Status};
use coracle_json::Value;
use coracle_kinds::{Subresource, ValueExt};
use coracle_proto::v1::SessionRequest;
use coracle_proto::v1::session_request::Purpose;
use coracle_registry::object::Metadata;
use coracle_registry::request::Request;
use coracle_tunnel::Session;

use super::{Call, Reply};
use crate::node_streams::NodeStreams;

pub(super) async fn answer(call: &Call<'_>, request: &Request) -> Result<Reply> {
    match request.subresource {
        Some(Subresource::Exec) => exec::answer(call, request).await,
        Some(Subresource::PortForward) => forward::answer(call, request).await,
        _ => log::answer(call, request).await,
    }
}

/// The pod that a request is about.
#[derive(Clone)]
struct Destination {
    streams: Arc<NodeStreams>,
    pod: Arc<Value>,
    revision: u64,
}

impl Destination {
    async fn find(call: &Call<'_>, request: &Request) -> Result<Self> {
        let object = call.registry.get(request).await?;
        let streams = call.state.node_streams.clone();
        Ok(Self { streams, pod: Arc::new(object.value()?), revision: object.revision().0 })
    }

    /// Empty until the pod is scheduled.
    fn node(&self) -> &str {
        self.pod["spec"].text("nodeName")
    }

    /// The one that is asked for, or else the only one.
    fn container(&self, asked: &str) -> Result<String> {
        let names = |list: &str| self.pod["spec"][list].items().iter().map(|each| each.text("name"));
        let all: Vec<&str> =
            ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(names).collect();
        let pod = self.pod.name();
        match (asked, &Vec::from_iter(names("containers"))[..]) {
            ("", [only]) => Ok((*only).to_owned()),
            ("", _) => Err(Status::bad_request(format_args!(
                "a container name must be specified for pod {pod}, choose one of: [{}]",
                all.join(" ")
            ))),
            _ if all.contains(&asked) => Ok(asked.to_owned()),
            _ => Err(Status::bad_request(format_args!("container {asked} is not valid for pod {pod}"))),
        }
    }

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
