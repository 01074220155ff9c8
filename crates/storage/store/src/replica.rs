//! What an API server on shared storage can ask about its role: which server leads, and whether its index is current.

use std::sync::{Arc, Weak};

use coracle_api::Revision;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

/// One of the servers that share a cluster. Every replica holds all objects in its own index. The leader commits the
/// writes, and the followers apply its commits.
pub trait Replica: Send + Sync {
    /// Waits until the index holds every write that any server had acknowledged when this was called.
    fn catch_up(&self) -> BoxFuture<'_, anyhow::Result<()>>;

    /// Returns a token that is cancelled when the shared storage becomes unreachable, or an error if it already is.
    fn connection(&self) -> anyhow::Result<CancellationToken>;

    /// Returns the last error since a leader was last elected. It may explain why there is no leader.
    fn last_error(&self) -> Option<anyhow::Error>;

    /// Waits until some server is the leader.
    fn leader(&self) -> BoxFuture<'_, Leader>;

    /// Waits until this server is the leader.
    fn elected(&self) -> BoxFuture<'_, Term>;

    /// Returns the current term if this server is the leader.
    fn term(&self) -> Option<Term>;

    /// Returns whether this server has left the cluster for good.
    fn is_closed(&self) -> bool;
}

/// The server that commits writes.
#[derive(Clone)]
pub enum Leader {
    /// This server leads.
    Local(Term),
    /// Another server leads.
    Remote(Peer),
}

impl Leader {
    /// Returns a token that is cancelled when this leader's term ends.
    pub fn ended(&self) -> &CancellationToken {
        let (Self::Local(Term { ended, .. }) | Self::Remote(Peer { ended, .. })) = self;
        ended
    }
}

/// Another server, during one of its terms as the leader.
#[derive(Clone)]
pub struct Peer {
    /// The server's address, as `HOST:PORT`.
    pub address: Arc<str>,
    /// A number that identifies the term. No two terms have the same.
    pub term: i64,
    /// This token is cancelled when the term ends.
    pub ended: CancellationToken,
}

/// One of this server's terms as the leader.
///
/// The server does not stand for election again while any clone of its last term exists. So a request that holds the
/// term cannot have its write committed in a later term, when what it read or reserved may be out of date.
#[derive(Clone)]
pub struct Term {
    /// The last revision that the previous leader committed.
    pub began_at: Revision,
    /// This token is cancelled when the term ends.
    pub ended: CancellationToken,
    _clones: Arc<()>,
}

impl Term {
    /// Starts a term. The strong count of the returned `Weak` is the number of the term's clones that still exist.
    pub fn begin(began_at: Revision) -> (Self, Weak<()>) {
        let clones = Arc::new(());
        let counter = Arc::downgrade(&clones);
        (Self { began_at, ended: CancellationToken::new(), _clones: clones }, counter)
    }
}
