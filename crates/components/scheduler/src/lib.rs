//! The scheduler: chooses a node for each pod that has none.
//!
//! [`run`] schedules pods, and [`explain`] says what every rule thinks of every node for one pod.
//!
//! The `planner` holds all state and decides without I/O. It takes a pod from the `queue`, runs the `algorithm` with
//! the `rules` against its copy of the `cluster`, and returns a plan. The `allocator` chooses the devices for a pod's
//! ResourceClaims. The `event_loop` feeds the planner watch events and hands its plans to the `writer`.
//!
//! The scheduler is an ordinary API client: it must not know the registry or the store. This crate is internal: see
//! `docs/stability.md`.
#![doc(hidden)]

mod algorithm;
mod allocator;
mod cluster;
mod config;
mod diagnosis;
mod event_loop;
mod explanation;
mod extended_resources;
#[cfg(test)]
mod fixtures;
mod framework;
mod metrics;
mod planner;
mod preemption;
mod queue;
mod rules;
mod writer;

pub use config::Config;
pub use event_loop::run;
pub use explanation::{Explanation, Verdict, explain};
