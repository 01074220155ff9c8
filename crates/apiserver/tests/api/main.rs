//! The API server, driven as its clients drive it.
#![expect(clippy::unwrap_used, reason = "a test may panic anywhere")]

mod admission;
