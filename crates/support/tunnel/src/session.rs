//! One session's two directions.

use std::sync::Arc;

use coracle_proto::v1::SessionEnd;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use crate::{CHUNK_BYTES, CREDITS, Content, Tunnel, failure};

/// Dropping its outlet ends it.
pub struct Session {
    pub receiver: SessionReceiver,
    pub sender: SessionSender,
}

pub struct SessionReceiver {
    tunnel: Tunnel,
    id: u64,
    inbox: mpsc::Receiver<Option<Content>>,
    /// Frames that were read, and whose credits have not gone back yet.
    owed: u32,
}

pub struct SessionSender {
    tunnel: Tunnel,
    id: u64,
    credits: Arc<Semaphore>,
    ended: CancellationToken,
}

/// What the tunnel keeps of a session for as long as it lasts.
pub(crate) struct Slot {
    inbox: mpsc::Sender<Option<Content>>,
    credits: Arc<Semaphore>,
    ended: CancellationToken,
}

impl Session {
    pub(crate) fn new(tunnel: Tunnel, id: u64) -> (Self, Slot) {
        // The last place is for the end, which costs no credit.
        let (inbox_sender, inbox) = mpsc::channel(CREDITS + 1);
        let (credits, ended) = (Arc::new(Semaphore::new(CREDITS)), CancellationToken::new());
        let slot = Slot { inbox: inbox_sender, credits: credits.clone(), ended: ended.clone() };
        let receiver = SessionReceiver { tunnel: tunnel.clone(), id, inbox, owed: 0 };
        (Self { receiver, sender: SessionSender { tunnel, id, credits, ended } }, slot)
    }
}

impl Slot {
    /// False if the other end has broken the rules.
    pub(crate) fn take(&self, content: Option<Content>) -> bool {
        match content {
            Some(Content::Credits(count)) => {
                let is_owed = count as usize <= CREDITS - self.credits.available_permits().min(CREDITS);
                self.credits.add_permits(if is_owed { count as usize } else { 0 });
                is_owed
            }
            Some(Content::Data(bytes) | Content::ErrorData(bytes)) if bytes.len() > CHUNK_BYTES => false,
            content => (self.inbox.capacity() > 1 && self.inbox.try_send(content).is_ok()) || self.inbox.is_closed(),
        }
    }

    pub(crate) fn end(self, end: SessionEnd) {
        let _ = self.inbox.try_send(Some(Content::End(end)));
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.credits.close();
        self.ended.cancel();
    }
}

impl SessionReceiver {
    /// The next frame, or how the session ended. Safe to cancel.
    pub async fn next(&mut self) -> Result<Content, SessionEnd> {
        loop {
            let content = match self.inbox.recv().await {
                None => return Err(failure("the stream between the API server and the node was lost")),
                Some(Some(Content::End(end))) => return Err(end),
                Some(content) => content,
            };
            self.owed += 1;
            if self.owed as usize >= CREDITS / 2 {
                self.tunnel.post(self.id, Content::Credits(std::mem::take(&mut self.owed)));
            }
            // A frame of a later release has no content here.
            if let Some(content) = content {
                return Ok(content);
            }
        }
    }
}

impl SessionSender {
    /// Waits for a credit. Once the session has ended, frames are dropped.
    pub async fn send(&self, content: Content) {
        if let Ok(credit) = self.credits.acquire().await {
            credit.forget();
            self.tunnel.post(self.id, content);
        }
    }

    /// Sends any amount, as [`Content::Data`] or [`Content::ErrorData`].
    pub async fn write(&self, channel: fn(Vec<u8>) -> Content, bytes: &[u8]) {
        for chunk in bytes.chunks(CHUNK_BYTES) {
            self.send(channel(chunk.to_vec())).await;
        }
    }

    /// Waits until the other end is gone, though the inlet may still have frames to read.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    pub fn end(&self, end: SessionEnd) {
        let slot = self.tunnel.0.sessions.lock().remove(&self.id);
        if slot.is_some() {
            self.tunnel.post(self.id, Content::End(end));
        }
    }
}

impl Drop for SessionSender {
    fn drop(&mut self) {
        self.end(failure("the session was abandoned"));
    }
}
