//! A small etcd client. It retries each call on the next member when one fails or does not answer.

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

use crate::endpoints::{Connection, Endpoints, root_cause};
use crate::error::EtcdError;
use crate::proto::{
    Event, Int64Request, Key, LeaseResponse, RangeRequest, RangeResponse, TxnRequest, TxnResponse, WatchCreateRequest,
    WatchRequest, WatchResponse,
};

/// How long a call is normally retried. This is long enough for etcd to elect a new leader of its own.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a call is retried while a program starts, when etcd may be starting too.
pub(crate) const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one member may take to answer a small call. This is half of the leader's lease, which leaves time to renew
/// the lease through the next member.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
/// The same for a call that makes etcd do much work: reading a page of keys, or compacting.
const SLOW_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
/// An attempt gets one more second for each this many bytes in its request.
const MIN_BYTES_PER_SECOND: usize = 512 << 10;
const RETRY_DELAY: Duration = Duration::from_millis(50);
const WATCH_INTERRUPTED: &str = "the watch was broken off";

/// A client for one etcd cluster.
pub(crate) struct Client {
    endpoints: Endpoints,
}

/// Builds a request that requires etcd to have a leader. A member that is cut off from the others then refuses the
/// call or ends the watch, instead of leaving it waiting.
fn require_leader<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
    request
}

impl Client {
    pub(crate) fn new(endpoints: Endpoints) -> Self {
        Self { endpoints }
    }

    /// Reads one key.
    pub(crate) async fn get(&self, key: Key) -> Result<RangeResponse, EtcdError> {
        let request = RangeRequest { key, ..RangeRequest::default() };
        self.call("/etcdserverpb.KV/Range", request, ATTEMPT_TIMEOUT, REQUEST_TIMEOUT).await
    }

    /// Reads one page of a range of keys.
    pub(crate) async fn range(&self, request: RangeRequest) -> Result<RangeResponse, EtcdError> {
        self.call("/etcdserverpb.KV/Range", request, SLOW_ATTEMPT_TIMEOUT, REQUEST_TIMEOUT).await
    }

    /// Runs a transaction. After an error, etcd may have applied it or may still do so.
    pub(crate) async fn txn(&self, request: TxnRequest, total_timeout: Duration) -> Result<TxnResponse, EtcdError> {
        self.call("/etcdserverpb.KV/Txn", request, ATTEMPT_TIMEOUT, total_timeout).await
    }

    /// Drops etcd's history before `revision`. It is no error if that history is already gone.
    pub(crate) async fn compact(&self, revision: i64) -> Result<(), EtcdError> {
        let request = Int64Request { value: revision };
        match self.call("/etcdserverpb.KV/Compact", request, SLOW_ATTEMPT_TIMEOUT, REQUEST_TIMEOUT).await {
            Err(EtcdError::Compacted) => Ok(()),
            other => other,
        }
    }

    pub(crate) async fn lease_grant(&self, ttl_seconds: i64) -> Result<LeaseResponse, EtcdError> {
        let request = Int64Request { value: ttl_seconds };
        self.call("/etcdserverpb.Lease/LeaseGrant", request, ATTEMPT_TIMEOUT, REQUEST_TIMEOUT).await
    }

    /// Renews a lease once. etcd's method is a stream, but it answers each request once, so a unary call works.
    pub(crate) async fn lease_keep_alive(&self, lease: i64) -> Result<LeaseResponse, EtcdError> {
        let request = Int64Request { value: lease };
        self.call("/etcdserverpb.Lease/LeaseKeepAlive", request, ATTEMPT_TIMEOUT, REQUEST_TIMEOUT).await
    }

    /// Ends a lease. This gives up after two attempts, because the lease will expire anyway.
    pub(crate) async fn lease_revoke(&self, lease: i64) -> Result<(), EtcdError> {
        let request = Int64Request { value: lease };
        self.call("/etcdserverpb.Lease/LeaseRevoke", request, ATTEMPT_TIMEOUT, Duration::ZERO).await
    }

    /// Watches a range of keys on the current member, from `start_revision` inclusive. This is not retried.
    pub(crate) async fn watch(&self, keys: Range<Key>, start_revision: i64) -> Result<WatchStream<'_>, EtcdError> {
        let connection = self.endpoints.current();
        let generation = connection.generation;
        let create_request = WatchCreateRequest { key: keys.start, range_end: keys.end, start_revision };
        let open = async {
            // The stream of requests stays open for as long as the watch does.
            let requests = stream::iter([WatchRequest { create_request }]).chain(stream::pending());
            let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
            connection.ready().await?.streaming(require_leader(requests), path, ProstCodec::default()).await
        };
        let opened = tokio::select! {
            opened = open => opened,
            () = self.endpoints.wait_for_failover(generation) => Err(Status::unavailable(WATCH_INTERRUPTED)),
        };
        let responses = opened.map_err(|status| self.handle_failure(generation, &status))?.into_inner();
        Ok(WatchStream { client: self, generation, responses })
    }

    /// Retries the call until it is answered or `total_timeout` has passed. The call must be safe to apply twice.
    ///
    /// An attempt that times out stays open beside the next one, which gets twice as long. Otherwise an etcd that is
    /// merely slow would be sent ever more work, and none of its answers would be received.
    async fn call<Req, Resp>(
        &self,
        path: &'static str,
        request: Req,
        attempt_timeout: Duration,
        total_timeout: Duration,
    ) -> Result<Resp, EtcdError>
    where
        Req: Message + Clone + 'static,
        Resp: Message + Default + 'static,
    {
        let transfer_time = Duration::from_secs((request.encoded_len() / MIN_BYTES_PER_SECOND) as u64);
        let mut attempt_timeout = attempt_timeout + transfer_time;
        let attempt = |connection: Connection, request: Req| async move {
            let path = PathAndQuery::from_static(path);
            let codec = ProstCodec::<Req, Resp>::default();
            let result = async { connection.ready().await?.unary(require_leader(request), path, codec).await }.await;
            (connection.generation, result)
        };
        let started = Instant::now();
        let mut in_flight = FuturesUnordered::new();
        let mut failures = 0;
        let mut has_warned = false;
        loop {
            let connection = self.endpoints.current();
            let generation = connection.generation;
            in_flight.push(attempt(connection, request.clone()));
            let error = match timeout(attempt_timeout, in_flight.next()).await {
                Ok(Some((_, Ok(response)))) => return Ok(response.into_inner()),
                Ok(Some((generation, Err(status)))) => self.handle_failure(generation, &status),
                _ => {
                    attempt_timeout *= 2;
                    self.handle_failure(generation, &Status::deadline_exceeded("timed out"))
                }
            };
            failures += 1;
            // The first failure is always retried, because the time may have passed while this process was suspended.
            let has_timed_out = failures > 1 && started.elapsed() > total_timeout;
            if has_timed_out || !matches!(error, EtcdError::Unreachable { .. }) {
                return Err(error);
            }
            if !has_warned && total_timeout > REQUEST_TIMEOUT && started.elapsed() > ATTEMPT_TIMEOUT {
                has_warned = true;
                tracing::warn!(%error, "waiting for etcd");
            }
            Clock::system().sleep(RETRY_DELAY).await;
        }
    }

    /// Converts a failed call's status. It also fails over to the next member, unless the call itself was at fault and
    /// every member would refuse it.
    fn handle_failure(&self, generation: usize, status: &Status) -> EtcdError {
        let reason = root_cause(status).unwrap_or_else(|| status.message().to_owned());
        match status.code() {
            Code::OutOfRange if reason.contains("compacted") => return EtcdError::Compacted,
            Code::ResourceExhausted if reason.contains("too many requests") => {}
            Code::InvalidArgument | Code::NotFound | Code::PermissionDenied | Code::ResourceExhausted => {
                return EtcdError::Refused(reason);
            }
            _ => {}
        }
        EtcdError::Unreachable { url: self.endpoints.fail_over(generation).to_owned(), reason }
    }
}

/// A watch on one member. A quiet watch is normal, so it cannot detect a dead member by a timeout. Instead it ends when
/// any other call fails over from that member.
pub(crate) struct WatchStream<'a> {
    client: &'a Client,
    generation: usize,
    responses: Streaming<WatchResponse>,
}

impl WatchStream<'_> {
    /// Returns the events of zero or more whole transactions, in order. This is cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Vec<Event>, EtcdError> {
        let response = tokio::select! {
            response = self.responses.message() => response,
            () = self.client.endpoints.wait_for_failover(self.generation) => Ok(None),
        };
        match response.and_then(|response| response.ok_or_else(|| Status::unavailable(WATCH_INTERRUPTED))) {
            Ok(response) if response.compact_revision != 0 => Err(EtcdError::Compacted),
            Ok(response) if response.canceled => Err(EtcdError::Refused(response.cancel_reason)),
            Ok(response) => Ok(response.events),
            Err(status) => Err(self.client.handle_failure(self.generation, &status)),
        }
    }
}
