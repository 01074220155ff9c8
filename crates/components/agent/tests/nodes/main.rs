//! Agents and the node controller together, against a real API server in memory.
#![expect(clippy::unwrap_used, reason = "a test may panic anywhere")]

mod eviction;
mod fixtures;
mod health;
mod logs;
mod pods;
mod registration;
