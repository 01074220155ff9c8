//! The test controls of an API server: faults, chaos, the journal and snapshots. Internal: see `docs/stability.md`.
//!
//! They plug in from outside, and neither the registry nor the API server knows this crate. A program calls
//! [`start_server`], which makes a [`Controls`] the server's interceptor and mounts `coracle.v1.ServerControl`.
#![doc(hidden)]

mod chaos;
mod client;
mod controls;
mod fault;
mod faults;
mod interceptor;
mod journal;
mod loading;
mod restore;
mod role;
mod server;
mod service;
mod snapshot;
mod watch;
mod writes;

pub use self::controls::Controls;
pub use self::server::start_server;
pub use self::writes::RecentWrite;
