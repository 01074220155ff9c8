//! What a client on the network can hold of the server, and for how long. `docs/limits.md` states each limit.
//!
//! The exchange is task-local, so the hooks take no argument for it, and do nothing for a call from this process.

mod capacity;
mod idle;
mod reader;
mod sender;
mod whole;

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use coracle_api::Result;
use http::{Method, Request, Response};
use http_body::Body as _;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tonic::body::Body;
use tower::Service as _;

use self::capacity::{Capacity, Load, Seat};
pub(crate) use self::idle::Activity;
pub(crate) use self::reader::{Streams, while_read};
pub(crate) use self::sender::refusal_within;
pub(crate) use self::whole::read_whole;
use crate::access::User;
use crate::registry::{Target, Verb};
use crate::{Config, Front};

tokio::task_local! {
    static EXCHANGE: Arc<Exchange>;
}

/// What the connections of one server share.
pub(crate) struct Limits {
    capacity: Arc<Capacity>,
    body_timeout: Duration,
    pub(crate) idle_timeout: Duration,
}

impl Limits {
    pub(crate) fn new(config: &Config) -> Self {
        let capacity = Arc::new(Capacity::new(config.max_requests_inflight));
        Self { capacity, body_timeout: config.body_timeout, idle_timeout: config.idle_timeout }
    }
}

/// One connection's way to the front.
#[derive(Clone)]
pub(crate) struct Guarded {
    pub(crate) front: Front,
    pub(crate) limits: Arc<Limits>,
    pub(crate) activity: Arc<Activity>,
}

/// One request, from its head to the last byte of its reply.
struct Exchange {
    limits: Arc<Limits>,
    _open: idle::Open,
    is_exempt: AtomicBool,
    /// Held until the reply begins.
    seat: Mutex<Option<Seat>>,
    load: Mutex<Option<Load>>,
}

impl Exchange {
    /// Counts `bytes` as held by this exchange, in place of what it held before.
    fn hold(&self, bytes: usize) -> Result<()> {
        if bytes <= capacity::SMALL_BYTES || self.is_exempt.load(Relaxed) {
            return Ok(());
        }
        let mut load = self.load.lock();
        *load = None;
        *load = Some(self.limits.capacity.load(bytes)?);
        Ok(())
    }
}

impl hyper::service::Service<Request<Incoming>> for Guarded {
    type Response = Response<reader::Reply>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let Self { mut front, limits, activity } = self.clone();
        // The exchange opens only once hyper turns to it, which it does not while an earlier reply is unread.
        Box::pin(async move {
            let (is_exempt, seat, load) = Default::default();
            let exchange = Arc::new(Exchange { limits, _open: activity.open(), is_exempt, seat, load });
            let request = sender::bound(request, &exchange);
            let answer = EXCHANGE.sync_scope(exchange.clone(), || front.call(request));
            let response = EXCHANGE.scope(exchange.clone(), answer).await?;
            *exchange.seat.lock() = None;
            Ok(response.map(|body| reader::Reply::new(body, exchange)))
        })
    }
}

/// Tells who is calling. The cluster's own components are never refused for want of room.
pub(crate) fn called_by(user: &User) {
    if user.is_component() || user.groups.iter().any(|group| group == "system:nodes") {
        let _ = EXCHANGE.try_with(|exchange| exchange.is_exempt.store(true, Relaxed));
    }
}

/// Counts the request as in flight, or refuses it with 429.
pub(crate) fn admit(verb: Verb, target: &Target) -> Result<()> {
    let is_long = verb == Verb::Watch || matches!(&*target.subresource, "log" | "exec" | "attach" | "portforward");
    let is_lease = target.resource.plural == "leases" && target.resource.group == "coordination.k8s.io";
    let is_renewal = is_lease && matches!(verb, Verb::Get | Verb::Create | Verb::Update | Verb::Patch);
    let seat = |exchange: &Arc<Exchange>| {
        let mut seat = exchange.seat.lock();
        if !(is_long || is_renewal || seat.is_some() || exchange.is_exempt.load(Relaxed)) {
            *seat = Some(exchange.limits.capacity.seat()?);
        }
        Ok(())
    };
    EXCHANGE.try_with(seat).unwrap_or(Ok(()))
}

/// Counts a reply as held until the client has read it. Only that of a read can be refused, since a write is done.
pub(crate) fn admit_reply(method: &Method, body: &Body) -> Result<()> {
    let bytes = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
    let held = EXCHANGE.try_with(|exchange| exchange.hold(bytes)).unwrap_or(Ok(()));
    if method == Method::GET { held } else { Ok(()) }
}
