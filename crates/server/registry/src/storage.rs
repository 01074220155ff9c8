//! The only module that holds the store. Everything else reads through a [`Reader`] and writes through [`Storage`].
//!
//! A write to an existing object names the revision that it was based on, and fails with [`WriteError::Conflict`] if
//! the object has changed. `Storage::guaranteed_update` is the one loop that retries such a write.

mod budgets;
pub mod clock;
mod cursor;
mod index_cache;
mod parents;
mod reader;
mod revision_cache;
mod size;
pub mod state;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use coracle_api::{ObjectKey, Reason, Result, Revision, Status};
use coracle_json::Value;
use coracle_store::{Change, CommitError, Content, Parent, Record, Store, Watch, Write};
use futures::FutureExt;
use futures::future::BoxFuture;

pub(crate) use self::budgets::Budgets;
pub(crate) use self::cursor::Cursor;
pub(crate) use self::index_cache::{Index, IndexCache, Parsed, Selected, Selection};
pub use self::reader::Reader;
pub(crate) use self::revision_cache::RevisionCache;
pub use self::state::State;
use crate::catalog::ResourceInfo;
use crate::conversion::Converter;
use crate::object::{Metadata, Object};
use crate::request::Request;

/// Why one attempt at a write did not succeed.
pub(crate) enum WriteError<E = Status> {
    /// Another write changed the object first. [`Storage::guaranteed_update`] reads the object again and retries.
    Conflict,
    /// Retrying would not help.
    Failed(E),
}

impl<E> From<E> for WriteError<E> {
    fn from(error: E) -> Self {
        Self::Failed(error)
    }
}

impl<E> WriteError<E> {
    /// Classifies a store error as a conflict or a failure. `convert` turns a failure into the caller's error type.
    fn from_commit(error: CommitError, convert: impl FnOnce(CommitError) -> E) -> Self {
        match error {
            CommitError::AlreadyExists | CommitError::NotFound | CommitError::Conflict => Self::Conflict,
            other => Self::Failed(convert(other)),
        }
    }
}

/// A stored object in the requested version, and the revision that a write based on it must expect.
pub(crate) struct CurrentObject {
    pub(crate) revision: Revision,
    pub(crate) value: Value,
}

/// Something that a write holds until the store has answered it, such as a reserved cluster IP.
///
/// A commit goes on when its client disconnects, so its guards are moved to a task of their own. The guards of a write
/// that never reaches the store are simply dropped.
pub trait CommitGuard: Send {
    /// Returns the work to do once the store has answered, with `error` if it refused. The client's reply waits for it.
    fn after_commit(self: Box<Self>, _error: Option<&CommitError>) -> Option<BoxFuture<'static, ()>> {
        None
    }
}

/// How a create or an update is committed.
#[derive(Default)]
pub(crate) struct CommitOptions {
    /// Returns what would be stored, and stores nothing.
    pub(crate) dry_run: bool,
    pub(crate) guards: Vec<Box<dyn CommitGuard>>,
}

impl CommitOptions {
    /// Returns the options for a write that has no commit guards.
    pub(crate) fn without_guards(dry_run: bool) -> Self {
        Self { dry_run, guards: Vec::new() }
    }
}

/// Writes to the store, converting each object to its storage version on the way.
pub struct Storage {
    store: Store,
    reader: Reader,
    converter: Converter,
    /// Whether a namespaced object needs its namespace, which is so while the NamespaceLifecycle plugin is on.
    requires_namespace: bool,
}

impl Storage {
    pub(crate) fn new(store: Store, converter: Converter, requires_namespace: bool) -> Self {
        Self { reader: Reader::new(store.clone()), store, converter, requires_namespace }
    }

    /// The read-only view of the same store.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// Calls `try_update` with the newest record at `key`, again and again until it does not report a conflict.
    ///
    /// `try_update` makes its writes with [`Self::update`] and [`Self::delete`], and passes their errors on.
    pub(crate) async fn guaranteed_update<T, E, F: Future<Output = Result<T, WriteError<E>>>>(
        &self,
        collection: &str,
        key: &ObjectKey,
        mut try_update: impl FnMut(Option<Arc<Record>>) -> F,
    ) -> Result<T, E> {
        loop {
            match try_update(self.store.get(collection, key)).await {
                Ok(outcome) => return Ok(outcome),
                Err(WriteError::Failed(error)) => return Err(error),
                Err(WriteError::Conflict) => tracing::debug!(collection, %key, "retrying a write after a conflict"),
            }
        }
    }

    /// Parses the record that [`Self::guaranteed_update`] found at `key`, in the request's version. It fails with 404
    /// if there is no record.
    pub(crate) async fn load(
        &self,
        request: &Request,
        key: &ObjectKey,
        record: Option<Arc<Record>>,
    ) -> Result<CurrentObject> {
        let record = record.ok_or_else(|| Status::not_found(request.resource(), &key.name))?;
        Ok(CurrentObject {
            revision: record.revision,
            value: self.converter.serve(&request.served, record).await?.value()?,
        })
    }

    /// Stores a new object and returns it as served. It fails if the deletion of one of `parents` has begun.
    pub(crate) async fn create(
        &self,
        request: &Request,
        object: Value,
        parents: Vec<Parent>,
        options: CommitOptions,
    ) -> Result<Object> {
        let key = object.key();
        self.put(request, None, object, parents, options).await.map_err(|error| match error {
            WriteError::Conflict => self.already_exists(request, &key),
            WriteError::Failed(error) => error,
        })
    }

    /// Replaces the object that has the revision `expect`, and returns the new one as served.
    pub(crate) fn update<'a>(
        &'a self,
        request: &'a Request,
        expect: Revision,
        object: Value,
        options: CommitOptions,
    ) -> impl Future<Output = Result<Object, WriteError>> + Send + use<'a> {
        self.put(request, Some(expect), object, Vec::new(), options)
    }

    /// Removes the object that has the revision `expect`, and returns its last state.
    pub(crate) async fn delete(
        &self,
        request: &Request,
        key: &ObjectKey,
        expect: Revision,
    ) -> Result<Object, WriteError> {
        let outcome = self.delete_record(request.served.collection.clone(), key.clone(), expect).await;
        self.finish_write(request, Some(expect), outcome).await
    }

    async fn put(
        &self,
        request: &Request,
        expect: Option<Revision>,
        object: Value,
        parents: Vec<Parent>,
        options: CommitOptions,
    ) -> Result<Object, WriteError> {
        let served = &*request.served;
        debug_assert!(served.kind.custom || coracle_schema::is_normal(&served.kind.schema, &object), "{object}");
        let key = object.key();
        let content = self.converter.to_content(served, &object).await?;
        if options.dry_run {
            if expect.is_none() && self.store.get(&served.collection, &key).is_some() {
                return Err(WriteError::Conflict);
            }
            // The answer goes through the storage version and back, as that of a real write does.
            let revision = object.meta_text("resourceVersion").parse().unwrap_or_default();
            let record = Record { key, revision, body: content.body.into(), summary: content.summary };
            return Ok(self.converter.serve(served, Arc::new(record)).await?);
        }
        let content = size::enforce_limit(self, served, &key, &object, content).await?;
        let write = Write { collection: served.collection.clone(), key, expect, change: Change::Put(content) };
        let commit = self.store.commit_with_parents(write, parents);
        // Freeing the parsed object before the wait for the disk lets the next request use the same memory while it is
        // still in the processor's cache.
        drop(object);
        let outcome = if options.guards.is_empty() {
            commit.await
        } else {
            let task = tokio::spawn(commit_with_guards(commit.boxed(), options.guards));
            task.await.unwrap_or(Err(CommitError::Closed))
        };
        self.finish_write(request, expect, outcome).await
    }

    /// Turns the store's answer into the client's, and reports a change to the request's interceptor.
    async fn finish_write(
        &self,
        request: &Request,
        expected: Option<Revision>,
        outcome: Result<Arc<Record>, CommitError>,
    ) -> Result<Object, WriteError> {
        let served = &*request.served;
        let record =
            outcome.map_err(|error| WriteError::from_commit(error, |error| commit_error_to_status(served, error)))?;
        // A write that changes nothing keeps its revision.
        if expected != Some(record.revision)
            && let Some(interceptor) = &request.context.interceptor
        {
            interceptor.committed(&record.key, expected.is_none());
        }
        Ok(self.converter.serve(served, record).await?)
    }

    fn already_exists(&self, request: &Request, key: &ObjectKey) -> Status {
        let mut error = Status::already_exists(request.resource(), &key.name);
        if self.store.get(&request.served.collection, key).is_some_and(|record| record.summary.is_deleting) {
            error.message.insert_str(0, "object is being deleted: ");
        }
        error
    }

    /// The collection and the key of each object without which a new one in `namespace` must not be created.
    pub fn parent_keys(&self, served: &ResourceInfo, namespace: &str) -> impl Iterator<Item = (Arc<str>, ObjectKey)> {
        parents::keys(served, Some(namespace).filter(|_| served.kind.namespaced && self.requires_namespace))
    }

    /// Looks up one of [`Self::parent_keys`]. The error is the answer to a create whose parent is missing.
    pub fn parent(&self, (collection, key): (Arc<str>, ObjectKey)) -> Result<Parent> {
        parents::find(&self.reader, collection, &key)
    }

    /// Stores content as it is, without conversion or the limit on size. `expect` is `None` if the record must be new.
    pub(crate) async fn put_record<E>(
        &self,
        collection: &str,
        key: &ObjectKey,
        expect: Option<Revision>,
        content: Content,
        convert_error: fn(CommitError) -> E,
    ) -> Result<(), WriteError<E>> {
        let write = Write { collection: collection.into(), key: key.clone(), expect, change: Change::Put(content) };
        self.store.commit(write).await.map(drop).map_err(|error| WriteError::from_commit(error, convert_error))
    }

    /// Stores a record that is not an object. `body` is called again after a conflict.
    pub async fn set_record(
        &self,
        collection: &str,
        key: &ObjectKey,
        body: &(dyn Fn() -> anyhow::Result<Bytes> + Sync),
    ) -> anyhow::Result<()> {
        self.guaranteed_update(collection, key, |record| async move {
            let content = Content { body: body()?, ..Content::default() };
            self.put_record(collection, key, record.map(|record| record.revision), content, anyhow::Error::from).await
        })
        .await
    }

    /// Submits the removal of the record that has the revision `expect`. Dropping the future does not cancel it.
    pub(crate) fn delete_record(
        &self,
        collection: Arc<str>,
        key: ObjectKey,
        expect: Revision,
    ) -> impl Future<Output = Result<Arc<Record>, CommitError>> + Send + use<> {
        self.store.commit(Write { collection, key, expect: Some(expect), change: Change::Delete })
    }

    /// Stores records in one commit, in place of any that have their keys. A record that a client writes at the same
    /// moment is overwritten in a later commit, so that the others are not left without it.
    ///
    /// Returns the errors of the writes that were skipped because the deletion of a parent had begun.
    pub async fn overwrite_together(&self, mut writes: Vec<(Write, Vec<Parent>)>) -> Result<Vec<CommitError>> {
        for (write, _) in &mut writes {
            write.expect = self.store.get(&write.collection, &write.key).map(|record| record.revision);
        }
        let outcomes = self.store.commit_batch_with_parents(writes.clone()).await;
        let mut skipped = Vec::new();
        for ((write, parents), outcome) in writes.iter().zip(outcomes) {
            let classify = |error| WriteError::from_commit(error, std::convert::identity);
            let retry = |record: Option<Arc<Record>>| {
                let write = Write { expect: record.map(|record| record.revision), ..write.clone() };
                self.store.commit_with_parents(write, parents.clone()).map(move |outcome| outcome.map_err(classify))
            };
            let outcome = match outcome.map_err(classify) {
                Ok(record) => Ok(record),
                Err(WriteError::Conflict) => self.guaranteed_update(&write.collection, &write.key, retry).await,
                Err(WriteError::Failed(error)) => Err(error),
            };
            match outcome {
                Ok(_) => {}
                Err(error @ CommitError::ParentDeleted { .. }) => skipped.push(error),
                Err(error) => return Err(Status::internal(error)),
            }
        }
        Ok(skipped)
    }

    /// Stores records that do not exist yet, in one commit.
    pub(crate) async fn create_together(&self, writes: Vec<Write>) -> Result<()> {
        let outcomes = self.store.commit_batch(writes).await;
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)).map_err(Status::internal)
    }

    /// Makes [`Self::wait_for_delivery`] wait for this watch too.
    pub(crate) fn track_delivery(&self, watch: &Watch) {
        self.store.track_delivery(watch);
    }

    /// Waits, for at most `timeout`, until the tracked watches have taken every change.
    pub(crate) async fn wait_for_delivery(&self, timeout: Duration) {
        self.store.wait_for_delivery(timeout).await;
    }

    /// Ends the watches of a collection, so that their clients list it again.
    pub(crate) fn end_watches(&self, collection: &str) {
        self.store.end_watches(collection);
    }

    /// Frees the past versions of a collection's objects.
    pub(crate) fn compact(&self, collection: &str) {
        self.store.compact(collection);
    }

    /// Ends all watches, finishes the writes under way and releases the back end.
    pub async fn close(&self) {
        self.store.close().await;
    }
}

async fn commit_with_guards(
    commit: BoxFuture<'static, Result<Arc<Record>, CommitError>>,
    guards: Vec<Box<dyn CommitGuard>>,
) -> Result<Arc<Record>, CommitError> {
    let outcome = commit.await;
    for guard in guards {
        if let Some(work) = guard.after_commit(outcome.as_ref().err()) {
            work.await;
        }
    }
    outcome
}

/// Converts a store error other than a conflict into the error for the client.
fn commit_error_to_status(served: &ResourceInfo, error: CommitError) -> Status {
    match error {
        CommitError::ParentDeleted { key, parent } => parents::parent_deleted_error(served, &key, &parent),
        CommitError::Failed(why) => Status::internal(format_args!("the write was not stored: {why}")),
        CommitError::Interrupted(_) => Status::new(Reason::Timeout, error),
        CommitError::Closed => Status::new(Reason::ServiceUnavailable, "the server is stopping"),
        CommitError::AlreadyExists | CommitError::NotFound | CommitError::Conflict => Status::internal(error),
    }
}
