//! The `coracle.v1.NodeStream` service, through which an agent opens the stream that carries its logs, exec sessions
//! and forwarded ports.

use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Status};
use coracle_proto::v1::{self, NodeFrame};
use coracle_registry::attributes::{Target, User, Verb};
use coracle_registry::resources::NODES;
use coracle_tunnel::{Content, Tunnel};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::time::timeout;
use tonic::{Request, Response, Streaming};

use crate::context::CallContext;
use crate::error::to_grpc;
use crate::node_streams::AGENT_RESPONSE_TIMEOUT;
use crate::state::ServerState;
use crate::task;

/// Authorizes an agent's stream and registers it under its node's name.
pub(super) struct NodeStreamService(pub(super) Arc<ServerState>);

impl NodeStreamService {
    /// A node may serve only its own stream. Any other user needs permission to create `nodes/stream`.
    fn authorize(&self, user: &User, node: &str) -> Result<()> {
        match user.as_node() {
            Some(own_node) if own_node == node => Ok(()),
            Some(own_node) => {
                Err(Status::forbidden(&NODES, node, format!("node {own_node:?} may serve only its own stream")))
            }
            None => {
                let target = Target::object(NODES, ObjectKey::cluster(node)).with_subresource("stream");
                self.0.registry.authorizer().authorize(user, Verb::Create, &target)
            }
        }
    }
}

#[tonic::async_trait]
impl v1::node_stream_server::NodeStream for NodeStreamService {
    type ServeStream = BoxStream<'static, tonic::Result<NodeFrame>>;

    async fn serve(&self, call: Request<Streaming<NodeFrame>>) -> tonic::Result<Response<Self::ServeStream>> {
        let context = CallContext::from_grpc(&call)?;
        let mut frames = call.into_inner();
        let first = timeout(AGENT_RESPONSE_TIMEOUT, frames.message()).await.unwrap_or(Ok(None))?;
        let Some(Content::Node(node)) = first.and_then(|frame| frame.content) else {
            return Err(to_grpc(Status::bad_request("the first frame must name the node")));
        };
        self.authorize(context.user(), &node).map_err(to_grpc)?;
        let (tunnel, outgoing) = Tunnel::new();
        let streams = self.0.node_streams.clone();
        task::spawn(async move { streams.serve_tunnel(node, tunnel, frames).await });
        Ok(Response::new(outgoing.map(Ok).boxed()))
    }
}
