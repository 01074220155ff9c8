//! The kit, used as a test would use it.
#![cfg(test)]

mod cluster;
mod objects;
mod readme;
