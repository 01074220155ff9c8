//! A write on its way to the writer, together with the channel for its result.

use std::sync::Arc;

use coracle_api::ObjectKey;
use tokio::sync::oneshot;
use tracing::{Level, Span};

use crate::error::CommitError;
use crate::record::Record;
use crate::write::{Parent, Write};

pub(crate) type CommitResult = Result<Arc<Record>, CommitError>;

/// A write whose caller is waiting for the result. If it is dropped, the caller gets [`CommitError::Closed`].
pub struct WriteRequest {
    pub(crate) write: Write,
    pub(crate) parents: Vec<Parent>,
    pub(crate) responder: Responder,
}

impl WriteRequest {
    /// Returns the request and the receiver of its result. Call it on the caller's task, whose span it captures.
    pub(crate) fn new(write: Write, parents: Vec<Parent>) -> (Self, oneshot::Receiver<CommitResult>) {
        let (sender, receiver) = oneshot::channel();
        let trace = tracing::enabled!(Level::DEBUG).then(|| {
            Box::new(Trace { span: Span::current(), collection: write.collection.clone(), key: write.key.clone() })
        });
        (Self { write, parents, responder: Responder { sender, trace } }, receiver)
    }

    /// Returns the key of the object to be written.
    pub fn key(&self) -> &ObjectKey {
        &self.write.key
    }

    /// Answers the caller with `error`, without staging the write.
    pub fn reject(self, error: CommitError) {
        self.responder.respond(Err(error));
    }
}

/// Sends the result of one write to its caller.
pub(crate) struct Responder {
    sender: oneshot::Sender<CommitResult>,
    /// This is `None` unless debug logging is on, so that a write normally pays nothing for it.
    trace: Option<Box<Trace>>,
}

/// What is needed to log a write's result inside the span of the request that made it. The writer runs on another
/// thread or task, where that span is not the current one.
struct Trace {
    span: Span,
    collection: Arc<str>,
    key: ObjectKey,
}

impl Responder {
    pub(crate) fn respond(self, result: CommitResult) {
        if let Some(trace) = self.trace {
            let Trace { span, collection, key } = *trace;
            match &result {
                Ok(record) => {
                    tracing::debug!(parent: &span, %collection, %key, revision = record.revision.0, "write succeeded");
                }
                Err(error) => tracing::debug!(parent: &span, %collection, %key, %error, "write failed"),
            }
        }
        // Sending fails only if the caller has stopped waiting.
        let _ = self.sender.send(result);
    }
}
