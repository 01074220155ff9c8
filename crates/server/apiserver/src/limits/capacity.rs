//! How many requests may be in flight, and how much memory their bodies may take.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use coracle_api::{Details, Reason, Result, Status};
use parking_lot::Mutex;

/// A body or a reply up to this size is never refused for the memory that it takes.
pub(super) const SMALL_BYTES: usize = 32 << 10;
const MAX_BYTES: usize = 256 << 20;
/// So many are let in whatever their size, because one list can be larger than the whole allowance.
const ASSURED_LOADS: usize = 100;

pub(super) struct Capacity {
    most_requests: usize,
    requests: AtomicUsize,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    loads: usize,
    bytes: usize,
}

/// One request in flight.
pub(super) struct Seat(Arc<Capacity>);

/// One large body or reply in memory.
pub(super) struct Load {
    capacity: Arc<Capacity>,
    bytes: usize,
}

impl Capacity {
    /// Zero is no limit.
    pub(super) fn new(most_requests: usize) -> Self {
        let most_requests = if most_requests == 0 { usize::MAX } else { most_requests };
        Self { most_requests, requests: AtomicUsize::new(0), held: Mutex::default() }
    }

    pub(super) fn seat(self: &Arc<Self>) -> Result<Seat> {
        let taken = self.requests.fetch_update(Relaxed, Relaxed, |now| (now < self.most_requests).then_some(now + 1));
        taken.map(|_| Seat(self.clone())).map_err(|most| busy(format_args!("{most} requests are in flight")))
    }

    pub(super) fn load(self: &Arc<Self>, bytes: usize) -> Result<Load> {
        let mut held = self.held.lock();
        if held.loads >= ASSURED_LOADS && held.bytes >= MAX_BYTES {
            return Err(busy(format_args!("large bodies and unread replies fill {} MiB", MAX_BYTES >> 20)));
        }
        *held = Held { loads: held.loads + 1, bytes: held.bytes + bytes };
        Ok(Load { capacity: self.clone(), bytes })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Relaxed);
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        let mut held = self.capacity.held.lock();
        *held = Held { loads: held.loads - 1, bytes: held.bytes - self.bytes };
    }
}

fn busy(why: std::fmt::Arguments) -> Status {
    Status::new(Reason::TooManyRequests, format_args!("Too many requests, please try again later: {why}"))
        .with_details(Details { retry_after_seconds: Some(1), ..Details::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loads_are_refused_only_when_they_are_both_many_and_large() {
        for (bytes, fitting) in [(1 << 30, ASSURED_LOADS), (1 << 20, 256)] {
            let capacity = Arc::new(Capacity::new(0));
            let mut loads: Vec<Load> = std::iter::from_fn(|| capacity.load(bytes).ok()).take(1000).collect();
            assert_eq!(loads.len(), fitting);
            loads.pop();
            assert!(capacity.load(bytes).is_ok());
        }
    }
}
