//! The state that one end of a tunnel shares with its sessions.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;

use coracle_proto::v1::NodeFrame;
use coracle_proto::v1::node_frame::Content;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::slot::SessionSlot;

/// The open sessions, and the queue of the frames that they send.
pub(crate) struct TunnelState {
    pub(crate) outgoing: mpsc::Sender<NodeFrame>,
    /// The open sessions, by their ID.
    pub(crate) sessions: Mutex<HashMap<u64, SessionSlot>>,
    /// The ID of the last session that this end opened.
    pub(crate) last_id: AtomicU64,
    pub(crate) closed: CancellationToken,
}

impl TunnelState {
    /// Queues a frame without waiting. A full queue means that the other end has stopped reading, and closes the
    /// tunnel.
    pub(crate) fn send(&self, session: u64, content: Content) {
        if self.outgoing.try_send(NodeFrame { session, content: Some(content) }).is_err() {
            self.close();
        }
    }

    /// Ends the stream of outgoing frames and every session.
    pub(crate) fn close(&self) {
        self.closed.cancel();
        self.sessions.lock().clear();
    }
}
