//! The layer that decides where a request is answered, when several servers share a cluster.
//!
//! A read waits until this server has caught up with etcd, and is then answered here. A write is answered here if this
//! server is the leader, and is otherwise forwarded to the leader.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, Details, Reason, Result, Revision, Status};
use coracle_custom::DEFINITIONS;
use coracle_registry::Registry;
use coracle_store::{Leader, Peer, Replica, Term};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use super::interrupt::{InterruptMode, interrupt_on};
use super::leader_proxy::{self, LeaderConnection, LeaderProxy};
use super::request_class::{RequestClass, classify};
use crate::context::Origin;
use crate::error::{to_grpc, to_http};
use crate::protocol::is_grpc;

/// Marks a forwarded request. It is never forwarded again, or two servers that each take the other for the leader would
/// send it back and forth.
const FORWARDED_HEADER: &str = "coracle-forwarded";
/// How long a write waits for a reachable leader. This is long enough for a dead leader's lease to expire, so a write
/// that arrives during a failover is delayed instead of refused.
const LEADER_TIMEOUT: Duration = Duration::from_secs(7);
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Answers a request on this server, by the layers inside this one.
type AnswerLocally<'a> = dyn Fn(Request<Body>) -> BoxFuture<'static, Result<Response<Body>, Infallible>> + Sync + 'a;

/// Decides whether this server or the leader answers a request.
pub(crate) struct ForwardLayer {
    registry: Arc<Registry>,
    replica: Arc<dyn Replica>,
    /// The catalog serves the kinds of all CustomResourceDefinitions up to this revision.
    definitions_revision: watch::Receiver<Revision>,
    definitions_collection: String,
    proxy: LeaderProxy,
}

/// Where a request goes that only the leader may answer.
enum Destination {
    Local(Term),
    Remote(Peer, LeaderConnection),
}

/// Returns the 503 for a request that has had no effect. Its `Retry-After` makes Kubernetes' clients retry.
fn unavailable(reason: impl Display) -> Status {
    Status::new(Reason::ServiceUnavailable, reason)
        .with_details(Details { retry_after_seconds: Some(1), ..Details::default() })
}

/// Returns the 504 for a request that may have had an effect, and so is not safe to retry blindly.
fn interrupted(reason: impl Display) -> Status {
    Status::new(Reason::Timeout, format_args!("the request may or may not have been carried out: {reason}"))
}

async fn either_cancelled(one: CancellationToken, other: CancellationToken) {
    one.run_until_cancelled(other.cancelled()).await;
}

impl ForwardLayer {
    pub(super) fn new(
        registry: Arc<Registry>,
        replica: Arc<dyn Replica>,
        definitions_revision: watch::Receiver<Revision>,
        authority: &str,
    ) -> anyhow::Result<Self> {
        let definitions_collection = DEFINITIONS.to_string();
        let proxy = LeaderProxy::new(authority)?;
        Ok(Self { registry, replica, definitions_revision, definitions_collection, proxy })
    }

    /// Answers the request with `answer_locally` or through the leader, or refuses it if neither is possible.
    pub(crate) async fn answer(
        &self,
        request: Request<Body>,
        origin: &Origin,
        is_aggregated: bool,
        answer_locally: &AnswerLocally<'_>,
    ) -> Response<Body> {
        let is_grpc = is_grpc(request.headers());
        // An extension server may be in a pod, which only the leader can reach.
        let class = if is_aggregated { RequestClass::Stream } else { classify(&request) };
        match self.route(request, origin, class, answer_locally, is_grpc).await {
            Ok(response) => response,
            Err(status) if is_grpc => to_grpc(status).into_http(),
            Err(status) => to_http(&status).map(Body::new),
        }
    }

    async fn route(
        &self,
        mut request: Request<Body>,
        origin: &Origin,
        mut class: RequestClass,
        answer_locally: &AnswerLocally<'_>,
        is_grpc: bool,
    ) -> Result<Response<Body>> {
        let respond = |request| answer_locally(request).map(|Ok(response)| response);
        if class == RequestClass::Liveness {
            return Ok(respond(request).await);
        }
        let etcd_lost = self.replica.connection().map_err(unavailable)?;
        if class == RequestClass::Stream {
            self.catch_up().await?;
            // An unauthenticated request is handled locally, where it is refused. Forwarding it would let anyone make
            // this server open connections to the leader.
            let user = origin.authenticate(&self.registry, request.headers());
            if !user.is_ok_and(|user| !user.is_anonymous()) {
                class = RequestClass::Read;
            }
        }
        if class == RequestClass::Read {
            self.catch_up().await?;
            // A watch over a WebSocket has no response body to interrupt, so its handler waits on this token itself.
            request.extensions_mut().insert(etcd_lost.clone());
            let mode = if is_grpc { InterruptMode::GrpcStatus } else { InterruptMode::EndOfStream };
            return Ok(respond(request).await.map(|body| interrupt_on(body, mode, etcd_lost.cancelled_owned())));
        }

        let is_forwarded = request.headers().contains_key(FORWARDED_HEADER);
        let (response, ended) = match self.find_leader(class, leader_proxy::is_upgrade(&request), is_forwarded).await? {
            // The request holds the term while it runs, and is cancelled when the term ends. So its write cannot be
            // committed in a later term.
            Destination::Local(term) => {
                let answered = etcd_lost.run_until_cancelled(term.ended.run_until_cancelled(respond(request))).await;
                (answered.flatten(), term.ended.clone())
            }
            Destination::Remote(peer, connection) => {
                let user = origin.authenticate(&self.registry, request.headers());
                // The leader checks tokens and impersonation itself. A client certificate cannot be forwarded, so a
                // token for the same user replaces it. An invalid certificate is refused here, because the leader
                // would see an anonymous request.
                if let Some(user) = self.registry.authenticator().certificate_user(origin.peer.as_ref()) {
                    let token = format!("Bearer {}", self.registry.authenticator().token_for(user));
                    let mut token = HeaderValue::try_from(token).map_err(Status::internal)?;
                    token.set_sensitive(true);
                    request.headers_mut().insert(AUTHORIZATION, token);
                } else if origin.peer.is_some() && !request.headers().contains_key(AUTHORIZATION) {
                    user?;
                }
                request.headers_mut().insert(FORWARDED_HEADER, HeaderValue::from_static("true"));
                let sent = etcd_lost
                    .run_until_cancelled(peer.ended.run_until_cancelled(connection.send(&peer, request)))
                    .await;
                let no_answer =
                    |error| interrupted(format_args!("no answer from the writer at {}: {error:#}", peer.address));
                (sent.flatten().transpose().map_err(no_answer)?, peer.ended.clone())
            }
        };
        let response = response.ok_or_else(|| match self.replica.connection().err().or(self.replica.last_error()) {
            Some(error) => interrupted(error),
            None => interrupted("its writer was replaced"),
        })?;
        let mode = if is_grpc { InterruptMode::GrpcStatus } else { InterruptMode::Reset };
        Ok(response.map(|body| interrupt_on(body, mode, either_cancelled(etcd_lost, ended))))
    }

    /// Waits until this server has every acknowledged write, and serves the kinds of the CRDs among them.
    ///
    /// The leader calls this before a write too. A refused write and a dry run never reach etcd, so a leader that has
    /// been replaced without knowing it would answer them from stale state.
    async fn catch_up(&self) -> Result<()> {
        self.replica.catch_up().await.map_err(unavailable)?;
        let changed_at = self.registry.reader().changed_at(&self.definitions_collection);
        // The leader installs a CRD's routes before it writes the CRD's status. So wait only for CRDs from before its
        // term: waiting for later ones could deadlock on this request.
        let wanted = self.replica.term().map_or(changed_at, |term| term.began_at.min(changed_at));
        let reached = self.definitions_revision.clone().wait_for(|reached| *reached >= wanted).await.is_ok();
        if reached { Ok(()) } else { Err(unavailable("the server is stopping")) }
    }

    /// Waits until this server is the leader and has caught up, or until it has a connection to the leader.
    async fn find_leader(&self, class: RequestClass, is_upgrade: bool, is_forwarded: bool) -> Result<Destination> {
        let mut connect_error = None;
        let search = async {
            loop {
                self.replica.connection().map_err(unavailable)?;
                let peer = match self.replica.leader().await {
                    Leader::Local(term) => match term.ended.run_until_cancelled(self.catch_up()).await {
                        Some(Err(status)) => return Err(status),
                        Some(Ok(())) if !term.ended.is_cancelled() => return Ok(Destination::Local(term)),
                        _ => continue,
                    },
                    Leader::Remote(_) if is_forwarded => return Err(unavailable("another API server writes now")),
                    Leader::Remote(peer) => peer,
                };
                let connect = async {
                    match class {
                        RequestClass::Stream => self.proxy.dedicated_connection(&peer, is_upgrade).await,
                        _ => self.proxy.shared_connection(&peer).await,
                    }
                };
                let connected = peer.ended.run_until_cancelled(connect).await;
                match connected {
                    Some(Ok(connection)) => return Ok(Destination::Remote(peer, connection)),
                    Some(Err(error)) => {
                        connect_error = Some(format!("cannot reach the writer at {}: {error:#}", peer.address));
                        Clock::system().sleep(RETRY_DELAY).await;
                    }
                    None => connect_error = None,
                }
            }
        };
        let found = timeout(LEADER_TIMEOUT, search).await;
        found.unwrap_or_else(|_| {
            let reason = connect_error.or(self.replica.last_error().map(|error| error.to_string()));
            Err(unavailable(format_args!(
                "no API server takes writes: {}",
                reason.as_deref().unwrap_or("none answers")
            )))
        })
    }
}
