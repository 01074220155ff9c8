//! Commits for a store that belongs to one server: the writer, with a blocking back end between its two steps.

use crate::backend::{Backend, Mutation};
use crate::error::CommitError;
use crate::request::WriteRequest;
use crate::writer::Writer;

/// The fields are dropped in order, so watches end before the back end, which may be slow, is closed.
pub(crate) struct LocalWriter {
    writer: Writer,
    /// A store that keeps its objects only in memory has no back end.
    backend: Option<Box<dyn Backend>>,
    /// The back end's first error. After a failed write or sync, nobody knows what is on disk, so every later write
    /// is refused with the same error.
    failure: Option<CommitError>,
}

impl LocalWriter {
    pub(crate) fn new(writer: Writer, backend: Option<Box<dyn Backend>>) -> Self {
        Self { writer, backend, failure: None }
    }

    /// Commits the requests as one batch, and answers them.
    pub(crate) fn commit(&mut self, requests: Vec<WriteRequest>) {
        let batch = self.writer.stage(requests);
        let stored = self.store(batch.mutations());
        self.writer.finish(batch, stored);
    }

    fn store(&mut self, mutations: &[Mutation]) -> Result<(), CommitError> {
        if self.failure.is_none()
            && !mutations.is_empty()
            && let Some(backend) = &mut self.backend
            && let Err(error) = backend.commit(mutations)
        {
            tracing::error!(%error, "storage failed; refusing writes until a restart");
            let failure = CommitError::Failed(error.to_string());
            self.writer.report_failure(failure.clone());
            self.failure = Some(failure);
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}
