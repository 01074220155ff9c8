//! Creating an object.

use coracle_api::{Reason, Result, Status};
use coracle_json::{Value, format_text};
use coracle_kinds::{Write, WriteTarget};
use coracle_store::Parent;

use super::managed_fields;
use super::prepare::prepare;
use crate::admission::{Attributes, Operation};
use crate::attributes::WriteOptions;
use crate::object::{Metadata, Object, generate_name};
use crate::request::Request;
use crate::verbs::Pipeline;

/// How many generated names are tried before the create fails.
const MAX_NAME_ATTEMPTS: usize = 8;

/// Creates an object from a decoded body, and records the client as the manager of its fields.
pub(crate) async fn create(
    pipeline: &Pipeline,
    request: &Request,
    mut object: Value,
    options: &WriteOptions,
) -> Result<Object> {
    clear_system_fields(&mut object);
    managed_fields::track(pipeline, request, None, &mut object, options).await;
    insert(pipeline, request, object, options).await
}

/// Admits and stores a new object whose managed fields have already been recorded.
pub(super) async fn insert(
    pipeline: &Pipeline,
    request: &Request,
    mut object: Value,
    options: &WriteOptions,
) -> Result<Object> {
    clear_system_fields(&mut object);
    let storage = &pipeline.storage;
    let find_parents = || -> Result<Vec<Parent>> {
        storage.parent_keys(&request.served, &request.key.namespace).map(|key| storage.parent(key)).collect()
    };
    let parents = find_parents();
    let attributes = Attributes::new(request, Operation::Create(options), None);
    pipeline.admission.mutate(&attributes, &mut object).await?;
    // A parent that was missing is looked up again, because the namespace may have been created during admission.
    let parents = parents.or_else(|_| find_parents())?;

    let prefix = if object.name().is_empty() { object.meta_text("generateName").to_owned() } else { String::new() };
    if !prefix.is_empty() {
        for _ in 1..MAX_NAME_ATTEMPTS {
            let mut named = object.clone();
            named.set_meta("name", generate_name(&prefix));
            match insert_named(pipeline, &attributes, named, parents.clone()).await {
                Err(error) if error.is_already_exists() => {}
                outcome => return outcome,
            }
        }
        object.set_meta("name", generate_name(&prefix));
    }
    insert_named(pipeline, &attributes, object, parents).await
}

async fn insert_named(
    pipeline: &Pipeline,
    attributes: &Attributes<'_>,
    mut object: Value,
    parents: Vec<Parent>,
) -> Result<Object> {
    let request = attributes.request;
    let now = pipeline.clock.now();
    object.set_meta("uid", uuid::Uuid::new_v4().to_string());
    object.set_meta("creationTimestamp", format_text!("{now}"));
    let allocation = prepare(pipeline, request, &mut object, Write::new(None, WriteTarget::Main, now))?;
    pipeline.admission.validate(attributes, Some(&object)).await?;
    let mut commit = attributes.take_commit_options();
    commit.guards.extend(allocation);
    if !commit.dry_run && object.meta_text("resourceVersion").parse::<u64>().is_ok_and(|revision| revision > 0) {
        return Err(Status::new(Reason::Unknown, "resourceVersion should not be set on objects to be created"));
    }
    pipeline.hooks.for_request(request).before_insert(request, object.name())?;
    pipeline.storage.create(request, object, parents, commit).await
}

/// Removes the metadata that only the server may set.
fn clear_system_fields(object: &mut Value) {
    for field in ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
        object.set_meta(field, Value::Null);
    }
}
