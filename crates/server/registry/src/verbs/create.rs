//! Creating an object.

use coracle_api::{Reason, Result, Status};
use coracle_json::Value;
use coracle_kinds::{Write, WriteTarget};
use coracle_store::Parent;

use super::managed_fields;
use super::prepare::prepare;
use crate::admission::{Operation, Review};
use crate::attributes::WriteOptions;
use crate::object::{Metadata, Object, generate_name};
use crate::request::Request;
use crate::verbs::Pipeline;

/// How many generated names are tried before the create fails.
const NAME_ATTEMPTS: usize = 8;

/// Stores the decoded body of a create, whose fields the caller comes to own.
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

/// Admits and stores an object that is not there yet, and whose field ownership has been recorded.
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
    let review = Review::new(request, Operation::Create(options), None);
    pipeline.admission.mutate(&review, &mut object).await?;
    // Admission refuses a missing namespace, unless it has been created in the meantime.
    let parents = parents.or_else(|_| find_parents())?;

    let prefix = if object.name().is_empty() { object.meta_text("generateName").to_owned() } else { String::new() };
    if !prefix.is_empty() {
        for _ in 1..NAME_ATTEMPTS {
            let mut named = object.clone();
            named.set_meta("name", generate_name(&prefix));
            match insert_named(pipeline, &review, named, parents.clone()).await {
                Err(error) if error.is_already_exists() => {}
                outcome => return outcome,
            }
        }
        object.set_meta("name", generate_name(&prefix));
    }
    insert_named(pipeline, &review, object, parents).await
}

async fn insert_named(
    pipeline: &Pipeline,
    review: &Review<'_>,
    mut object: Value,
    parents: Vec<Parent>,
) -> Result<Object> {
    let request = review.request;
    let now = pipeline.clock.now();
    object.set_meta("uid", uuid::Uuid::new_v4().to_string());
    object.set_meta("creationTimestamp", now.to_string());
    let allocation = prepare(pipeline, request, &mut object, Write::new(None, WriteTarget::Main, now))?;
    pipeline.admission.validate(review, Some(&object)).await?;
    let mut commit = review.take_commit_options();
    commit.guards.extend(allocation);
    if !commit.dry_run && object.meta_text("resourceVersion").parse::<u64>().is_ok_and(|revision| revision > 0) {
        return Err(Status::new(Reason::Unknown, "resourceVersion should not be set on objects to be created"));
    }
    pipeline.hooks.of(request).before_insert(request, object.name())?;
    pipeline.storage.create(request, object, parents, commit).await
}

/// Removes the metadata that only the server may set.
fn clear_system_fields(object: &mut Value) {
    for field in ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
        object.set_meta(field, Value::Null);
    }
}
