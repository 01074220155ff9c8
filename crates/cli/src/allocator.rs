//! The programs' memory allocator.

use std::time::Duration;

const RELEASE_PERIOD: Duration = Duration::from_secs(2);

/// Objects are trees of small allocations, and mimalloc makes those much faster than the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Returns free memory to the system, and never ends. By itself mimalloc does that only in the course of later work, so
/// a server that has gone quiet would stay at its largest size.
pub(crate) async fn release_periodically() {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + RELEASE_PERIOD, RELEASE_PERIOD);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        mimalloc::collect(true);
    }
}
