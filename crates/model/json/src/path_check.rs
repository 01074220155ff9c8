//! A hook with which debug builds catch misspelt field paths.
//!
//! A dotted path that names no field reads as null, so a typo in one would otherwise go unnoticed. This crate knows no
//! schemas, so the caller supplies the check and attaches it to each object that it covers.

use std::panic::RefUnwindSafe;

/// An assertion about the dotted paths that start at one type of object.
///
/// Once it is attached to an object with [`Map::set_path_check`](crate::Map::set_path_check), it is run for every path
/// that [`Value::at`](crate::Value::at) does not find there.
pub struct PathCheck(Box<dyn Fn(&str) + Send + Sync + RefUnwindSafe>);

impl PathCheck {
    /// Wraps a function that panics if it is given a path that the type does not have.
    pub fn new(assert_exists: impl Fn(&str) + Send + Sync + RefUnwindSafe + 'static) -> Self {
        Self(Box::new(assert_exists))
    }

    /// Runs the assertion on one path.
    pub fn run(&self, path: &str) {
        (self.0)(path);
    }
}
