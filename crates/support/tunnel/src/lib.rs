//! Many sessions over an agent's one stream, the same at both ends. Internal: see `docs/stability.md`.
//!
//! HTTP/2's own flow control will not do: a stream that is not read uses up the window of its whole connection, which
//! also carries the node's heartbeats. So frames are always read at once, and credits keep the queues short.
#![doc(hidden)]

mod session;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use coracle_proto::v1::node_frame::Content;
use coracle_proto::v1::{NodeFrame, SessionEnd, SessionRequest};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::session::Slot;
pub use self::session::{Session, SessionReceiver, SessionSender};

pub const MAX_SESSIONS: usize = 256;
pub const CHUNK_BYTES: usize = 32 << 10;
const CREDITS: usize = 8;
/// More than all sessions can have under way, unless the other end grants credits and does not read.
const QUEUED_FRAMES: usize = MAX_SESSIONS * CREDITS * 2;

/// One end of a stream.
#[derive(Clone)]
pub struct Tunnel(Arc<Shared>);

struct Shared {
    outgoing: mpsc::Sender<NodeFrame>,
    sessions: Mutex<HashMap<u64, Slot>>,
    opened: AtomicU64,
    closed: CancellationToken,
}

/// The end of a session that broke off.
pub fn failure(error: impl ToString) -> SessionEnd {
    SessionEnd { error: error.to_string(), ..SessionEnd::default() }
}

impl Tunnel {
    /// Also gives the frames to send. Dropping those closes the tunnel.
    pub fn new() -> (Self, impl Stream<Item = NodeFrame> + Send + 'static) {
        let ((outgoing, mut queue), closed) = (mpsc::channel(QUEUED_FRAMES), CancellationToken::new());
        let shared = Shared { outgoing, sessions: Mutex::default(), opened: AtomicU64::new(0), closed: closed.clone() };
        let tunnel = Self(Arc::new(shared));
        let closing = tunnel.close_on_drop();
        let frames = futures::stream::poll_fn(move |context| {
            let _held = &closing;
            queue.poll_recv(context)
        });
        (tunnel, frames.take_until(closed.cancelled_owned()))
    }

    /// Begins a session, unless there are [`MAX_SESSIONS`] already.
    pub fn open(&self, request: SessionRequest) -> Option<Session> {
        let id = self.0.opened.fetch_add(1, Ordering::Relaxed) + 1;
        let session = self.admit(id)?;
        self.post(id, Content::Open(request));
        Some(session)
    }

    /// Takes a frame from the other end, without waiting. Gives the session that it begins, if it does.
    pub fn receive(&self, frame: NodeFrame) -> Option<(SessionRequest, Session)> {
        let id = frame.session;
        match frame.content {
            Some(Content::Open(request)) => {
                let session = self.admit(id);
                if session.is_none() {
                    self.post(id, Content::End(failure("the node has too many sessions")));
                }
                return Some((request, session?));
            }
            Some(Content::End(end)) => self.0.sessions.lock().remove(&id)?.end(end),
            content => {
                let is_taken = self.0.sessions.lock().get(&id)?.take(content);
                if !is_taken {
                    self.close();
                }
            }
        }
        None
    }

    /// Breaks off every session.
    pub fn close(&self) {
        self.0.closed.cancel();
        self.0.sessions.lock().clear();
    }

    /// Closes the tunnel when it is dropped.
    pub fn close_on_drop(&self) -> impl Send + use<> {
        Closing(self.clone())
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    fn admit(&self, id: u64) -> Option<Session> {
        let mut sessions = self.0.sessions.lock();
        if sessions.len() >= MAX_SESSIONS || sessions.contains_key(&id) {
            return None;
        }
        let (session, slot) = Session::new(self.clone(), id);
        if !self.is_closed() {
            sessions.insert(id, slot);
        }
        Some(session)
    }

    fn post(&self, session: u64, content: Content) {
        if self.0.outgoing.try_send(NodeFrame { session, content: Some(content) }).is_err() {
            self.close();
        }
    }
}

struct Closing(Tunnel);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
    }
}
