//! The Common Expression Language (CEL), with the libraries and cost model that Kubernetes uses.
//!
//! An [`Environment`] declares variables and compiles text to a [`Program`], which is evaluated over JSON [`Bindings`]
//! within a [`Budget`]. The checker and the interpreter are Coracle's own, because both must compute the cost of every
//! step and must read values through a schema.
//!
//! The crate also has the regular expressions ([`Pattern`]), [`formats`] and [`url`] parser that schema validation
//! shares with CEL. Each accepts what Go accepts. The crate does no I/O and depends on no kind.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod budget;
mod check;
mod compile_error;
pub mod device;
mod environment;
mod eval;
pub mod formats;
mod identifier;
mod library;
mod pattern;
mod shape;
mod syntax;
mod type_info;
mod types;
pub mod url;
mod value;

#[cfg(test)]
mod tests;

pub use budget::{Budget, EvalError};
pub use compile_error::CompileError;
pub use environment::Environment;
pub use eval::{Activation, Bindings, Program};
pub use library::{AccessCheck, Decision};
pub use pattern::Pattern;

pub use shape::Shape;

/// Runs one level of a recursion whose depth depends on the input. It grows the stack if little is left, so that a
/// deeply nested expression cannot overflow it.
fn with_stack_growth<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 2 << 20, level)
}
