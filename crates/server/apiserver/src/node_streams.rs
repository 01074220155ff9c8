//! Keeps the stream that each node's agent holds open, and opens log, exec and port-forward sessions on it.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use coracle_api::{Reason, Result, Status};
use coracle_proto::v1::session_request::Purpose;
use coracle_proto::v1::{NodeFrame, NodeUsage, SessionEnd, SessionMark, SessionRequest};
use coracle_tunnel::{Content, MAX_SESSIONS, Session, Tunnel};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

/// How long a request waits for a node's agent to connect. It is longer than an agent's retry interval, so that
/// requests do not fail just after the server restarts.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an agent has to send its first frame, or to accept a session.
pub(crate) const AGENT_RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

/// The limit on a node's report of its usage. A full node needs a hundredth of it.
const MAX_USAGE_BYTES: usize = 4 << 20;

/// Asks an in-process agent to connect the stream of the named node. Returns false if no agent will connect.
type ConnectHook = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// The connected agents, by node name.
#[derive(Default)]
pub(crate) struct NodeStreams {
    by_node: Mutex<HashMap<String, Tunnel>>,
    connected: Notify,
    pub(crate) connect_hook: OnceLock<ConnectHook>,
    /// This token is cancelled when the server stops. It ends the tasks that outlive their HTTP connection, such as
    /// upgraded connections.
    pub(crate) closing: CancellationToken,
}

impl NodeStreams {
    /// Opens a session on a node's stream, and returns once the agent has accepted it.
    pub(crate) async fn open(&self, node: &str, request: SessionRequest) -> Result<Session> {
        let unavailable =
            |reason| Status::new(Reason::ServiceUnavailable, format_args!("the agent of node {node:?} {reason}"));
        let tunnel =
            self.wait_for_tunnel(node).await.ok_or_else(|| unavailable("is not connected to this API server"))?;
        let mut session = tunnel.open(request).ok_or_else(|| {
            let reason = format!("node {node:?} has {MAX_SESSIONS} logs, commands and forwarded connections open");
            Status::new(Reason::TooManyRequests, reason)
        })?;
        match timeout(AGENT_RESPONSE_TIMEOUT, session.receiver.next())
            .await
            .map_err(|_| unavailable("does not answer"))?
        {
            Ok(_) => Ok(session),
            Err(SessionEnd { error, is_refusal: true, .. }) => Err(Status::bad_request(error)),
            Err(SessionEnd { error, .. }) => Err(Status::internal(error)),
        }
    }

    /// Asks a node's agent what its running containers use now.
    pub(crate) async fn usage(&self, node: &str) -> Result<NodeUsage> {
        let request = SessionRequest { purpose: Some(Purpose::Usage(SessionMark {})), ..SessionRequest::default() };
        let mut session = self.open(node, request).await?;
        let mut report = Vec::new();
        while report.len() <= MAX_USAGE_BYTES {
            match timeout(AGENT_RESPONSE_TIMEOUT, session.receiver.next()).await.map_err(Status::internal)? {
                Ok(Content::Data(bytes)) => report.extend(bytes),
                Ok(_) => {}
                Err(end) if end.error.is_empty() => return NodeUsage::decode(&*report).map_err(Status::internal),
                Err(end) => return Err(Status::internal(end.error)),
            }
        }
        Err(Status::internal(format_args!("the usage of node {node:?} is larger than {} MiB", MAX_USAGE_BYTES >> 20)))
    }

    /// Whether the node's agent has its stream open.
    pub(crate) fn is_connected(&self, node: &str) -> bool {
        self.by_node.lock().contains_key(node)
    }

    /// Returns the node's tunnel, after waiting up to [`CONNECT_TIMEOUT`] for its agent to connect.
    async fn wait_for_tunnel(&self, node: &str) -> Option<Tunnel> {
        if self.connect_hook.get().is_some_and(|connect| !connect(node)) {
            return None;
        }
        let found = async {
            loop {
                let connected = self.connected.notified();
                if let Some(tunnel) = self.by_node.lock().get(node).filter(|tunnel| !tunnel.is_closed()) {
                    return tunnel.clone();
                }
                connected.await;
            }
        };
        timeout(CONNECT_TIMEOUT, found).await.ok()
    }

    /// Registers a node's tunnel in place of any previous one, and feeds it the agent's frames until either side closes
    /// it.
    pub(crate) async fn serve_tunnel(&self, node: String, tunnel: Tunnel, mut frames: Streaming<NodeFrame>) {
        if let Some(previous) = self.by_node.lock().insert(node.clone(), tunnel.clone()) {
            previous.close();
        }
        self.connected.notify_waiters();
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
