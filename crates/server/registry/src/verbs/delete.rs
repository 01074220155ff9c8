//! Deletion: preconditions, grace periods and finalizers.

use std::pin::pin;
use std::sync::Arc;

use coracle_api::{Details, ObjectKey, ResourceId, Result, Status, Time};
use coracle_json::Value;
use futures::{StreamExt, TryStreamExt};

use super::stored::{Commit, Current};
use super::{DeleteOptions, Listing, NAMESPACES, Registry, Request, Selection, Version};
use crate::access::User;
use crate::admission::{Operation, Review};
use crate::catalog::Served;
use crate::metadata::Metadata;
use crate::object::Object;

const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";
/// Deletions of one collection that are under way together, and so share commits.
const CONCURRENT_DELETES: usize = 64;

pub(crate) struct Deleted {
    pub(crate) object: Object,
    /// False while something keeps the object.
    pub(crate) gone: bool,
}

impl Registry {
    pub(crate) async fn delete(&self, request: &Request, options: &DeleteOptions) -> Result<Deleted> {
        options.check()?;
        warn_of_orphans(request, options);
        self.write(request, pin!(self.delete_admitted(request, &request.key, options))).await
    }

    /// Returns the objects as they were listed.
    pub(crate) async fn delete_collection(
        &self,
        request: &Request,
        selection: &Selection,
        limit: Option<usize>,
        options: &DeleteOptions,
    ) -> Result<Listing> {
        options.check()?;
        warn_of_orphans(request, options);
        let listing = self.list(request, selection, Version::Newest, limit).await?;
        let keys: Vec<ObjectKey> = listing.objects.iter().map(|object| object.0.key.clone()).collect();
        let delete = async |key: ObjectKey| match self.delete_admitted(request, &key, options).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        };
        let deletions: Vec<_> = keys.into_iter().map(delete).collect();
        let all = futures::stream::iter(deletions).buffer_unordered(CONCURRENT_DELETES).try_collect::<()>();
        self.write(request, pin!(all)).await?;
        Ok(listing)
    }

    /// Deletes without admission, which must not be able to keep objects whose kind is going away.
    pub(crate) async fn purge(&self, served: &Arc<Served>, keys: Vec<ObjectKey>) -> Result<()> {
        let request = Request::new(Arc::new(User::apiserver()), served.clone(), ObjectKey::cluster(""), None);
        let delete = async |key: ObjectKey| {
            while let Some(current) = self.load(served, &key).await? {
                if self.delete_current(&request, &current, &DeleteOptions::default()).await?.is_some() {
                    break;
                }
            }
            Ok(())
        };
        let deletions: Vec<_> = keys.into_iter().map(delete).collect();
        futures::stream::iter(deletions).buffer_unordered(CONCURRENT_DELETES).try_collect().await
    }

    async fn delete_admitted(&self, request: &Request, key: &ObjectKey, options: &DeleteOptions) -> Result<Deleted> {
        loop {
            let current = self.load_existing(request, key).await?;
            check_preconditions(request, &current, options)?;
            let review = Review::new(request, Operation::Delete(options), Some(&current.value));
            self.admission.check_deletion(self, &review).await?;
            if let Some(deleted) = self.delete_current(request, &current, options).await? {
                return Ok(deleted);
            }
        }
    }

    /// `None` if another write got there first.
    pub(super) async fn delete_current(
        &self,
        request: &Request,
        current: &Current,
        options: &DeleteOptions,
    ) -> Result<Option<Deleted>> {
        let mut marked = current.value.clone();
        mark(request, &mut marked, options, self.clock.now());
        let gone = !is_held(request, &marked);
        let mut revision = current.revision;
        if options.is_dry_run() || !gone || marked != current.value {
            let Some(object) = self.put(&request.served, Commit::over(current, &marked, options.is_dry_run())).await?
            else {
                return Ok(None);
            };
            if options.is_dry_run() || !gone {
                return Ok(Some(Deleted { object, gone }));
            }
            revision = object.revision();
            // Watchers get as long to see the object terminating as they would in Kubernetes.
            self.pace(request).await;
        }
        let key = marked.key();
        Ok(match self.remove(&request.served, &key, revision).await? {
            Some(object) => Some(Deleted { object, gone }),
            // Someone saw the mark and finished the job.
            None if revision != current.revision && self.store.get(&request.served.collection, &key).is_none() => {
                marked.set_meta("resourceVersion", revision.to_string());
                Some(Deleted { object: Object::of(&marked), gone })
            }
            None => None,
        })
    }
}

pub(super) fn check_preconditions(request: &Request, current: &Current, options: &DeleteOptions) -> Result<()> {
    let Some(wanted) = &options.preconditions else { return Ok(()) };
    for (label, field, wanted) in
        [("UID", "uid", &wanted.uid), ("ResourceVersion", "resourceVersion", &wanted.resource_version)]
    {
        let held = current.value.meta_text(field);
        if let Some(wanted) = wanted.as_ref().filter(|wanted| *wanted != held) {
            let (resource, name) = (request.resource(), current.value.name());
            let why =
                format!("the {label} in the precondition ({wanted}) does not match the {label} in record ({held})");
            let kind = if *resource == NAMESPACES { &resource.plural } else { &request.kind().name };
            return Err(Status::conflict(resource, name, why).with_details(Details::about(
                &resource.group,
                kind,
                name,
            )));
        }
    }
    Ok(())
}

/// Whether an update takes away the last thing that kept a deleted object.
pub(super) fn is_released(request: &Request, old: &Value, updated: &Value) -> bool {
    old.deletion_time().is_some() && !is_held(request, updated)
}

fn is_held(request: &Request, object: &Value) -> bool {
    let emptying = *request.resource() == NAMESPACES && !object["spec"]["finalizers"].items().is_empty();
    emptying || !object.finalizers().is_empty() || object.deletion_grace().is_some_and(|grace| grace > 0)
}

/// Records on the object that its deletion has begun, unless it can simply go.
fn mark(request: &Request, object: &mut Value, options: &DeleteOptions, now: Time) {
    let requested = options.grace_period_seconds.map(|grace| if grace < 0 { 1 } else { grace });
    if let (Some(deadline), Some(grace @ 1..)) = (object.deletion_time(), object.deletion_grace()) {
        // A grace period that is running can only be shortened.
        let Some(shorter) = requested.filter(|requested| *requested < grace) else { return };
        let deadline = deadline.plus_seconds(shorter - grace);
        set_deadline(object, deadline.max(now), if deadline < now { shorter.min(1) } else { shorter });
    }
    set_propagation(request, object, options);
    if object.deletion_time().is_some() {
        return;
    }
    if *request.resource() == NAMESPACES {
        object.set_meta("deletionTimestamp", now.to_string());
        object["status"]["phase"] = "Terminating".into();
        return;
    }
    if *request.resource() == coracle_custom::DEFINITIONS {
        return coracle_custom::begin_deletion(object, now);
    }
    let finalized = (!object.finalizers().is_empty()).then_some(0);
    if let Some(grace) = request.kind().strategy.grace_period(object, requested).or(finalized) {
        set_deadline(object, now.plus_seconds(grace), grace);
        if let Some(generation @ 1..) = object.meta("generation").as_i64() {
            object.set_meta("generation", generation.saturating_add(1));
        }
    }
}

fn set_deadline(object: &mut Value, deadline: Time, grace: i64) {
    object.set_meta("deletionTimestamp", deadline.to_string());
    object.set_meta("deletionGracePeriodSeconds", grace);
}

fn warn_of_orphans(request: &Request, options: &DeleteOptions) {
    if *request.resource() == ResourceId::of("batch", "v1", "jobs") && options.policy().is_none() {
        request.warn("child pods are preserved by default: give propagationPolicy=Background to delete them too");
    }
}

/// The garbage collector learns the policy from a finalizer.
fn set_propagation(request: &Request, object: &mut Value, options: &DeleteOptions) {
    const ORPHAN_BY_DEFAULT: [ResourceId; 2] =
        [ResourceId::of("", "v1", "replicationcontrollers"), ResourceId::of("batch", "v1", "jobs")];
    if &*request.served.collection == "events" {
        return;
    }
    let mut finalizers = object.finalizers();
    let wanted = match options.policy() {
        Some("Orphan") => Some(ORPHAN),
        Some("Foreground") => Some(FOREGROUND),
        Some(_) => None,
        None if finalizers.iter().any(|each| each == ORPHAN || each == FOREGROUND) => return,
        None if ORPHAN_BY_DEFAULT.contains(request.resource()) => Some(ORPHAN),
        None => None,
    };
    finalizers.retain(|each| Some(each.as_str()) == wanted || (each != ORPHAN && each != FOREGROUND));
    if let Some(wanted) = wanted.filter(|wanted| !finalizers.iter().any(|each| each == wanted)) {
        finalizers.push(wanted.to_owned());
    }
    object.set_finalizers(finalizers);
}
