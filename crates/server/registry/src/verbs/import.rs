//! Imports objects from a snapshot. They keep their uid, timestamps and status, and do not go through admission.

use std::sync::Arc;

use coracle_api::{Cause, ObjectKey, Result};
use coracle_json::Value;
use coracle_kinds::{Write, WriteTarget};
use coracle_store::Change;

use crate::attributes::WriteOptions;
use crate::catalog::ResourceInfo;
use crate::errors::{MAX_BODY_BYTES, too_large};
use crate::object::{self, Metadata};
use crate::request::{Request, RequestContext, decode};
use crate::storage::CommitGuard;
use crate::verbs::Pipeline;

/// An imported object that has passed its checks.
pub struct StagedImport {
    /// The write that would store it.
    pub write: coracle_store::Write,
    /// Holds what the object was allocated. It must be kept until the write is committed.
    pub guard: Option<Box<dyn CommitGuard>>,
}

/// Decodes an object of a snapshot, and makes the request under which it is imported.
pub(crate) fn decode_object(served: &Arc<ResourceInfo>, value: Value) -> Result<(Request, Value)> {
    let namespace = match value.meta_text("namespace") {
        _ if !served.kind.namespaced => "",
        "" => "default",
        given => given,
    };
    let request = Request::new(RequestContext::internal(), served.clone(), ObjectKey::new(namespace, ""), None);
    let mut object = decode::body(&request, value.into(), &WriteOptions::default())?;
    object.set_meta("resourceVersion", Value::Null);
    Ok((request, object))
}

/// Prepares and validates an object, and encodes it for the store.
pub(crate) async fn stage(
    pipeline: &Pipeline,
    request: &Request,
    mut object: Value,
    is_new: bool,
) -> Result<StagedImport> {
    let hooks = pipeline.hooks.for_request(request);
    let creation = Write { profile: pipeline.profile, ..Write::new(None, WriteTarget::Main, pipeline.clock.now()) };
    if object.meta("creationTimestamp").is_null() {
        object.set_meta("creationTimestamp", creation.now.to_string());
    }
    if is_new {
        let status = object["status"].clone();
        request.kind().strategy.prepare(&mut object, creation);
        // Decoding leaves an empty status where there was none.
        if status.as_object().is_some_and(|given| !given.is_empty()) && !hooks.imports_strictly() {
            coracle_merge::merge_patch(&mut object, coracle_json::json!({"status": status}))?;
        }
    }
    let guard = hooks.prepare_import(request, &mut object)?;
    validate(request, &object, creation, is_new || hooks.imports_strictly())?;

    // A custom object is converted when it is read, so a restore needs no conversion webhook.
    let content = if request.kind().custom {
        object::encode(&object)
    } else {
        pipeline.converter.to_content(&request.served, &object).await?
    };
    if content.body.len() > MAX_BODY_BYTES {
        return Err(too_large());
    }
    let collection = request.served.collection.clone();
    let key = object.key();
    Ok(StagedImport {
        write: coracle_store::Write { collection, key, expect: None, change: Change::Put(content) },
        guard,
    })
}

/// Validates an imported object. An object from a running cluster may have what a new one cannot, such as an ephemeral
/// container or a value that an older schema allowed. Unless `is_strict` is set, it only has to be valid as an update.
fn validate(request: &Request, object: &Value, creation: Write, is_strict: bool) -> Result<()> {
    let strategy = &request.kind().strategy;
    let mut causes = strategy.validate(object, creation);
    let is_metadata_error = |cause: &Cause| cause.field.starts_with("metadata");
    if !is_strict && !causes.is_empty() && !causes.iter().any(is_metadata_error) {
        causes.iter().for_each(|cause| request.warn(&cause.to_string()));
        let mut stored = object.clone();
        stored.set_meta("resourceVersion", "1");
        causes = strategy.validate(&stored, Write { old: Some(&stored), ..creation });
    }
    if causes.is_empty() { Ok(()) } else { Err(request.invalid(object.name(), causes)) }
}
