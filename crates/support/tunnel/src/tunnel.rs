//! One end of a tunnel, which opens sessions and routes incoming frames to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use coracle_proto::v1::node_frame::Content;
use coracle_proto::v1::{NodeFrame, SessionRequest};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::session::{Session, failure};
use crate::slot::MAX_CREDITS;
use crate::state::TunnelState;

/// The most sessions that one tunnel has open at a time.
pub const MAX_SESSIONS: usize = 256;
/// This is more than all sessions together can have in flight, unless the other end grants credits and does not read.
const MAX_QUEUED_FRAMES: usize = MAX_SESSIONS * MAX_CREDITS * 2;

/// One end of a stream between the API server and an agent. Clones refer to the same end.
#[derive(Clone)]
pub struct Tunnel(Arc<TunnelState>);

impl Tunnel {
    /// Creates one end, and the stream of the frames that it sends. Dropping that stream closes the tunnel.
    pub fn new() -> (Self, impl Stream<Item = NodeFrame> + Send + 'static) {
        let (outgoing, mut queue) = mpsc::channel(MAX_QUEUED_FRAMES);
        let closed = CancellationToken::new();
        let state =
            TunnelState { outgoing, sessions: Mutex::default(), last_id: AtomicU64::new(0), closed: closed.clone() };
        let tunnel = Self(Arc::new(state));
        let guard = tunnel.close_on_drop();
        let frames = futures::stream::poll_fn(move |context| {
            // Naming the guard moves it into the stream.
            let _guard = &guard;
            queue.poll_recv(context)
        });
        (tunnel, frames.take_until(closed.cancelled_owned()))
    }

    /// Opens a session. Returns `None` if [`MAX_SESSIONS`] are open already.
    pub fn open(&self, request: SessionRequest) -> Option<Session> {
        let id = self.0.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let session = self.add_session(id)?;
        self.0.send(id, Content::Open(request));
        Some(session)
    }

    /// Handles a frame from the other end, without waiting. If the frame opens a session, returns that session and its
    /// request. A frame that violates flow control closes the tunnel.
    pub fn receive(&self, frame: NodeFrame) -> Option<(SessionRequest, Session)> {
        let id = frame.session;
        match frame.content {
            Some(Content::Open(request)) => {
                let session = self.add_session(id);
                if session.is_none() {
                    self.0.send(id, Content::End(failure("the node has too many sessions")));
                }
                return Some((request, session?));
            }
            Some(Content::End(end)) => self.0.sessions.lock().remove(&id)?.end(end),
            content => {
                let is_delivered = self.0.sessions.lock().get(&id)?.deliver(content);
                if !is_delivered {
                    self.close();
                }
            }
        }
        None
    }

    /// Closes the tunnel, which makes every session fail.
    pub fn close(&self) {
        self.0.close();
    }

    /// Returns a guard that closes the tunnel when it is dropped.
    pub fn close_on_drop(&self) -> impl Send + use<> {
        CloseGuard(self.clone())
    }

    /// Returns whether the tunnel has been closed.
    pub fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    /// Waits until the tunnel is closed.
    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    /// Registers a session, unless there are too many or its ID is in use. On a closed tunnel it has already ended.
    fn add_session(&self, id: u64) -> Option<Session> {
        let mut sessions = self.0.sessions.lock();
        if sessions.len() >= MAX_SESSIONS || sessions.contains_key(&id) {
            return None;
        }
        let (session, slot) = Session::new(self.0.clone(), id);
        if !self.is_closed() {
            sessions.insert(id, slot);
        }
        Some(session)
    }
}

struct CloseGuard(Tunnel);

impl Drop for CloseGuard {
    fn drop(&mut self) {
        self.0.close();
    }
}
