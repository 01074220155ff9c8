//! How a call to a runtime succeeds or fails.

use futures::future::BoxFuture;

/// The result of a call to a runtime. An error that is the caller's fault is a [`Rejection`].
pub type RuntimeFuture<'a, T = ()> = BoxFuture<'a, anyhow::Result<T>>;

/// An error whose cause is in the pod's spec or in a client's request, not in the runtime. A pod shows it as
/// `CreateContainerConfigError`, and a client gets it as 400 Bad Request.
#[derive(Debug)]
pub struct Rejection(pub String);

impl std::fmt::Display for Rejection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Rejection {}
