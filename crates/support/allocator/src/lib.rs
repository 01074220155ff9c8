//! The programs' memory allocator. It is a crate of its own so that it is optimised for speed, whatever the program is.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

use std::ffi::c_long;
use std::time::Duration;

const RELEASE_PERIOD: Duration = Duration::from_secs(2);
/// When a thread frees a block, it takes back the block's page unless it has this many pages of that size. Only that thread
/// can then return the page, so without a limit an idle one, such as the store's writer, keeps tens of megabytes.
const MAX_RECLAIMED_PAGES: c_long = 16;

/// Objects are trees of small allocations, and mimalloc makes those much faster than the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Returns free memory to the system, and never ends. By itself mimalloc does that only in the course of later work, so
/// a server that has gone quiet would stay at its largest size.
pub async fn release_periodically() {
    mimalloc::option_set(mimalloc::sys::mi_option_page_max_reclaim, MAX_RECLAIMED_PAGES);
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + RELEASE_PERIOD, RELEASE_PERIOD);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        mimalloc::collect(true);
    }
}
