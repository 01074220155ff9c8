//! What a client on the network can hold of the server, and for how long. `docs/limits.md` states each limit.

mod capacity;
mod idle;
mod reader;
mod sender;
mod whole;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use coracle_api::Result;
use coracle_registry::attributes::{Target, User, Verb};
use http::Method;
use http_body::Body as _;
use parking_lot::Mutex;
use tonic::body::Body;

use self::capacity::{Capacity, Load, Seat};
pub(crate) use self::idle::Activity;
pub(crate) use self::reader::{ReadProgress, Reply, StreamExecutor, while_read};
pub(crate) use self::sender::limit_body;
pub(crate) use self::whole::read_whole;

/// What the connections of one server share.
pub(crate) struct Limits {
    capacity: Arc<Capacity>,
    body_timeout: Duration,
    pub(crate) idle_timeout: Duration,
}

impl Limits {
    pub(crate) fn new(max_requests_inflight: usize, body_timeout: Duration, idle_timeout: Duration) -> Self {
        let capacity = Arc::new(Capacity::new(max_requests_inflight));
        Self { capacity, body_timeout, idle_timeout }
    }
}

/// One request, from its head to the last byte of its reply.
pub(crate) struct Exchange {
    limits: Arc<Limits>,
    _open: idle::Open,
    is_exempt: AtomicBool,
    /// Held until the reply begins.
    seat: Mutex<Option<Seat>>,
    load: Mutex<Option<Load>>,
}

impl Exchange {
    /// Begins an exchange on the connection whose activity this is.
    pub(crate) fn open(limits: Arc<Limits>, activity: Arc<Activity>) -> Self {
        Self {
            limits,
            _open: activity.open(),
            is_exempt: AtomicBool::new(false),
            seat: Mutex::default(),
            load: Mutex::default(),
        }
    }

    /// Lifts the limits if the caller is a component or a node. The cluster itself is never refused for want of room.
    pub(crate) fn exempt_if_cluster(&self, user: &User) {
        if user.is_component() || user.groups.iter().any(|group| group == "system:nodes") {
            self.is_exempt.store(true, Relaxed);
        }
    }

    /// Counts the request as in flight, or refuses it with 429.
    pub(crate) fn admit(&self, verb: Verb, target: &Target) -> Result<()> {
        let is_long = verb == Verb::Watch || matches!(&*target.subresource, "log" | "exec" | "attach" | "portforward");
        let is_lease = target.resource.plural == "leases" && target.resource.group == "coordination.k8s.io";
        let is_renewal = is_lease && matches!(verb, Verb::Get | Verb::Create | Verb::Update | Verb::Patch);
        let mut seat = self.seat.lock();
        if !(is_long || is_renewal || seat.is_some() || self.is_exempt.load(Relaxed)) {
            *seat = Some(self.limits.capacity.seat()?);
        }
        Ok(())
    }

    /// Counts a reply as held until the client has read it. Only that of a read can be refused, since a write is done.
    pub(crate) fn admit_reply(&self, method: &Method, body: &Body) -> Result<()> {
        let held = self.hold(body.size_hint().lower().try_into().unwrap_or(usize::MAX));
        if method == Method::GET { held } else { Ok(()) }
    }

    /// Stops counting the request as in flight, once its reply has begun.
    pub(crate) fn release_seat(&self) {
        *self.seat.lock() = None;
    }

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
