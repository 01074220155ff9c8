//! Deletion: preconditions, grace periods and finalizers.

use std::pin::pin;
use std::sync::Arc;

use coracle_api::{Details, ObjectKey, Result, Status, Time};
use coracle_json::Value;
use coracle_store::Record;
use futures::{StreamExt, TryStreamExt};

use super::{pacing, read};
use crate::admission::{Attributes, Operation};
use crate::attributes::{DeleteOptions, Selection};
use crate::catalog::ResourceInfo;
use crate::hooks::{KindHooks, Propagation};
use crate::object::{Metadata, Object};
use crate::request::{Request, RequestContext};
use crate::storage::{CommitOptions, CurrentObject, WriteError};
use crate::verbs::{Listing, Pipeline, Version};

const ORPHAN_FINALIZER: &str = "orphan";
const FOREGROUND_FINALIZER: &str = "foregroundDeletion";
/// The number of deletions of one collection that run concurrently, and so can share a commit.
const MAX_CONCURRENT_DELETES: usize = 64;

/// The outcome of a deletion.
pub struct Deleted {
    /// The last state of the object.
    pub object: Object,
    /// Whether the object has been removed. It is false while a finalizer or a grace period delays the removal.
    pub gone: bool,
}

/// Deletes the request's object, or marks it as terminating if it has a finalizer or a grace period.
pub(crate) async fn delete(pipeline: &Pipeline, request: &Request, options: &DeleteOptions) -> Result<Deleted> {
    options.check()?;
    pipeline.hooks.for_request(request).warn_on_delete(request, options);
    pacing::run_write(pipeline, request, pin!(admit_and_delete(pipeline, request, &request.key, options))).await
}

/// Deletes each object that `selection` matches, and returns them as they were listed.
pub(crate) async fn delete_collection(
    pipeline: &Pipeline,
    request: &Request,
    selection: &Selection,
    limit: Option<usize>,
    options: &DeleteOptions,
) -> Result<Listing> {
    options.check()?;
    pipeline.hooks.for_request(request).warn_on_delete(request, options);
    let listing = read::list(pipeline, request, selection, Version::Newest, limit).await?;
    let keys: Vec<ObjectKey> = listing.objects.iter().map(|object| object.0.key.clone()).collect();
    let delete = |key: ObjectKey| async move {
        match admit_and_delete(pipeline, request, &key, options).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    };
    // A deletion's future takes kilobytes, so each is made only when its turn comes.
    let all = futures::stream::iter(keys).map(delete).buffer_unordered(MAX_CONCURRENT_DELETES).try_collect::<()>();
    pacing::run_write(pipeline, request, pin!(all)).await?;
    Ok(listing)
}

/// Deletes objects without admission, so that a webhook cannot block the deletion of their CustomResourceDefinition.
pub(crate) async fn purge(pipeline: &Pipeline, served: &Arc<ResourceInfo>, keys: Vec<ObjectKey>) -> Result<()> {
    let request = Request::new(RequestContext::internal(), served.clone(), ObjectKey::cluster(""), None);
    let request = &request;
    let purge = |key: ObjectKey| async move { purge_one(pipeline, request, &key).await };
    futures::stream::iter(keys).map(purge).buffer_unordered(MAX_CONCURRENT_DELETES).try_collect().await
}

async fn purge_one(pipeline: &Pipeline, request: &Request, key: &ObjectKey) -> Result<()> {
    let try_delete = |record: Option<Arc<Record>>| async move {
        if record.is_some() {
            let current = pipeline.storage.load(request, key, record).await?;
            delete_current(pipeline, request, &current, &DeleteOptions::default()).await?;
        }
        Ok(())
    };
    pipeline.storage.guaranteed_update(&request.served.collection, key, try_delete).await
}

async fn admit_and_delete(
    pipeline: &Pipeline,
    request: &Request,
    key: &ObjectKey,
    options: &DeleteOptions,
) -> Result<Deleted> {
    let try_delete = |record| async move {
        let current = pipeline.storage.load(request, key, record).await?;
        check_preconditions(pipeline, request, &current, options)?;
        let attributes = Attributes::new(request, Operation::Delete(options), Some(&current.value));
        pipeline.admission.admit_deletion(&attributes).await?;
        delete_current(pipeline, request, &current, options).await
    };
    pipeline.storage.guaranteed_update(&request.served.collection, key, try_delete).await
}

/// Makes one attempt at an admitted deletion. It marks the object as terminating, and removes it if nothing blocks the
/// removal.
pub(crate) async fn delete_current(
    pipeline: &Pipeline,
    request: &Request,
    current: &CurrentObject,
    options: &DeleteOptions,
) -> Result<Deleted, WriteError> {
    let storage = &pipeline.storage;
    let hooks = pipeline.hooks.for_request(request);
    let dry_run = options.is_dry_run();
    let key = current.value.key();
    let mut marked = current.value.clone();
    mark_for_deletion(hooks, request, &mut marked, options, pipeline.clock.now());
    let gone = !is_removal_blocked(hooks, &marked);
    if gone && !dry_run && marked == current.value {
        return Ok(Deleted { object: storage.delete(request, &key, current.revision).await?, gone });
    }
    let marked = storage.update(request, current.revision, marked, CommitOptions::without_guards(dry_run)).await?;
    if dry_run || !gone {
        return Ok(Deleted { object: marked, gone });
    }
    // The write delay applies again, so that watchers have as long to see the terminating object as they would in
    // Kubernetes.
    pacing::wait_before_write(pipeline, request).await;
    let object = match storage.delete(request, &key, marked.revision()).await {
        // Another client saw that the object was terminating, and has already removed it.
        Err(WriteError::Conflict) if storage.reader().get(&request.served.collection, &key).is_none() => marked,
        removed => removed?,
    };
    Ok(Deleted { object, gone })
}

/// Refuses a deletion whose preconditions name another uid or resourceVersion.
pub(crate) fn check_preconditions(
    pipeline: &Pipeline,
    request: &Request,
    current: &CurrentObject,
    options: &DeleteOptions,
) -> Result<()> {
    let Some(wanted) = &options.preconditions else { return Ok(()) };
    for (label, field, wanted) in
        [("UID", "uid", &wanted.uid), ("ResourceVersion", "resourceVersion", &wanted.resource_version)]
    {
        let actual = current.value.meta_text(field);
        if let Some(wanted) = wanted.as_ref().filter(|wanted| *wanted != actual) {
            let resource = request.resource();
            let name = current.value.name();
            let why =
                format!("the {label} in the precondition ({wanted}) does not match the {label} in record ({actual})");
            let kind = pipeline.hooks.for_request(request).kind_in_conflict(request.kind());
            return Err(Status::conflict(resource, name, why).with_details(Details::about(
                &resource.group,
                kind,
                name,
            )));
        }
    }
    Ok(())
}

/// Whether an update removes the last finalizer or other obstacle to the removal of a terminating object.
pub(super) fn should_delete_during_update(hooks: &dyn KindHooks, old: &Value, updated: &Value) -> bool {
    old.deletion_time().is_some() && !is_removal_blocked(hooks, updated)
}

fn is_removal_blocked(hooks: &dyn KindHooks, object: &Value) -> bool {
    hooks.blocks_removal(object)
        || !object.finalizers().is_empty()
        || object.deletion_grace().is_some_and(|grace| grace > 0)
}

/// Sets the deletion timestamp, the grace period and the propagation finalizer, unless the object can be removed at
/// once.
fn mark_for_deletion(hooks: &dyn KindHooks, request: &Request, object: &mut Value, options: &DeleteOptions, now: Time) {
    let requested = options.grace_period_seconds.map(|grace| if grace < 0 { 1 } else { grace });
    if let (Some(deadline), Some(grace @ 1..)) = (object.deletion_time(), object.deletion_grace()) {
        // A grace period that is running can only be shortened.
        let Some(shorter) = requested.filter(|requested| *requested < grace) else { return };
        let deadline = deadline.plus_seconds(shorter - grace);
        set_deletion_timestamp(object, deadline.max(now), if deadline < now { shorter.min(1) } else { shorter });
    }
    set_propagation(hooks.default_propagation(), object, options);
    if object.deletion_time().is_some() || hooks.begin_deletion(object, now) {
        return;
    }
    let finalized = (!object.finalizers().is_empty()).then_some(0);
    if let Some(grace) = request.kind().strategy.grace_period(object, requested).or(finalized) {
        set_deletion_timestamp(object, now.plus_seconds(grace), grace);
        if let Some(generation @ 1..) = object.meta("generation").as_i64() {
            object.set_meta("generation", generation.saturating_add(1));
        }
    }
}

fn set_deletion_timestamp(object: &mut Value, deadline: Time, grace: i64) {
    object.set_meta("deletionTimestamp", deadline.to_string());
    object.set_meta("deletionGracePeriodSeconds", grace);
}

/// Records the propagation policy as a finalizer, which is where the garbage collector reads it.
fn set_propagation(default: Propagation, object: &mut Value, options: &DeleteOptions) {
    if default == Propagation::Unsupported {
        return;
    }
    let mut finalizers = object.finalizers();
    let wanted = match options.policy() {
        Some("Orphan") => Some(ORPHAN_FINALIZER),
        Some("Foreground") => Some(FOREGROUND_FINALIZER),
        Some(_) => None,
        None if finalizers.iter().any(|each| each == ORPHAN_FINALIZER || each == FOREGROUND_FINALIZER) => return,
        None if default == Propagation::Orphan => Some(ORPHAN_FINALIZER),
        None => None,
    };
    finalizers
        .retain(|each| Some(each.as_str()) == wanted || (each != ORPHAN_FINALIZER && each != FOREGROUND_FINALIZER));
    if let Some(wanted) = wanted.filter(|wanted| !finalizers.iter().any(|each| each == wanted)) {
        finalizers.push(wanted.to_owned());
    }
    object.set_finalizers(finalizers);
}
