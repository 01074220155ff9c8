//! Informers: local caches of the API server's objects, each kept current by a watch.
//!
//! A [`reflector`] lists and watches one resource and feeds a [`cache`], which maintains indexes and calls handlers.
//! An [`untyped`] informer owns both. None of this code is generic, so it is compiled once however many kinds are
//! watched. The [`typed`] wrapper adds only a function that decodes an object and a downcast of what the cache returns.

mod cache;
pub(crate) mod factory;
mod interner;
pub(crate) mod object;
mod progress;
mod reflector;
pub(crate) mod typed;
pub(crate) mod untyped;
