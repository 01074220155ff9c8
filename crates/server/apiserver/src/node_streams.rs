//! `coracle.v1.NodeStream`: the streams that agents hold open, and sessions on them.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use coracle_api::{ObjectKey, Reason, Result, Status};
use coracle_proto::v1::{self, NodeFrame, SessionEnd, SessionRequest};
use coracle_tunnel::{Content, MAX_SESSIONS, Session, Tunnel};
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Streaming};

use crate::access::{User, unauthorized};
use crate::grpc::to_grpc;
use crate::registry::{NODES, Registry, Target, Verb};

/// Longer than an agent waits between two tries, so that a restart of the server fails no request.
const ARRIVAL: Duration = Duration::from_secs(5);
const ANSWER: Duration = Duration::from_secs(30);

type Summons = Box<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Default)]
pub(crate) struct NodeStreams {
    by_node: Mutex<HashMap<String, Tunnel>>,
    arrived: Notify,
    pub(crate) summons: OnceLock<Summons>,
    /// Ends what outlives its HTTP connection.
    pub(crate) closing: CancellationToken,
}

impl NodeStreams {
    /// Returns once the agent has accepted.
    pub(crate) async fn open(&self, node: &str, request: SessionRequest) -> Result<Session> {
        let away = |why| Status::new(Reason::ServiceUnavailable, format_args!("the agent of node {node:?} {why}"));
        let tunnel = self.find(node).await.ok_or_else(|| away("is not connected to this API server"))?;
        let mut session = tunnel.open(request).ok_or_else(|| {
            let why = format!("node {node:?} has {MAX_SESSIONS} logs, commands and forwarded connections open");
            Status::new(Reason::TooManyRequests, why)
        })?;
        match timeout(ANSWER, session.receiver.next()).await.map_err(|_| away("does not answer"))? {
            Ok(_) => Ok(session),
            Err(SessionEnd { error, is_refusal: true, .. }) => Err(Status::bad_request(error)),
            Err(SessionEnd { error, .. }) => Err(Status::internal(error)),
        }
    }

    async fn find(&self, node: &str) -> Option<Tunnel> {
        if self.summons.get().is_some_and(|summon| !summon(node)) {
            return None;
        }
        let found = async {
            loop {
                let arrived = self.arrived.notified();
                if let Some(tunnel) = self.by_node.lock().get(node).filter(|tunnel| !tunnel.is_closed()) {
                    return tunnel.clone();
                }
                arrived.await;
            }
        };
        timeout(ARRIVAL, found).await.ok()
    }

    async fn attend(&self, node: String, tunnel: Tunnel, mut frames: Streaming<NodeFrame>) {
        if let Some(older) = self.by_node.lock().insert(node.clone(), tunnel.clone()) {
            older.close();
        }
        self.arrived.notify_waiters();
        let read = async {
            while let Ok(Some(frame)) = frames.message().await {
                tunnel.receive(frame);
            }
        };
        tokio::select! {
            () = read => {}
            () = tunnel.closed() => {}
            () = self.closing.cancelled() => {}
        }
        tunnel.close();
        let mut by_node = self.by_node.lock();
        if by_node.get(&node).is_some_and(Tunnel::is_closed) {
            by_node.remove(&node);
        }
    }
}

pub(crate) struct Service(pub(crate) Arc<Registry>);

impl Service {
    fn authorize(&self, user: &User, node: &str) -> Result<()> {
        match user.as_node() {
            Some(own) if own == node => Ok(()),
            Some(own) => Err(Status::forbidden(&NODES, node, format!("node {own:?} may serve only its own stream"))),
            None => {
                let target = Target::object(NODES, ObjectKey::cluster(node)).sub("stream");
                self.0.access.authorize(user, Verb::Create, &target)
            }
        }
    }
}

#[tonic::async_trait]
impl v1::node_stream_server::NodeStream for Service {
    type ServeStream = BoxStream<'static, tonic::Result<NodeFrame>>;

    async fn serve(&self, call: Request<Streaming<NodeFrame>>) -> tonic::Result<Response<Self::ServeStream>> {
        let user = call.extensions().get::<Arc<User>>().cloned().ok_or_else(|| to_grpc(unauthorized()))?;
        let mut frames = call.into_inner();
        let first = timeout(ANSWER, frames.message()).await.unwrap_or(Ok(None))?;
        let Some(Content::Node(node)) = first.and_then(|frame| frame.content) else {
            return Err(to_grpc(Status::bad_request("the first frame must name the node")));
        };
        self.authorize(&user, &node).map_err(to_grpc)?;
        let ((tunnel, outgoing), streams) = (Tunnel::new(), self.0.node_streams.clone());
        tokio::spawn(async move { streams.attend(node, tunnel, frames).await });
        Ok(Response::new(outgoing.map(Ok).boxed()))
    }
}
