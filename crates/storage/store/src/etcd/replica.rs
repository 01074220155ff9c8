//! What the rest of a server asks of its place among the others: who writes, and whether its index is current.

use std::sync::Arc;

use coracle_api::Revision;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::EtcdError;
use super::client::PATIENCE;

#[derive(Clone)]
pub struct Replica {
    pub(super) state: Arc<State>,
    pub(super) probes: mpsc::UnboundedSender<Probe>,
}

/// Asks for etcd's head as it is after the asking.
pub(super) type Probe = oneshot::Sender<Result<Revision, EtcdError>>;

pub(super) struct State {
    /// The index's revision.
    pub(super) applied: watch::Sender<Revision>,
    pub(super) writer: watch::Sender<Option<Writer>>,
    /// The token is cancelled when contact with etcd is lost.
    pub(super) contact: Mutex<Result<CancellationToken, EtcdError>>,
    /// The last thing to go wrong since there was a writer.
    pub(super) trouble: Mutex<Option<EtcdError>>,
    pub(super) closed: CancellationToken,
}

#[derive(Clone)]
pub enum Writer {
    Here(Term),
    There(Peer),
}

/// Another server's time as the writer.
#[derive(Clone)]
pub struct Peer {
    /// `HOST:PORT`.
    pub address: Arc<str>,
    /// No two terms have the same.
    pub term: i64,
    pub ended: CancellationToken,
}

/// This server's time as the writer. It starts no other while a clone of this one is held, so whatever a holder has
/// read or reserved can be committed in this term alone.
#[derive(Clone)]
pub struct Term {
    /// The revision that the writer before left.
    pub began_at: Revision,
    pub ended: CancellationToken,
    pub(super) _held: Arc<()>,
}

impl Writer {
    pub fn ended(&self) -> &CancellationToken {
        let (Self::Here(Term { ended, .. }) | Self::There(Peer { ended, .. })) = self;
        ended
    }
}

impl State {
    pub(super) fn new(revision: Revision) -> Self {
        Self {
            applied: watch::Sender::new(revision),
            writer: watch::Sender::new(None),
            contact: Mutex::new(Ok(CancellationToken::new())),
            trouble: Mutex::default(),
            closed: CancellationToken::new(),
        }
    }

    pub(super) fn set_writer(&self, writer: Option<Writer>) {
        if writer.is_some() {
            self.trouble.lock().take();
        }
        if let Some(before) = self.writer.send_replace(writer) {
            before.ended().cancel();
        }
    }

    /// Logs it, unless it was the last to be logged.
    pub(super) fn note(&self, error: &EtcdError) {
        if self.trouble.lock().replace(error.clone()).as_ref() != Some(error) {
            tracing::warn!("{error}");
        }
    }
}

impl Replica {
    /// Returns once the index holds every write that any server had acknowledged when this was called. It asks etcd
    /// even on the writer, which may have been suspended and deposed without knowing it.
    pub async fn catch_up(&self) -> Result<(), EtcdError> {
        self.contact()?;
        let (probe, head) = oneshot::channel();
        self.probes.send(probe).map_err(|_| EtcdError::Behind)?;
        let head = head.await.map_err(|_| EtcdError::Behind)??;
        let mut applied = self.state.applied.subscribe();
        let reached = timeout(PATIENCE, applied.wait_for(|applied| *applied >= head)).await.is_ok();
        if reached { Ok(()) } else { Err(EtcdError::Behind) }
    }

    /// A token that is cancelled when contact with etcd is lost, or why it has been.
    pub fn contact(&self) -> Result<CancellationToken, EtcdError> {
        self.state.contact.lock().clone()
    }

    /// Why there may be no writer.
    pub fn trouble(&self) -> Option<EtcdError> {
        self.state.trouble.lock().clone()
    }

    /// Waits until some server writes.
    pub async fn writer(&self) -> Writer {
        self.await_writer(|writer| Some(writer.clone())).await
    }

    /// Waits until this server writes.
    pub async fn elected(&self) -> Term {
        self.await_writer(Self::own).await
    }

    /// Present while this server writes.
    pub fn term(&self) -> Option<Term> {
        self.current(Self::own)
    }

    pub fn is_closed(&self) -> bool {
        self.state.closed.is_cancelled()
    }

    fn own(writer: &Writer) -> Option<Term> {
        if let Writer::Here(term) = writer { Some(term.clone()) } else { None }
    }

    fn current<T>(&self, pick: fn(&Writer) -> Option<T>) -> Option<T> {
        self.state.writer.borrow().as_ref().filter(|writer| !writer.ended().is_cancelled()).and_then(pick)
    }

    async fn await_writer<T>(&self, pick: fn(&Writer) -> Option<T>) -> T {
        let mut changes = self.state.writer.subscribe();
        loop {
            if let Some(picked) = self.current(pick) {
                return picked;
            }
            // The sender is ours, so this cannot fail.
            let _ = changes.changed().await;
        }
    }
}
