//! The streams that agents hold open, and the sessions on them.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use coracle_api::{Reason, Result, Status};
use coracle_proto::v1::{NodeFrame, SessionEnd, SessionRequest};
use coracle_tunnel::{MAX_SESSIONS, Session, Tunnel};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

/// Longer than an agent waits between two tries, so that a restart of the server fails no request.
const ARRIVAL: Duration = Duration::from_secs(5);
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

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
        match timeout(ANSWER_TIMEOUT, session.receiver.next()).await.map_err(|_| away("does not answer"))? {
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

    pub(crate) async fn attend(&self, node: String, tunnel: Tunnel, mut frames: Streaming<NodeFrame>) {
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
