//! What components use to watch, decide and write back. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod backoff;
mod client;
mod context;
mod election;
mod error;
mod informer;
mod patch;
mod queue;
mod recorder;
mod transport;

pub use backoff::Backoff;
pub use client::{Client, Object};
pub use context::{Connection, Context};
pub use coracle_proto::v1::{DeleteOptions, Propagation, ResourceInfo, Selection};
pub use election::Election;
pub use informer::{Index, Informer, Informers, Subscription};
pub use patch::Patch;
pub use queue::{Next, Queue};
pub use recorder::Recorder;
pub use transport::Transport;
