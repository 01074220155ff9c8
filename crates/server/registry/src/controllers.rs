//! The work that the API server does by itself. Of several servers on one store, only the leader writes for these.

pub mod bootstrap;
pub mod definitions;
pub mod endpoints;
pub mod event_expiry;
