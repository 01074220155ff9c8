//! Ordered commits, the in-memory index and watch history. Internal: see `docs/stability.md`.
//!
//! One writer checks each [`Write`], has the back end make it durable, and only then shows it to readers and
//! watchers. Reads never reach the back end.
#![doc(hidden)]

mod backend;
mod collection;
mod delivery;
mod etcd;
mod filter;
mod history;
mod index;
mod record;
mod store;
mod watch;
mod watchers;
mod writer;

pub use backend::{OpenError, Problem};
pub use collection::{Listing, Page, ReadError};
pub use etcd::{Etcd, EtcdError, EtcdTls, Membership, Peer, Replica, Summariser, Term, Writer};
pub use filter::Filter;
pub use record::{Content, Record, Summary};
pub use store::{Config, Contents, Store};
pub use watch::{Event, EventKind, Watch, WatchEnd};
pub use writer::{Change, CommitError, Parent, Write};
