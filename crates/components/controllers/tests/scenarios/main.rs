//! The controllers against a real API server in memory. The tests report on pods, as an agent would.
#![expect(clippy::unwrap_used, reason = "a test may panic anywhere")]

mod batch;
mod fixtures;
mod interruptions;
mod ownership;
mod policies;
mod services;
mod workloads;
