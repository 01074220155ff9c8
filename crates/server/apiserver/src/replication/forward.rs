//! What a request goes through first: it waits until this server has caught up, or is passed on to the writer.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, Details, Reason, Result, Revision, Status};
use coracle_custom::DEFINITIONS;
use coracle_store::{Leader, Peer, Replica, Term};
use futures::FutureExt;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, Response, StatusCode};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use super::cut::{Ending, cut};
use super::relay::{self, Line, Relay};
use super::sort::{self, Sort};
use crate::grpc::{is_grpc, to_grpc};
use crate::registry::Registry;
use crate::{Front, limits};

/// Marks a request that has been passed on, so that it never goes round in a circle.
const FORWARDED: &str = "coracle-forwarded";
/// Long enough for a dead writer's lease to run out, so that a write which arrives meanwhile is only slow.
const PATIENCE: Duration = Duration::from_secs(7);
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub(crate) struct Gate {
    registry: Arc<Registry>,
    replica: Arc<dyn Replica>,
    /// The catalog has the custom kinds of every definition up to this revision.
    definitions: watch::Receiver<Revision>,
    definitions_collection: String,
    relay: Relay,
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

fn refusal(status: &Status) -> Response<Body> {
    let mut response = Response::new(Body::new(status.to_json()));
    *response.status_mut() = StatusCode::from_u16(status.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let delay = status.details.as_ref().and_then(|details| details.retry_after_seconds);
    response.headers_mut().extend(delay.map(|seconds| (RETRY_AFTER, HeaderValue::from(seconds))));
    response
}

async fn either(one: CancellationToken, other: CancellationToken) {
    one.run_until_cancelled(other.cancelled()).await;
}

impl Gate {
    pub(super) fn new(
        registry: Arc<Registry>,
        replica: Arc<dyn Replica>,
        definitions: watch::Receiver<Revision>,
        authority: &str,
    ) -> anyhow::Result<Self> {
        let (definitions_collection, relay) = (DEFINITIONS.to_string(), Relay::new(authority)?);
        Ok(Self { registry, replica, definitions, definitions_collection, relay })
    }

    pub(crate) async fn answer(self: Arc<Self>, front: Front, request: Request<Body>) -> Response<Body> {
        let is_grpc = is_grpc(request.headers());
        match self.route(&front, request, is_grpc).await {
            Ok(response) => response,
            Err(status) if is_grpc => to_grpc(status).into_http(),
            Err(status) => refusal(&status),
        }
    }

    async fn route(&self, front: &Front, mut request: Request<Body>, is_grpc: bool) -> Result<Response<Body>> {
        let here = |request| front.answer_here(request).map(|Ok(response)| response);
        let mut sort = sort::of(&request);
        if sort == Sort::Liveness {
            return Ok(here(request).await);
        }
        let contact = self.replica.connection().map_err(unavailable)?;
        if sort == Sort::Stream {
            self.catch_up().await?;
            // A stranger is refused here, and gets no connection to the writer.
            let user = self.registry.access.authenticate(front.peer(), request.headers());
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
        let (response, ended) = match self.find_writer(sort, relay::upgrades(&request), is_forwarded).await? {
            // The term is held for as long as the request runs, and the request is dropped with it.
            Way::Here(term) => {
                let answered = contact.run_until_cancelled(term.ended.run_until_cancelled(here(request))).await;
                (answered.flatten(), term.ended.clone())
            }
            Way::There(peer, line) => {
                let user = self.registry.access.authenticate(front.peer(), request.headers());
                user.iter().for_each(|user| limits::called_by(user));
                // Tokens and impersonation are the writer's to judge. A certificate cannot be shown to it.
                if let Some(user) = self.registry.access.certificate_user(front.peer()) {
                    let token = format!("Bearer {}", self.registry.access.token_for(user));
                    let mut token = HeaderValue::try_from(token).map_err(Status::internal)?;
                    token.set_sensitive(true);
                    request.headers_mut().insert(AUTHORIZATION, token);
                } else if front.peer().is_some() && !request.headers().contains_key(AUTHORIZATION) {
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
        let changed_at = self.registry.store.changed_at(&self.definitions_collection);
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
                        Sort::Stream => self.relay.apart(&peer, upgrades).await,
                        _ => self.relay.shared(&peer).await,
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
        let found = timeout(PATIENCE, search).await;
        found.unwrap_or_else(|_| {
            let why = hindrance.or(self.replica.last_error().map(|trouble| trouble.to_string()));
            Err(unavailable(format_args!("no API server takes writes: {}", why.as_deref().unwrap_or("none answers"))))
        })
    }
}
