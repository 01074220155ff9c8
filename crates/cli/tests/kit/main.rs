//! The parts of the Rust kit that run the `coracle` program. Their tests are in this crate, because it builds the program.
#![cfg(test)]

mod child_process;
mod explore;

const PROGRAM: &str = env!("CARGO_BIN_EXE_coracle");
