//! Between the form in which objects are served and the form in which they are stored.

use std::sync::Arc;

use coracle_api::{ObjectKey, Reason, Result, Revision, Status};
use coracle_json::Value;
use coracle_store::{Change, CommitError, Parent, Record, Write};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::service_addresses::Reservation;
use super::{MAX_BODY_BYTES, Registry, Request, too_large};
use crate::catalog::Served;
use crate::metadata::Metadata;
use crate::object::{self, Object};
use crate::{control, custom};

/// A stored object in the requested version, and the revision that a write based on it must expect.
pub(super) struct Current {
    pub(super) revision: Revision,
    pub(super) value: Value,
}

/// A write that is ready for the store.
pub(super) struct Commit<'a> {
    /// `None` for a create.
    pub(super) expect: Option<Revision>,
    pub(super) object: &'a Value,
    pub(super) dry_run: bool,
    pub(super) reservation: Option<Reservation>,
    /// Empty except for a create.
    pub(super) parents: Vec<Parent>,
}

impl<'a> Commit<'a> {
    pub(super) fn over(current: &Current, object: &'a Value, dry_run: bool) -> Self {
        Self { expect: Some(current.revision), object, dry_run, reservation: None, parents: Vec::new() }
    }
}

/// A write that no longer needs its parsed objects. Freeing them before the wait for the disk lets the next request
/// use the same memory while it is still in the processor's cache.
pub(super) enum Submitted {
    Settled(Option<Object>),
    Waiting { expect: Option<Revision>, outcome: BoxFuture<'static, Result<Arc<Record>, CommitError>> },
}

fn is_current(served: &Served, object: &Object) -> bool {
    (served.definition.is_none() || object.revision() > served.current_since) && object.is_in(&served.api_version)
}

impl Registry {
    /// A stored object as it is, for the server's own decisions.
    pub(crate) fn peek(&self, collection: &str, key: &ObjectKey) -> Result<Option<Value>> {
        self.store.get(collection, key).map(|record| Object(record).value()).transpose()
    }

    pub(crate) fn peek_all(&self, collection: &str, namespace: Option<&str>) -> Result<Vec<Value>> {
        self.store.all(collection, namespace).into_iter().map(|record| Object(record).value()).collect()
    }

    pub(super) async fn load(&self, served: &Served, key: &ObjectKey) -> Result<Option<Current>> {
        let Some(record) = self.store.get(&served.collection, key) else { return Ok(None) };
        Ok(Some(Current { revision: record.revision, value: self.serve(served, record).await?.value()? }))
    }

    pub(super) async fn load_existing(&self, request: &Request, key: &ObjectKey) -> Result<Current> {
        self.load(&request.served, key).await?.ok_or_else(|| Status::not_found(request.resource(), &key.name))
    }

    pub(crate) async fn serve(&self, served: &Served, record: Arc<Record>) -> Result<Object> {
        let mut objects = [Object(record)];
        if !is_current(served, &objects[0]) {
            // Boxed, to keep conversion out of the state of every request and watch.
            Box::pin(self.serve_all(served, &mut objects)).await?;
        }
        let [object] = objects;
        Ok(object)
    }

    /// Brings stored objects to the requested version. Most are already in it, and are not even parsed.
    pub(super) async fn serve_all(&self, served: &Served, objects: &mut [Object]) -> Result<()> {
        let stale: Vec<&mut Object> = objects.iter_mut().filter(|object| !is_current(served, object)).collect();
        if let Some(definition) = served.definition.as_ref().filter(|_| !stale.is_empty()) {
            let mut values = stale.iter().map(|object| object.value()).collect::<Result<Vec<_>>>()?;
            Box::pin(custom::to_served(self, definition, &served.kind, &mut values)).await?;
            stale.into_iter().zip(values).for_each(|(object, value)| *object = Object::of(&value));
            return Ok(());
        }
        for object in stale {
            let mut value = object.value()?;
            served.kind.strategy.to_served(&mut value);
            value["apiVersion"] = served.api_version.as_str().into();
            *object = Object::of(&value);
        }
        Ok(())
    }

    pub(super) async fn to_content(&self, served: &Served, object: &Value) -> Result<coracle_store::Content> {
        let mut converted = None;
        if let Some(definition) = &served.definition {
            Box::pin(custom::to_stored(self, definition, served, converted.insert(object.clone()))).await?;
        } else if served.kind.stored_as != served.kind.resource {
            let stored = converted.insert(object.clone());
            served.kind.strategy.to_stored(stored);
            stored["apiVersion"] = served.kind.stored_as.api_version().into();
        }
        let stored = converted.as_ref().unwrap_or(object);
        let mut content = object::encode(stored);
        if content.body.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        if !served.kind.custom {
            content.summary.fields = served.stored.strategy.fields(stored);
        }
        Ok(content)
    }

    /// Stores an object and returns it as served, or `None` if another write got there first.
    pub(super) async fn put(&self, served: &Served, commit: Commit<'_>) -> Result<Option<Object>> {
        self.settle(served, self.submit(served, commit).await?).await
    }

    /// The first half of [`Self::put`].
    pub(super) async fn submit(&self, served: &Served, commit: Commit<'_>) -> Result<Submitted> {
        let Commit { expect, object, dry_run, reservation, parents } = commit;
        debug_assert!(served.kind.custom || coracle_schema::is_normal(&served.kind.schema, object), "{object}");
        let (key, content) = (object.key(), self.to_content(served, object).await?);
        if dry_run {
            if expect.is_none() && self.store.get(&served.collection, &key).is_some() {
                return Ok(Submitted::Settled(None));
            }
            // The answer goes through the storage version and back, as that of a real write does.
            let revision = object.meta_text("resourceVersion").parse().unwrap_or_default();
            let record = Record { key, revision, body: content.body, summary: content.summary };
            return Ok(Submitted::Settled(Some(self.serve(served, Arc::new(record)).await?)));
        }
        let content = self.fit(served, &key, object, content).await?;
        let write = Write { collection: served.collection.clone(), key, expect, change: Change::Put(content) };
        let commit = self.store.commit_with_parents(write, parents);
        let outcome = match reservation {
            None => commit.boxed(),
            // The commit outlives a cancelled request, and so must the reservation.
            Some(reservation) => {
                let task = tokio::spawn(async move { (commit.await, reservation).0 });
                task.map(|ended| ended.unwrap_or(Err(CommitError::Closed))).boxed()
            }
        };
        Ok(Submitted::Waiting { expect, outcome })
    }

    pub(super) async fn settle(&self, served: &Served, submitted: Submitted) -> Result<Option<Object>> {
        match submitted {
            Submitted::Settled(object) => Ok(object),
            Submitted::Waiting { expect, outcome } => self.committed(served, expect, outcome.await).await,
        }
    }

    /// Removes an object and returns its last state, or `None` if another write got there first.
    pub(super) async fn remove(&self, served: &Served, key: &ObjectKey, expect: Revision) -> Result<Option<Object>> {
        let write = Write {
            collection: served.collection.clone(),
            key: key.clone(),
            expect: Some(expect),
            change: Change::Delete,
        };
        self.committed(served, Some(expect), self.store.commit(write).await).await
    }

    async fn committed(
        &self,
        served: &Served,
        expected: Option<Revision>,
        outcome: Result<Arc<Record>, CommitError>,
    ) -> Result<Option<Object>> {
        match outcome {
            Ok(record) => {
                if expected != Some(record.revision) {
                    control::committed(served, &record.key, expected.is_none());
                }
                self.serve(served, record).await.map(Some)
            }
            Err(CommitError::AlreadyExists | CommitError::NotFound | CommitError::Conflict) => Ok(None),
            Err(CommitError::ParentDeleted { key, parent }) => Err(super::parents::refusal(served, &key, &parent)),
            Err(CommitError::Failed(why)) => Err(Status::internal(format_args!("the write was not stored: {why}"))),
            Err(unknown @ CommitError::Interrupted(_)) => Err(Status::new(Reason::Timeout, unknown)),
            Err(CommitError::Closed) => Err(Status::new(Reason::ServiceUnavailable, "the server is stopping")),
        }
    }
}
