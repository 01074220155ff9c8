//! The store's back end for several API servers, which keep one cluster in etcd. Internal: see `docs/stability.md`.
//!
//! A program parses [`EtcdFlags`], opens an [`Etcd`] from them, and hands that to the API server as its
//! [`SharedStorage`](coracle_store::SharedStorage).
//!
//! Every server holds all objects in its own index. One server, the leader, holds a lease in etcd and commits all
//! writes. The others are followers, which apply the leader's commits from a watch on etcd. The user docs and the log
//! call the leader "the writer". `docs/high-availability.md` describes the protocol and the keys.
//!
//! The leader stages and finishes writes with the store's own `Writer`, so this crate never decides whether a write
//! conflicts. It must not know Kubernetes' kinds, the API server or any other back end.
#![doc(hidden)]

mod client;
mod endpoints;
mod error;
mod flags;
mod follower;
mod keyspace;
mod layout;
mod leader;
mod member;
mod mirror;
mod probe;
mod proto;
mod replica;
mod restore;
mod state;
mod storage;
mod transactions;
mod writer_task;

pub use flags::{EtcdConnectionFlags, EtcdFlags};
pub use storage::Etcd;
