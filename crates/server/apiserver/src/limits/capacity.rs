//! Limits the number of requests in flight, and the memory that their bodies and responses use.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use coracle_api::{Details, Reason, Result, Status};
use parking_lot::Mutex;

/// A body or a reply up to this size is never refused for the memory that it takes.
pub(super) const MAX_UNCOUNTED_BYTES: usize = 32 << 10;
/// The memory that large bodies and unread responses may use in total.
const MAX_BYTES: usize = 256 << 20;
/// This many memory permits are granted whatever their size, because a single list can be larger than [`MAX_BYTES`].
const GUARANTEED_MEMORY_PERMITS: usize = 100;

/// The counters behind both limits.
pub(super) struct Capacity {
    max_requests: usize,
    requests: AtomicUsize,
    memory: Mutex<MemoryUsage>,
}

#[derive(Default)]
struct MemoryUsage {
    permits: usize,
    bytes: usize,
}

/// Counts one request as in flight until it is dropped.
pub(super) struct InFlightPermit(Arc<Capacity>);

/// Counts one large body or response as in memory until it is dropped.
pub(super) struct MemoryPermit {
    capacity: Arc<Capacity>,
    bytes: usize,
}

impl Capacity {
    /// Creates the counters. A `max_requests` of zero means no limit.
    pub(super) fn new(max_requests: usize) -> Self {
        let max_requests = if max_requests == 0 { usize::MAX } else { max_requests };
        Self { max_requests, requests: AtomicUsize::new(0), memory: Mutex::default() }
    }

    /// Returns a permit for one more request, or a 429 error.
    pub(super) fn acquire_in_flight(self: &Arc<Self>) -> Result<InFlightPermit> {
        let acquired =
            self.requests.fetch_update(Relaxed, Relaxed, |count| (count < self.max_requests).then_some(count + 1));
        acquired
            .map(|_| InFlightPermit(self.clone()))
            .map_err(|count| too_many_requests(format_args!("{count} requests are in flight")))
    }

    /// Returns a permit for `bytes` of memory, or a 429 error.
    pub(super) fn acquire_memory(self: &Arc<Self>, bytes: usize) -> Result<MemoryPermit> {
        let mut memory = self.memory.lock();
        if memory.permits >= GUARANTEED_MEMORY_PERMITS && memory.bytes >= MAX_BYTES {
            return Err(too_many_requests(format_args!(
                "large bodies and unread replies fill {} MiB",
                MAX_BYTES >> 20
            )));
        }
        *memory = MemoryUsage { permits: memory.permits + 1, bytes: memory.bytes + bytes };
        Ok(MemoryPermit { capacity: self.clone(), bytes })
    }
}

impl Drop for InFlightPermit {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Relaxed);
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        let mut memory = self.capacity.memory.lock();
        *memory = MemoryUsage { permits: memory.permits - 1, bytes: memory.bytes - self.bytes };
    }
}

fn too_many_requests(reason: std::fmt::Arguments) -> Status {
    Status::new(Reason::TooManyRequests, format_args!("Too many requests, please try again later: {reason}"))
        .with_details(Details { retry_after_seconds: Some(1), ..Details::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_permits_are_refused_only_when_both_the_count_and_the_size_are_exceeded() {
        for (bytes, expected_permits) in [(1 << 30, GUARANTEED_MEMORY_PERMITS), (1 << 20, 256)] {
            let capacity = Arc::new(Capacity::new(0));
            let mut permits: Vec<MemoryPermit> =
                std::iter::from_fn(|| capacity.acquire_memory(bytes).ok()).take(1000).collect();
            assert_eq!(permits.len(), expected_permits);
            permits.pop();
            assert!(capacity.acquire_memory(bytes).is_ok());
        }
    }
}
