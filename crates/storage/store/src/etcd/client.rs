//! Calls to etcd, each repeated on the next member when one fails or is silent.

use std::ops::Range;
use std::time::Duration;

use coracle_api::Clock;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, stream};
use prost::Message;
use tokio::time::{Instant, timeout};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::MetadataValue;
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::EtcdError;
use super::connection::{EtcdTls, Link, Members, root_cause};
use super::wire::{Event, Get, Got, Key, Lease, Number, Txn, TxnReply, WatchFrom, WatchReply, WatchRequest};

/// How long a member may take over a small call. Half of the writer's lease, so that the next can still renew it.
const SILENCE: Duration = Duration::from_secs(2);
/// A larger call gets a second more for each this many bytes.
const BYTES_PER_SECOND: usize = 512 << 10;
const PAGE_SILENCE: Duration = Duration::from_secs(20);
const BROKEN_OFF: &str = "the watch was broken off";
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// Enough for etcd to elect a new leader.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Client {
    members: Members,
}

/// Has a member that is cut off from its leader refuse the call, or end the watch, where it would otherwise wait.
fn with_leader<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
    request
}

impl Client {
    pub(super) fn new(servers: &[String], tls: Option<EtcdTls>) -> Result<Self, EtcdError> {
        Members::new(servers, tls.as_ref()).map(|members| Self { members })
    }

    /// Moves on to the next member, unless the call itself was at fault.
    fn failed(&self, turn: usize, status: &Status) -> EtcdError {
        let why = root_cause(status).unwrap_or_else(|| status.message().to_owned());
        match status.code() {
            Code::OutOfRange if why.contains("compacted") => return EtcdError::Compacted,
            Code::ResourceExhausted if why.contains("too many requests") => {}
            Code::InvalidArgument | Code::NotFound | Code::PermissionDenied | Code::ResourceExhausted => {
                return EtcdError::Refused(why);
            }
            _ => {}
        }
        EtcdError::Unreachable(self.members.leave(turn).to_owned(), why)
    }

    /// Repeats the call until it is answered, so it must be one that does no harm when it is carried out twice.
    ///
    /// A silent attempt stays open beside the next, which gets twice as long. Otherwise an etcd that is only slow
    /// would get ever more work, and never be heard.
    async fn call<Q, R>(&self, path: &'static str, ask: Q, silence: Duration, wait: Duration) -> Result<R, EtcdError>
    where
        Q: Message + Clone + 'static,
        R: Message + Default + 'static,
    {
        let mut silence = silence + Duration::from_secs((ask.encoded_len() / BYTES_PER_SECOND) as u64);
        let attempt = |link: Link, ask: Q| async move {
            let (path, codec) = (PathAndQuery::from_static(path), ProstCodec::<Q, R>::default());
            (link.turn, async { link.ready().await?.unary(with_leader(ask), path, codec).await }.await)
        };
        let (began, mut open, mut failures, mut has_warned) = (Instant::now(), FuturesUnordered::new(), 0, false);
        loop {
            let link = self.members.current();
            let turn = link.turn;
            open.push(attempt(link, ask.clone()));
            let error = match timeout(silence, open.next()).await {
                Ok(Some((_, Ok(reply)))) => return Ok(reply.into_inner()),
                Ok(Some((turn, Err(status)))) => self.failed(turn, &status),
                _ => {
                    silence *= 2;
                    self.failed(turn, &Status::deadline_exceeded("timed out"))
                }
            };
            failures += 1;
            // The time may have passed while this process was suspended, so one failure proves nothing.
            if !matches!(error, EtcdError::Unreachable(..)) || (failures > 1 && began.elapsed() > wait) {
                return Err(error);
            }
            if wait > PATIENCE && began.elapsed() > SILENCE && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(%error, "waiting for etcd");
            }
            Clock::system().sleep(RETRY_DELAY).await;
        }
    }

    pub(super) async fn get(&self, key: Key) -> Result<Got, EtcdError> {
        self.call("/etcdserverpb.KV/Range", Get { key, ..Get::default() }, SILENCE, PATIENCE).await
    }

    pub(super) async fn page(&self, page: Get) -> Result<Got, EtcdError> {
        self.call("/etcdserverpb.KV/Range", page, PAGE_SILENCE, PATIENCE).await
    }

    /// After an error the transaction may have been carried out, or may yet be.
    pub(super) async fn txn(&self, txn: Txn, wait: Duration) -> Result<TxnReply, EtcdError> {
        self.call("/etcdserverpb.KV/Txn", txn, SILENCE, wait).await
    }

    pub(super) async fn compact(&self, revision: i64) -> Result<(), EtcdError> {
        match self.call("/etcdserverpb.KV/Compact", Number { value: revision }, PAGE_SILENCE, PATIENCE).await {
            Err(EtcdError::Compacted) => Ok(()),
            other => other,
        }
    }

    pub(super) async fn grant(&self, seconds: i64) -> Result<Lease, EtcdError> {
        self.call("/etcdserverpb.Lease/LeaseGrant", Number { value: seconds }, SILENCE, PATIENCE).await
    }

    /// The method streams, but answers one request with one reply.
    pub(super) async fn renew(&self, lease: i64) -> Result<Lease, EtcdError> {
        self.call("/etcdserverpb.Lease/LeaseKeepAlive", Number { value: lease }, SILENCE, PATIENCE).await
    }

    pub(super) async fn revoke(&self, lease: i64) -> Result<(), EtcdError> {
        self.call("/etcdserverpb.Lease/LeaseRevoke", Number { value: lease }, SILENCE, Duration::ZERO).await
    }

    pub(super) async fn watch(&self, keys: Range<Key>, revision: i64) -> Result<Log<'_>, EtcdError> {
        let link = self.members.current();
        let ask = WatchRequest { create: WatchFrom { key: keys.start, end: keys.end, revision } };
        let open = async {
            let (asks, path) = (stream::iter([ask]).chain(stream::pending()), "/etcdserverpb.Watch/Watch");
            let path = PathAndQuery::from_static(path);
            link.ready().await?.streaming(with_leader(asks), path, ProstCodec::default()).await
        };
        let opened = tokio::select! {
            opened = open => opened,
            () = self.members.left(link.turn) => Err(Status::unavailable(BROKEN_OFF)),
        };
        let replies = opened.map_err(|status| self.failed(link.turn, &status))?.into_inner();
        Ok(Log { client: self, turn: link.turn, replies })
    }
}

/// A watch on one member. Silence is normal there, so it ends when any other call gives up on that member.
pub(super) struct Log<'a> {
    client: &'a Client,
    turn: usize,
    replies: Streaming<WatchReply>,
}

impl Log<'_> {
    /// Whole transactions, in order. Cancel-safe.
    pub(super) async fn next(&mut self) -> Result<Vec<Event>, EtcdError> {
        let reply = tokio::select! {
            reply = self.replies.message() => reply,
            () = self.client.members.left(self.turn) => Ok(None),
        };
        match reply.and_then(|reply| reply.ok_or_else(|| Status::unavailable(BROKEN_OFF))) {
            Ok(reply) if reply.compacted != 0 => Err(EtcdError::Compacted),
            Ok(reply) if reply.canceled => Err(EtcdError::Refused(reply.reason)),
            Ok(reply) => Ok(reply.events),
            Err(status) => Err(self.client.failed(self.turn, &status)),
        }
    }
}
