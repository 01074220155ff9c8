//! The test controls of an API server: faults, chaos, the journal and snapshots. Internal: see `docs/stability.md`.
//!
//! The controls plug in from outside: neither the registry nor the API server knows this crate. A program calls
//! [`start_server`], which makes a [`Controls`] the server's interceptor and mounts `coracle.v1.ServerControl`.
//!
//! `interceptor` follows each request, and `service` answers the control calls. This crate must not know the
//! scheduler, the controllers, the agent or any storage back end.
#![doc(hidden)]

mod activity;
mod chaos;
mod client;
mod controls;
mod fault;
mod injector;
mod interceptor;
mod journal;
mod open_watches;
mod recent_writes;
mod restore;
mod restore_barrier;
mod role;
mod server;
mod service;
mod snapshot;
mod watch;

pub use self::controls::Controls;
pub use self::recent_writes::RecentWrite;
pub use self::server::start_server;
