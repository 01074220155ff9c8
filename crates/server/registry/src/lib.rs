//! The registry: everything that Coracle's API server does with a request once it has been parsed. Internal: see
//! `docs/stability.md`.
//!
//! The entry point is [`Registry`]. A caller makes a [`request::RequestContext`] for an authenticated user, turns it
//! into a [`request::Request`] with [`Registry::authorize`], and passes that to one of the verbs.
//!
//! This crate knows no HTTP, gRPC or command line. It calls webhooks through [`webhook::WebhookClient`], and the test
//! controls observe it through [`request::Interceptor`].
//!
//! The modules are layers. Each imports only from those before it:
//!
//! | Modules | Job |
//! |---|---|
//! | `resources`, `errors`, `x509`, `webhook` | Constants, common errors, certificates, and the webhook client's trait |
//! | `attributes` | The user, verb, target and options of a request |
//! | `object`, `catalog` | Stored bytes with their summary, and the kinds that are served |
//! | `request` | The request context, the authorized request, and the decoding of its body |
//! | `conversion`, `storage` | Versions of a kind, and the only holder of the store |
//! | `api_services` | The stored APIServices, parsed |
//! | `authn`, `authz` | Who the caller is, and what they may do |
//! | `admission` | The admission plugins, in one ordered list |
//! | `hooks` | What is particular to one kind and needs the server's state |
//! | `verbs` | Create, update, delete, read and watch, for any kind |
//! | `subresources` | A handler for each route that is not a plain verb |
//! | `config`, `dispatch` | [`Registry`], which assembles the layers and picks a verb or a handler |
//! | `controllers` | The server's own background work |
#![doc(hidden)]

pub mod admission;
pub mod api_services;
pub mod attributes;
pub mod authn;
pub mod authz;
pub mod catalog;
mod config;
pub mod controllers;
mod conversion;
mod dispatch;
pub mod errors;
mod hooks;
pub mod object;
pub mod request;
pub mod resources;
pub mod storage;
pub mod subresources;
pub mod verbs;
pub mod webhook;
pub mod x509;

pub use self::config::RegistryConfig;
pub use self::dispatch::{Registry, RegistryDependencies};
