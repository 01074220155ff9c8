//! The kit, used as a test would use it.
#![cfg(test)]

mod cluster;
mod containers;
mod nodes;
mod objects;
mod readme;
mod stage;
mod time;
