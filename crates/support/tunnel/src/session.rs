//! One session, as a half that receives and a half that sends.

use std::sync::Arc;

use coracle_proto::v1::SessionEnd;
use coracle_proto::v1::node_frame::Content;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use crate::slot::{CHUNK_BYTES, MAX_CREDITS, SessionSlot};
use crate::state::TunnelState;

/// One request's frames in both directions. Dropping the sender ends the session.
pub struct Session {
    /// The frames from the other end.
    pub receiver: SessionReceiver,
    /// The frames to the other end.
    pub sender: SessionSender,
}

/// The half of a session that reads frames, and returns credits for them.
pub struct SessionReceiver {
    tunnel: Arc<TunnelState>,
    id: u64,
    inbox: mpsc::Receiver<Option<Content>>,
    /// How many frames have been read whose credits have not been returned yet. They are returned in batches.
    unreturned_credits: u32,
}

/// The half of a session that sends frames.
pub struct SessionSender {
    tunnel: Arc<TunnelState>,
    id: u64,
    credits: Arc<Semaphore>,
    ended: CancellationToken,
}

impl Session {
    pub(crate) fn new(tunnel: Arc<TunnelState>, id: u64) -> (Self, SessionSlot) {
        // One more place is for the end of the session, which costs no credit.
        let (inbox_sender, inbox) = mpsc::channel(MAX_CREDITS + 1);
        let credits = Arc::new(Semaphore::new(MAX_CREDITS));
        let ended = CancellationToken::new();
        let slot = SessionSlot { inbox: inbox_sender, credits: credits.clone(), ended: ended.clone() };
        let receiver = SessionReceiver { tunnel: tunnel.clone(), id, inbox, unreturned_credits: 0 };
        (Self { receiver, sender: SessionSender { tunnel, id, credits, ended } }, slot)
    }
}

impl SessionReceiver {
    /// Returns the next frame, or as the error how the session ended. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Content, SessionEnd> {
        loop {
            let content = match self.inbox.recv().await {
                None => return Err(failure("the stream between the API server and the node was lost")),
                Some(Some(Content::End(end))) => return Err(end),
                Some(content) => content,
            };
            self.unreturned_credits += 1;
            if self.unreturned_credits as usize >= MAX_CREDITS / 2 {
                self.tunnel.send(self.id, Content::Credits(std::mem::take(&mut self.unreturned_credits)));
            }
            // A kind of frame that a later release added has no content here, and is skipped.
            if let Some(content) = content {
                return Ok(content);
            }
        }
    }
}

impl SessionSender {
    /// Waits for a credit and sends a frame. Once the session has ended, the frame is dropped.
    pub async fn send(&self, content: Content) {
        if let Ok(credit) = self.credits.acquire().await {
            credit.forget();
            self.tunnel.send(self.id, content);
        }
    }

    /// Sends any number of bytes, in frames of [`Content::Data`] or [`Content::ErrorData`].
    pub async fn write(&self, channel: fn(Vec<u8>) -> Content, bytes: &[u8]) {
        for chunk in bytes.chunks(CHUNK_BYTES) {
            self.send(channel(chunk.to_vec())).await;
        }
    }

    /// Waits until the session has ended. The receiver may still have frames to read.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Ends the session with this result, unless it has ended already.
    pub fn end(&self, end: SessionEnd) {
        let slot = self.tunnel.sessions.lock().remove(&self.id);
        if slot.is_some() {
            self.tunnel.send(self.id, Content::End(end));
        }
    }
}

impl Drop for SessionSender {
    fn drop(&mut self) {
        self.end(failure("the session was abandoned"));
    }
}

/// Returns the end of a session that has failed.
pub(crate) fn failure(error: &str) -> SessionEnd {
    SessionEnd { error: error.to_owned(), ..SessionEnd::default() }
}
