//! Calls to etcd: to one member at a time, and to the next when that one fails or is silent.

use std::error::Error;
use std::ops::Range;
use std::time::Duration;

use coracle_api::Clock;
use futures::{StreamExt, stream};
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::MetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::EtcdError;
use super::wire::{Event, Get, Got, Key, Lease, Number, Txn, TxnReply, WatchFrom, WatchReply, WatchRequest};

/// How long a member may take over a small call. Half of the writer's lease, so that the next can still renew it.
const SILENCE: Duration = Duration::from_secs(2);
/// A larger call gets a second more for each this many bytes.
const BYTES_PER_SECOND: usize = 512 << 10;
const PAGE_SILENCE: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// Enough for etcd to elect a new leader.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// All in PEM.
pub struct EtcdTls {
    pub authority: Vec<u8>,
    /// A client certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

pub(super) struct Client {
    members: Vec<(String, Endpoint)>,
    current: watch::Sender<Link>,
}

#[derive(Clone)]
struct Link {
    /// How many links came before.
    turn: usize,
    channel: Channel,
}

impl Link {
    async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(i32::MAX as usize);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc)
    }
}

/// Has a member that is cut off from its leader refuse the call, or end the watch, where it would otherwise wait.
fn with_leader<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
    request
}

fn root_cause(error: &(dyn Error + 'static)) -> Option<String> {
    std::iter::successors(error.source(), |&error| error.source()).last().map(ToString::to_string)
}

async fn within<T>(silence: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    timeout(silence, call).await.unwrap_or_else(|_| Err(Status::deadline_exceeded("timed out")))
}

fn endpoint(url: &str, tls: Option<&EtcdTls>) -> Result<Endpoint, String> {
    let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| "it is not a URL")?;
    match (endpoint.uri().scheme_str(), tls) {
        (Some("http"), None) => Ok(endpoint),
        (Some("http"), Some(_)) => Err("with --etcd-cafile it must be an https:// URL".into()),
        (Some("https"), None) => Err("an https:// URL needs --etcd-cafile".into()),
        (Some("https"), Some(EtcdTls { authority, identity })) => {
            let mut config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority));
            if let Some((certificate, key)) = identity {
                config = config.identity(Identity::from_pem(certificate, key));
            }
            endpoint.tls_config(config).map_err(|error| root_cause(&error).unwrap_or_else(|| error.to_string()))
        }
        _ => Err("it must be an http:// or https:// URL".into()),
    }
}

impl Client {
    pub(super) fn new(servers: &[String], tls: Option<EtcdTls>) -> Result<Self, EtcdError> {
        let member = |url: &String| match endpoint(url.trim(), tls.as_ref()) {
            Ok(endpoint) => Ok((url.clone(), endpoint.connect_timeout(SILENCE))),
            Err(why) => Err(EtcdError::Misconfigured(format!("{url:?}"), why)),
        };
        let members: Vec<_> = servers.iter().map(member).collect::<Result<_, _>>()?;
        let (_, first) = members.first().ok_or(EtcdError::Refused("no member is named".into()))?;
        Ok(Self { current: watch::Sender::new(Link { turn: 0, channel: first.connect_lazy() }), members })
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
        self.current.send_if_modified(|link| {
            let is_current = link.turn == turn;
            if is_current {
                let (_, next) = &self.members[(turn + 1) % self.members.len()];
                *link = Link { turn: turn + 1, channel: next.connect_lazy() };
            }
            is_current
        });
        EtcdError::Unreachable(self.members[turn % self.members.len()].0.clone(), why)
    }

    /// Repeats the call until it is answered, so it must be one that does no harm when it is carried out twice.
    async fn call<Q, R>(&self, path: &'static str, ask: Q, silence: Duration, wait: Duration) -> Result<R, EtcdError>
    where
        Q: Message + Clone + 'static,
        R: Message + Default + 'static,
    {
        let silence = silence + Duration::from_secs((ask.encoded_len() / BYTES_PER_SECOND) as u64);
        let (began, mut failures, mut has_warned) = (Instant::now(), 0, false);
        loop {
            let link = self.current.borrow().clone();
            let attempt = async {
                let path = PathAndQuery::from_static(path);
                link.ready().await?.unary(with_leader(ask.clone()), path, ProstCodec::default()).await
            };
            let error = match within(silence, attempt).await {
                Ok(reply) => return Ok(reply.into_inner()),
                Err(status) => self.failed(link.turn, &status),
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
        let link = self.current.borrow().clone();
        let ask = WatchRequest { create: WatchFrom { key: keys.start, end: keys.end, revision } };
        let open = async {
            let (asks, path) = (stream::iter([ask]).chain(stream::pending()), "/etcdserverpb.Watch/Watch");
            let path = PathAndQuery::from_static(path);
            link.ready().await?.streaming(with_leader(asks), path, ProstCodec::default()).await
        };
        let replies = within(SILENCE, open).await.map_err(|status| self.failed(link.turn, &status))?.into_inner();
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
        let mut current = self.client.current.subscribe();
        let reply = tokio::select! {
            reply = self.replies.message() => reply,
            _ = current.wait_for(|link| link.turn != self.turn) => Ok(None),
        };
        match reply.and_then(|reply| reply.ok_or_else(|| Status::unavailable("the watch was broken off"))) {
            Ok(reply) if reply.compacted != 0 => Err(EtcdError::Compacted),
            Ok(reply) if reply.canceled => Err(EtcdError::Refused(reply.reason)),
            Ok(reply) => Ok(reply.events),
            Err(status) => Err(self.client.failed(self.turn, &status)),
        }
    }
}
