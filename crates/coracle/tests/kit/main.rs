//! The kit, used as a test would use it.
#![cfg(test)]

mod autoscaling;
mod clock;
mod cluster;
mod containers;
mod controllers;
mod docker;
mod faults;
mod fixtures;
mod journal;
mod kube_fixtures;
mod mistakes;
mod nodes;
mod objects;
mod readme;
mod service_account;
mod snapshot;
mod time;
