//! The Common Expression Language as Kubernetes has it. No I/O. Internal: see `docs/stability.md`.
//!
//! It also has the patterns, formats and URLs that schemas share with it, each read as Go reads it.
//!
//! An [`Environment`] declares variables and compiles text to a [`Program`], which is evaluated over JSON
//! [`Bindings`] within a [`Budget`]. The checker and the evaluator are Coracle's own because both have to price every
//! step, and to see values through a schema.
#![doc(hidden)]

mod budget;
mod check;
mod eval;
pub mod formats;
mod library;
mod pattern;
mod program;
mod shape;
mod syntax;
mod types;
pub mod url;
mod value;

#[cfg(test)]
mod tests;

pub use budget::{Budget, EvalError};
pub use eval::Activation;
pub use library::{AccessCheck, Decision};
pub use pattern::Pattern;
pub use program::{Bindings, CompileError, Environment, Program};
pub use shape::Shape;

/// Runs one level of a recursion whose depth the input chooses, whatever is left of the thread's stack.
fn deeper<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 2 << 20, level)
}
