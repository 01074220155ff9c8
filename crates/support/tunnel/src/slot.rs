//! The tunnel's side of one session: where it delivers the session's frames, and where it enforces flow control.

use std::sync::Arc;

use coracle_proto::v1::SessionEnd;
use coracle_proto::v1::node_frame::Content;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

/// The most bytes that one frame of data may carry.
pub const CHUNK_BYTES: usize = 32 << 10;
/// How many frames one end of a session may have sent that the other end has not acknowledged with credits.
pub(crate) const MAX_CREDITS: usize = 8;

/// What the tunnel keeps for a session while it lasts. Dropping it tells the session's sender that it has ended.
pub(crate) struct SessionSlot {
    /// The frames for the session's receiver. `None` is a frame that this release does not know.
    pub(crate) inbox: mpsc::Sender<Option<Content>>,
    /// How many more frames this end may send.
    pub(crate) credits: Arc<Semaphore>,
    pub(crate) ended: CancellationToken,
}

impl SessionSlot {
    /// Delivers a frame without waiting. Returns false if the other end has violated the protocol: it returned credits
    /// that were never spent, sent a frame that is too large, or sent one without a credit.
    pub(crate) fn deliver(&self, content: Option<Content>) -> bool {
        match content {
            Some(Content::Credits(count)) => {
                let were_spent = count as usize <= MAX_CREDITS - self.credits.available_permits().min(MAX_CREDITS);
                self.credits.add_permits(if were_spent { count as usize } else { 0 });
                were_spent
            }
            Some(Content::Data(bytes) | Content::ErrorData(bytes)) if bytes.len() > CHUNK_BYTES => false,
            // The last place in the inbox is kept for the end of the session.
            content => (self.inbox.capacity() > 1 && self.inbox.try_send(content).is_ok()) || self.inbox.is_closed(),
        }
    }

    /// Delivers the end of the session, after the frames that have not been read yet.
    pub(crate) fn end(self, end: SessionEnd) {
        let _ = self.inbox.try_send(Some(Content::End(end)));
    }
}

impl Drop for SessionSlot {
    fn drop(&mut self) {
        self.credits.close();
        self.ended.cancel();
    }
}
