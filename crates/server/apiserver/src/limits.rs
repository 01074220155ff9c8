//! Limits on how much of the server a network client can occupy, and for how long. `docs/limits.md` states each limit.

mod capacity;
mod collect;
mod request_body;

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

use self::capacity::{Capacity, InFlightPermit, MemoryPermit};
pub(crate) use self::collect::collect_body;
pub(crate) use self::request_body::limit_body;

/// The limits that all connections of one server share.
pub(crate) struct Limits {
    capacity: Arc<Capacity>,
    body_timeout: Duration,
    pub(crate) idle_timeout: Duration,
}

impl Limits {
    /// Creates the limits from their flags. A `max_requests_inflight` of zero means no limit.
    pub(crate) fn new(max_requests_inflight: usize, body_timeout: Duration, idle_timeout: Duration) -> Self {
        let capacity = Arc::new(Capacity::new(max_requests_inflight));
        Self { capacity, body_timeout, idle_timeout }
    }
}

/// One request's share of the limits. It lives from the request's head until the last byte of its response, and
/// dropping it releases everything that the request holds.
pub(crate) struct ActiveRequest {
    limits: Arc<Limits>,
    is_exempt: AtomicBool,
    /// This permit is held until the response starts.
    in_flight_permit: Mutex<Option<InFlightPermit>>,
    memory_permit: Mutex<Option<MemoryPermit>>,
}

impl ActiveRequest {
    pub(crate) fn new(limits: Arc<Limits>) -> Self {
        Self {
            limits,
            is_exempt: AtomicBool::new(false),
            in_flight_permit: Mutex::default(),
            memory_permit: Mutex::default(),
        }
    }

    /// Exempts the request from the limits if the caller is a component or a node, so that an overload by clients
    /// cannot stop the cluster itself.
    pub(crate) fn exempt_if_system_user(&self, user: &User) {
        if user.is_component() || user.groups.iter().any(|group| group == "system:nodes") {
            self.is_exempt.store(true, Relaxed);
        }
    }

    /// Counts the request as in flight, or rejects it with 429. Long-running requests are not counted. Neither are
    /// lease renewals, because rejecting them would make leaders lose their leases.
    pub(crate) fn admit(&self, verb: Verb, target: &Target) -> Result<()> {
        let is_long_running =
            verb == Verb::Watch || matches!(&*target.subresource, "log" | "exec" | "attach" | "portforward");
        let is_lease = target.resource.plural == "leases" && target.resource.group == "coordination.k8s.io";
        let is_renewal = is_lease && matches!(verb, Verb::Get | Verb::Create | Verb::Update | Verb::Patch);
        let mut in_flight_permit = self.in_flight_permit.lock();
        if !(is_long_running || is_renewal || in_flight_permit.is_some() || self.is_exempt.load(Relaxed)) {
            *in_flight_permit = Some(self.limits.capacity.acquire_in_flight()?);
        }
        Ok(())
    }

    /// Reserves memory for a response until the client has read it. Only the response to a GET can be rejected, because
    /// a write has already taken effect.
    pub(crate) fn admit_response(&self, method: &Method, body: &Body) -> Result<()> {
        let reserved = self.reserve_memory(body.size_hint().lower().try_into().unwrap_or(usize::MAX));
        if method == Method::GET { reserved } else { Ok(()) }
    }

    /// Stops counting the request as in flight. It is called when the response starts.
    pub(crate) fn release_in_flight_permit(&self) {
        *self.in_flight_permit.lock() = None;
    }

    /// Reserves `bytes` of memory for this request, replacing its previous reservation.
    fn reserve_memory(&self, bytes: usize) -> Result<()> {
        if bytes <= capacity::MAX_UNCOUNTED_BYTES || self.is_exempt.load(Relaxed) {
            return Ok(());
        }
        let mut memory_permit = self.memory_permit.lock();
        *memory_permit = None;
        *memory_permit = Some(self.limits.capacity.acquire_memory(bytes)?);
        Ok(())
    }
}
