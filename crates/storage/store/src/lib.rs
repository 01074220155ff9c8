//! The API server's object store: ordered commits, an in-memory index and watch history. Internal: see
//! `docs/stability.md`.
//!
//! [`Store`] is the entry point. It answers every read, list and watch from memory. All writes go through one
//! [`Writer`], which checks each [`Write`] and gives it the next revision. A back end then makes the batch durable,
//! and only after that do readers and watchers see it.
//!
//! A back end lives in a crate of its own, and a program hands it to the API server as one of two traits:
//!
//! - [`LocalStorage`] keeps one server's objects in a folder. It commits through a [`Backend`].
//! - [`SharedStorage`] keeps the objects of several servers, and elects the one that writes. Each server learns its
//!   role from a [`Replica`].
//!
//! This crate must not know any database, file format or network protocol. Nor does it parse objects: a body is
//! opaque bytes, and whatever a selector needs is in the [`Summary`] beside it. `docs/storage.md` has the design.
#![doc(hidden)]

mod backend;
mod body;
mod collection;
mod config;
mod delivery;
mod dump;
mod error;
mod fields;
mod filter;
mod history;
mod index;
mod local_writer;
mod record;
mod replica;
mod request;
mod storage;
mod store;
mod watch;
mod watcher;
mod watcher_set;
mod write;
mod write_queue;
mod writer;

pub use backend::{Backend, CollectionSnapshot, Mutation, Snapshot};
pub use body::Body;
pub use collection::{Changes, Listing, Page};
pub use config::Config;
pub use dump::Dump;
pub use error::{CommitError, ReadError};
pub use fields::Fields;
pub use filter::Filter;
pub use history::Transition;
pub use record::{Content, Record, SummariseFn, Summary};
pub use replica::{Leader, Peer, Replica, Term};
pub use request::WriteRequest;
pub use storage::{LocalStorage, SharedStorage};
pub use store::Store;
pub use watch::Watch;
pub use watcher::{Event, EventKind, WatchEnd};
pub use write::{Change, Parent, Write};
pub use write_queue::WriteReceiver;
pub use writer::{StagedBatch, Writer};
