//! What a request goes through first: it waits until this server has caught up, or is passed on to the writer.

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

use super::cut::{Ending, cut};
use super::leader_proxy::{self, LeaderProxy, Line};
use super::sort::{self, Sort};
use crate::context::Origin;
use crate::error::{to_grpc, to_http};
use crate::protocol::is_grpc;

/// Marks a request that has been passed on, so that it never goes round in a circle.
const FORWARDED: &str = "coracle-forwarded";
/// Long enough for a dead writer's lease to run out, so that a write which arrives meanwhile is only slow.
const LEADER_TIMEOUT: Duration = Duration::from_secs(7);
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Answers a request on this server, by the layers inside this one.
type AnswerLocally<'a> = dyn Fn(Request<Body>) -> BoxFuture<'static, Result<Response<Body>, Infallible>> + Sync + 'a;

/// Decides whether this server or the leader answers a request.
pub(crate) struct ForwardLayer {
    registry: Arc<Registry>,
    replica: Arc<dyn Replica>,
    /// The catalog has the custom kinds of every definition up to this revision.
    definitions: watch::Receiver<Revision>,
    definitions_collection: String,
    proxy: LeaderProxy,
}

/// Where a request for the writer goes.
enum Way {
    Here(Term),
    There(Peer, Line),
}

/// For a request of which nothing was done. Kubernetes' clients repeat it.
fn unavailable(why: impl Display) -> Status {
    Status::new(Reason::ServiceUnavailable, why)
        .with_details(Details { retry_after_seconds: Some(1), ..Details::default() })
}

fn interrupted(why: impl Display) -> Status {
    Status::new(Reason::Timeout, format_args!("the request may or may not have been carried out: {why}"))
}

async fn either(one: CancellationToken, other: CancellationToken) {
    one.run_until_cancelled(other.cancelled()).await;
}

impl ForwardLayer {
    pub(super) fn new(
        registry: Arc<Registry>,
        replica: Arc<dyn Replica>,
        definitions: watch::Receiver<Revision>,
        authority: &str,
    ) -> anyhow::Result<Self> {
        let (definitions_collection, proxy) = (DEFINITIONS.to_string(), LeaderProxy::new(authority)?);
        Ok(Self { registry, replica, definitions, definitions_collection, proxy })
    }

    pub(crate) async fn answer(
        &self,
        request: Request<Body>,
        origin: &Origin,
        answer_locally: &AnswerLocally<'_>,
    ) -> Response<Body> {
        let is_grpc = is_grpc(request.headers());
        match self.route(request, origin, answer_locally, is_grpc).await {
            Ok(response) => response,
            Err(status) if is_grpc => to_grpc(status).into_http(),
            Err(status) => to_http(&status).map(Body::new),
        }
    }

    async fn route(
        &self,
        mut request: Request<Body>,
        origin: &Origin,
        answer_locally: &AnswerLocally<'_>,
        is_grpc: bool,
    ) -> Result<Response<Body>> {
        let here = |request| answer_locally(request).map(|Ok(response)| response);
        let mut sort = sort::of(&request);
        if sort == Sort::Liveness {
            return Ok(here(request).await);
        }
        let contact = self.replica.connection().map_err(unavailable)?;
        if sort == Sort::Stream {
            self.catch_up().await?;
            // A stranger is refused here, and gets no connection to the writer.
            let user = origin.authenticate(&self.registry, request.headers());
            if !user.is_ok_and(|user| !user.is_anonymous()) {
                sort = Sort::Read;
            }
        }
        if sort == Sort::Read {
            self.catch_up().await?;
            // For a watch over a WebSocket, which has no body to cut.
            request.extensions_mut().insert(contact.clone());
            let ending = if is_grpc { Ending::Grpc } else { Ending::Quiet };
            return Ok(here(request).await.map(|body| cut(body, ending, contact.cancelled_owned())));
        }

        let is_forwarded = request.headers().contains_key(FORWARDED);
        let (response, ended) = match self.find_writer(sort, leader_proxy::upgrades(&request), is_forwarded).await? {
            // The term is held for as long as the request runs, and the request is dropped with it.
            Way::Here(term) => {
                let answered = contact.run_until_cancelled(term.ended.run_until_cancelled(here(request))).await;
                (answered.flatten(), term.ended.clone())
            }
            Way::There(peer, line) => {
                let user = origin.authenticate(&self.registry, request.headers());
                // Tokens and impersonation are the writer's to judge. A certificate cannot be shown to it.
                if let Some(user) = self.registry.authenticator().certificate_user(origin.peer.as_ref()) {
                    let token = format!("Bearer {}", self.registry.authenticator().token_for(user));
                    let mut token = HeaderValue::try_from(token).map_err(Status::internal)?;
                    token.set_sensitive(true);
                    request.headers_mut().insert(AUTHORIZATION, token);
                } else if origin.peer.is_some() && !request.headers().contains_key(AUTHORIZATION) {
                    user?;
                }
                request.headers_mut().insert(FORWARDED, HeaderValue::from_static("true"));
                let sent = contact.run_until_cancelled(peer.ended.run_until_cancelled(line.send(&peer, request))).await;
                let lost =
                    |error| interrupted(format_args!("no answer from the writer at {}: {error:#}", peer.address));
                (sent.flatten().transpose().map_err(lost)?, peer.ended.clone())
            }
        };
        let response = response.ok_or_else(|| match self.replica.connection().err().or(self.replica.last_error()) {
            Some(trouble) => interrupted(trouble),
            None => interrupted("its writer was replaced"),
        })?;
        let ending = if is_grpc { Ending::Grpc } else { Ending::Broken };
        Ok(response.map(|body| cut(body, ending, either(contact, ended))))
    }

    /// Writes need it too, since a refusal and a dry run tell of the state without passing etcd's fence.
    async fn catch_up(&self) -> Result<()> {
        self.replica.catch_up().await.map_err(unavailable)?;
        let changed_at = self.registry.reader().changed_at(&self.definitions_collection);
        // A writer serves each kind before it says so. Waiting for that could mean waiting for this very request.
        let wanted = self.replica.term().map_or(changed_at, |term| term.began_at.min(changed_at));
        let reached = self.definitions.clone().wait_for(|reached| *reached >= wanted).await.is_ok();
        if reached { Ok(()) } else { Err(unavailable("the server is stopping")) }
    }

    async fn find_writer(&self, sort: Sort, upgrades: bool, is_forwarded: bool) -> Result<Way> {
        let mut hindrance = None;
        let search = async {
            loop {
                self.replica.connection().map_err(unavailable)?;
                let peer = match self.replica.leader().await {
                    Leader::Local(term) => match term.ended.run_until_cancelled(self.catch_up()).await {
                        Some(Err(behind)) => return Err(behind),
                        Some(Ok(())) if !term.ended.is_cancelled() => return Ok(Way::Here(term)),
                        _ => continue,
                    },
                    Leader::Remote(_) if is_forwarded => return Err(unavailable("another API server writes now")),
                    Leader::Remote(peer) => peer,
                };
                let connect = async {
                    match sort {
                        Sort::Stream => self.proxy.apart(&peer, upgrades).await,
                        _ => self.proxy.shared(&peer).await,
                    }
                };
                let connected = peer.ended.run_until_cancelled(connect).await;
                match connected {
                    Some(Ok(line)) => return Ok(Way::There(peer, line)),
                    Some(Err(error)) => {
                        hindrance = Some(format!("cannot reach the writer at {}: {error:#}", peer.address));
                        Clock::system().sleep(RETRY_DELAY).await;
                    }
                    None => hindrance = None,
                }
            }
        };
        let found = timeout(LEADER_TIMEOUT, search).await;
        found.unwrap_or_else(|_| {
            let why = hindrance.or(self.replica.last_error().map(|trouble| trouble.to_string()));
            Err(unavailable(format_args!("no API server takes writes: {}", why.as_deref().unwrap_or("none answers"))))
        })
    }
}
