//! Updates and patches. Each attempt reads the object, computes the new one, admits it and commits it. A conflict
//! starts another attempt.

use std::sync::Arc;

use coracle_api::{Cause, Reason, Result, Status};
use coracle_json::Value;
use coracle_kinds::Write;
use coracle_store::Record;

use super::managed_fields::{self, VersionConverter};
use super::prepare::prepare;
use super::{create, delete};
use crate::admission::{Attributes, Operation};
use crate::attributes::{PatchType, Target, Verb, WriteOptions};
use crate::object::{Metadata, Object};
use crate::request::{Document, Request, decode};
use crate::storage::{CommitGuard, CurrentObject, WriteError};
use crate::verbs::Pipeline;

/// The change that an update or a patch asks for.
pub(crate) enum UpdateInput {
    /// Replaces the object with this decoded one.
    Replace(Value),
    Patch(PatchType, Document),
}

/// The outcome of an update or a patch.
pub struct Updated {
    /// The object after the write.
    pub object: Object,
    /// Whether the object did not exist, and this request has created it.
    pub created: bool,
}

/// Applies `edit` to the newest version of the request's object.
pub(crate) async fn update(
    pipeline: &Pipeline,
    request: &Request,
    edit: &UpdateInput,
    options: &WriteOptions,
) -> Result<Updated> {
    let attempt = |record| try_update(pipeline, request, record, edit, options);
    pipeline.storage.guaranteed_update(&request.served.collection, &request.key, attempt).await
}

async fn try_update(
    pipeline: &Pipeline,
    request: &Request,
    record: Option<Arc<Record>>,
    edit: &UpdateInput,
    options: &WriteOptions,
) -> Result<Updated, WriteError> {
    if record.is_none() {
        return match Box::pin(create_missing(pipeline, request, edit, options)).await {
            Ok(object) => Ok(Updated { object, created: true }),
            Err(error) if error.is_already_exists() => Err(WriteError::Conflict),
            Err(error) => Err(error.into()),
        };
    }
    let current = pipeline.storage.load(request, &request.key, record).await?;
    let attributes = Attributes::new(request, Operation::Update(options), Some(&current.value));
    let mut object = updated_object(pipeline, request, Some(&current.value), edit, options).await?;
    pipeline.admission.mutate(&attributes, &mut object).await?;
    let allocation = before_update(pipeline, request, &current, &mut object)?;
    pipeline.admission.validate(&attributes, Some(&object)).await?;
    if delete::should_delete_during_update(pipeline.hooks.for_request(request), &current.value, &object)
        && !options.dry_run
    {
        let last = pipeline.storage.delete(request, &request.key, current.revision).await?;
        object.set_meta("resourceVersion", last.revision().to_string());
        return Ok(Updated { object: Object::of(&object), created: false });
    }
    let mut commit = attributes.take_commit_options();
    commit.guards.extend(allocation);
    // The old object is freed before the wait for the disk, as `Storage` frees the new one.
    drop(attributes);
    let revision = current.revision;
    drop(current);
    let object = pipeline.storage.update(request, revision, object, commit).await?;
    Ok(Updated { object, created: false })
}

/// Creates an object that does not exist. A server-side apply does this for any kind, and an update for the kinds that
/// allow it.
async fn create_missing(
    pipeline: &Pipeline,
    request: &Request,
    edit: &UpdateInput,
    options: &WriteOptions,
) -> Result<Object> {
    let creates = match edit {
        UpdateInput::Replace(_) => request.kind().creates_on_update,
        UpdateInput::Patch(patch_type, _) => *patch_type == PatchType::Apply,
    };
    if !creates || request.subresource.is_some() {
        return Err(Status::not_found(request.resource(), &request.key.name));
    }
    let target = Target::object(request.resource().clone(), request.key.clone());
    if let Some(interceptor) = &request.context.interceptor {
        interceptor.before_authorization(Verb::Create, &target);
    }
    pipeline.authorizer.authorize(&request.context.user, Verb::Create, &target)?;
    let mut object = updated_object(pipeline, request, None, edit, options).await?;
    if !object.uid().is_empty() {
        let why = format!("uid mismatch: the object that had the uid {} no longer exists", object.uid());
        return Err(Status::conflict(request.resource(), &request.key.name, why));
    }
    object.set_meta("resourceVersion", Value::Null);
    create::insert(pipeline, request, object, options).await
}

/// Returns the object that results from applying `edit` to `old`, with its managed fields updated.
pub(crate) async fn updated_object(
    pipeline: &Pipeline,
    request: &Request,
    old: Option<&Value>,
    edit: &UpdateInput,
    options: &WriteOptions,
) -> Result<Value> {
    let schema = request.body_type().schema;
    let mut object = match edit {
        UpdateInput::Replace(given) => replacement(request, old, given.clone())?,
        UpdateInput::Patch(patch_type, Document { value: patch, duplicates }) => {
            let mut value = old.filter(|_| *patch_type != PatchType::Apply).cloned().unwrap_or_default();
            let patch = patch.clone();
            match patch_type {
                PatchType::Json => coracle_merge::json_patch(&mut value, patch)?,
                PatchType::Merge => coracle_merge::merge_patch(&mut value, patch)?,
                PatchType::Strategic => coracle_merge::strategic_patch(schema, &mut value, patch)?,
                PatchType::Apply => return Box::pin(apply(pipeline, request, old, patch, duplicates, options)).await,
            }
            decode::patched(request, Document { value, duplicates: duplicates.clone() }, options)?
        }
    };
    managed_fields::track(pipeline, request, old, &mut object, options).await;
    Ok(object)
}

async fn apply(
    pipeline: &Pipeline,
    request: &Request,
    old: Option<&Value>,
    applied: Value,
    duplicates: &[String],
    options: &WriteOptions,
) -> Result<Value> {
    decode::apply_field_validation(request, options, duplicates, &[]).map_err(Status::bad_request)?;
    let body = request.body_type();
    if let Some(kind) = applied["kind"].as_str().filter(|kind| *kind != body.kind) {
        return Err(Status::bad_request(format_args!(
            "invalid object type: this route takes a {}, not a {kind}",
            body.kind
        )));
    }
    let versions = VersionConverter { pipeline, request };
    let manager = managed_fields::manager(&versions, options);
    let merged = coracle_merge::apply(body.schema, old, applied, &manager, options.force == Some(true)).await?;
    decode::applied(request, merged, options)
}

/// Checks the resource version, copies the system metadata from the stored object, and prepares and validates the
/// update.
pub(crate) fn before_update(
    pipeline: &Pipeline,
    request: &Request,
    current: &CurrentObject,
    object: &mut Value,
) -> Result<Option<Box<dyn CommitGuard>>> {
    check_version(request, current, object)?;
    let old = &current.value;
    for field in ["resourceVersion", "generation", "creationTimestamp", "selfLink"] {
        if object.meta(field) != old.meta(field) {
            object.set_meta(field, old.meta(field).clone());
        }
    }
    if old.deletion_time().is_some() {
        object.set_meta("deletionTimestamp", old.meta("deletionTimestamp").clone());
    }
    for field in ["uid", "deletionGracePeriodSeconds"] {
        if object.meta(field).is_null() {
            object.set_meta(field, old.meta(field).clone());
        }
    }
    let allocation = prepare(pipeline, request, object, Write::new(Some(old), request.part(), pipeline.clock.now()))?;
    coracle_merge::keep_times_if_unchanged(old, object);
    Ok(allocation)
}

/// Returns the object with which a PUT replaces `old`. A uid in the body acts as a precondition.
fn replacement(request: &Request, old: Option<&Value>, mut given: Value) -> Result<Value> {
    let Some(old) = old else { return Ok(given) };
    if !given.uid().is_empty() && given.uid() != old.uid() {
        let why =
            format!("Precondition failed: UID in precondition: {}, UID in object meta: {}", given.uid(), old.uid());
        return Err(Status::conflict(request.resource(), old.name(), why));
    }
    if request.carries_object() {
        request.kind().strategy.keep_extensions(&mut given, old);
    }
    Ok(given)
}

fn check_version(request: &Request, current: &CurrentObject, object: &Value) -> Result<()> {
    let resource = request.resource();
    let name = &request.key.name;
    match object.meta_text("resourceVersion") {
        "" | "0" if request.kind().update_needs_version => {
            let cause = Cause::invalid("metadata.resourceVersion", 0, "must be specified for an update");
            Err(Status::invalid(&resource.group, &resource.plural, name, vec![cause]))
        }
        "" | "0" => Ok(()),
        given if given.parse() == Ok(current.revision) => Ok(()),
        given if given.parse::<u64>().is_err() => Err(Status::new(
            Reason::Unknown,
            Cause::invalid("metadata.resourceVersion", given, "must be a whole number"),
        )),
        _ => Err(Status::conflict(
            resource,
            name,
            "the object has been modified; please apply your changes to the latest version and try again",
        )),
    }
}
