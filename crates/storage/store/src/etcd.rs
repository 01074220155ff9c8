//! A store that several servers share in etcd. `docs/high-availability.md` has the protocol and the layout.
//!
//! Each server mirrors everything in its own index. One holds a lease and writes, and the others follow etcd's log.

mod client;
mod connection;
mod follow;
mod import;
mod layout;
mod lead;
mod member;
mod mirror;
mod plan;
mod probe;
mod replica;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use self::client::Client;
pub use self::connection::EtcdTls;
use self::layout::{FORMAT, Layout};
pub(crate) use self::member::Member;
pub use self::replica::{Peer, Replica, Term, Writer};
use self::wire::{Compare, Operation, Txn};
use crate::Summary;
use crate::backend::Snapshot;

/// How long a program that is starting waits for etcd.
const START_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EtcdError {
    #[error("cannot use etcd at {0}: {1}")]
    Misconfigured(String, String),
    #[error("no answer from etcd at {0}: {1}")]
    Unreachable(String, String),
    #[error("etcd refused: {0}")]
    Refused(String),
    #[error("etcd has compacted the changes that this server had yet to read")]
    Compacted,
    #[error("the cluster in etcd has format {0}, which needs a newer Coracle")]
    NewerFormat(u32),
    #[error("the keys under {0} in etcd are not a Coracle cluster's; choose another prefix")]
    Foreign(String),
    #[error("the prefix {0} in etcd is not empty")]
    Occupied(String),
    #[error("a restore into {0} in etcd has not finished")]
    Unfinished(String),
    #[error("the cluster in etcd is damaged: {0}")]
    Damaged(String),
    #[error("etcd has lost writes that this server has seen; if etcd was restored on purpose, restart the server")]
    RolledBack,
    #[error("this server has not caught up with etcd")]
    Behind,
    #[error("this server is no longer the one that writes")]
    Deposed,
    #[error("the server that writes also advertises {0}; give each server an address of its own")]
    SameAddress(String),
}

/// How one server takes part.
pub struct Membership {
    /// `HOST:PORT`, at which the other servers reach this one.
    pub address: String,
    /// Zero leaves compaction to others.
    pub compaction_interval: Duration,
    pub summarise: Summariser,
}

/// Makes a record's summary from its collection's name and its body.
pub type Summariser = Box<dyn Fn(&str, &[u8]) -> Summary + Send + Sync>;

/// One prefix of one etcd cluster.
#[derive(Clone)]
pub struct Etcd {
    client: Arc<Client>,
    layout: Arc<Layout>,
}

impl Etcd {
    /// Connects on first use.
    pub fn new(servers: &[String], tls: Option<EtcdTls>, prefix: &str) -> Result<Self, EtcdError> {
        Ok(Self { client: Arc::new(Client::new(servers, tls)?), layout: Arc::new(Layout::new(prefix)) })
    }

    /// Returns the cluster's credentials. If the prefix is empty, it first founds a cluster with those offered.
    pub async fn found(&self, offered: Vec<u8>) -> Result<Vec<u8>, EtcdError> {
        let layout = &self.layout;
        let txn = Txn {
            compare: vec![Compare::absent(layout.everything())],
            success: vec![
                Operation::put(layout.format(), FORMAT.to_string().into()),
                Operation::put(layout.head(), layout::number(Snapshot::EMPTY.revision)),
                Operation::put(layout.credentials(), offered.clone()),
            ],
            failure: [layout.format(), layout.head(), layout.credentials()].map(Operation::get).into(),
        };
        let reply = self.client.txn(txn, START_PATIENCE).await?;
        if reply.succeeded {
            return Ok(offered);
        }
        let [format, head, credentials] = reply.found();
        layout.check(format.as_ref(), head.as_ref())?;
        credentials.map(|entry| entry.value).ok_or_else(|| EtcdError::Damaged("it has no credentials".into()))
    }
}
