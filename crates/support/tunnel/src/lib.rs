//! Multiplexes sessions for logs, `exec` and `port-forward` over the one gRPC stream that an agent opens to the API
//! server. Both ends use this same code.
//!
//! The entry point is [`Tunnel`]. It gives out a [`Session`] for each request. The crate only produces and consumes
//! frames: it must not know sockets, gRPC, or what a session is for.
//!
//! The tunnel has flow control of its own. Under HTTP/2's, a stream that is not read uses up the window of its whole
//! connection, which also carries the node's heartbeats. So frames are always read at once, and each session may only
//! send as many frames as it has credits. The receiver returns the credits as it reads, which keeps the queues short.
//!
//! The crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod session;
mod slot;
mod state;
#[cfg(test)]
mod tests;
mod tunnel;

pub use coracle_proto::v1::node_frame::Content;

pub use self::session::{Session, SessionReceiver, SessionSender};
pub use self::slot::CHUNK_BYTES;
pub use self::tunnel::{MAX_SESSIONS, Tunnel};
