//! Tracks whether external clients are making requests, so that an advance of the clock can wait for a controller.

use std::sync::Arc;
use std::time::{Duration, Instant};

use coracle_registry::attributes::Target;
use parking_lot::Mutex;

/// The requests of all external clients.
#[derive(Default)]
pub(crate) struct ClientActivity(Arc<Mutex<Requests>>);

#[derive(Default)]
struct Requests {
    in_flight: usize,
    last_answered: Option<Instant>,
}

/// Counts one request as in flight until it is dropped.
pub(crate) struct InFlightRequest(Arc<Mutex<Requests>>);

impl ClientActivity {
    /// Counts a request, unless it is for a Lease. Leader election never stops, so it says nothing about other work.
    pub(crate) fn begin(&self, target: &Target) -> Option<InFlightRequest> {
        if target.resource.plural == "leases" && target.resource.group == "coordination.k8s.io" {
            return None;
        }
        self.0.lock().in_flight += 1;
        Some(InFlightRequest(self.0.clone()))
    }

    /// Returns how long no request has been in flight.
    pub(crate) fn quiet_for(&self) -> Duration {
        let requests = self.0.lock();
        if requests.in_flight > 0 {
            Duration::ZERO
        } else {
            requests.last_answered.map_or(Duration::MAX, |at| at.elapsed())
        }
    }
}

impl Drop for InFlightRequest {
    fn drop(&mut self) {
        let mut requests = self.0.lock();
        requests.in_flight -= 1;
        requests.last_answered = Some(Instant::now());
    }
}
