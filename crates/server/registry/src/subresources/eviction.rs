//! The `eviction` subresource: deleting a pod as a voluntary disruption.

mod budget;

use std::sync::Arc;

use coracle_api::{Result, Revision, Status};
use coracle_json::{Value, json};
use coracle_store::Record;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;

use super::handler::admit_body;
use super::pod_condition::set_condition;
use crate::admission::{Attributes, Operation};
use crate::attributes::{DeleteOptions, WriteOptions};
use crate::object::Metadata;
use crate::request::Request;
use crate::storage::{CommitOptions, CurrentObject, WriteError};
use crate::subresources::{Created, Handler};
use crate::verbs::Pipeline;
use crate::verbs::delete::{check_preconditions, delete_current};

/// Serves `pods/NAME/eviction`.
pub(super) struct EvictionHandler;

impl Handler for EvictionHandler {
    fn create<'a>(
        &self,
        pipeline: &'a Pipeline,
        request: &'a Request,
        mut body: Value,
        options: &'a WriteOptions,
    ) -> BoxFuture<'a, Result<Created>> {
        Box::pin(async move {
            admit_body(pipeline, &Attributes::new(request, Operation::Create(options), None), &mut body).await?;
            let given = Option::<DeleteOptions>::deserialize(&body["deleteOptions"]).map_err(Status::bad_request)?;
            let mut delete_options = given.unwrap_or_default();
            if options.dry_run {
                delete_options.dry_run = vec!["All".to_owned()];
            }
            delete_options.check()?;
            let state = Mutex::new(EvictionState { options: delete_options, decremented_for_uid: None });
            let attempt = |record| try_evict(pipeline, request, record, &state);
            pipeline
                .storage
                .guaranteed_update(&request.served.collection, &request.key, attempt)
                .await
                .map(Created::Done)
        })
    }
}

/// The state that is carried from one attempt at an eviction to the next.
#[derive(Clone)]
struct EvictionState {
    options: DeleteOptions,
    /// The uid of the pod for which the budget has been decremented, so that a retry does not decrement it again.
    decremented_for_uid: Option<String>,
}

async fn try_evict(
    pipeline: &Pipeline,
    request: &Request,
    record: Option<Arc<Record>>,
    state: &Mutex<EvictionState>,
) -> Result<Revision, WriteError> {
    let EvictionState { options, decremented_for_uid } = state.lock().clone();
    let dry_run = options.is_dry_run();
    let current = pipeline.storage.load(request, &request.key, record).await?;
    check_preconditions(pipeline, request, &current, &options)?;
    let CurrentObject { revision, value: mut pod } = current;
    if decremented_for_uid.as_deref() != Some(pod.uid()) && budget::check_and_decrement(pipeline, &pod, dry_run).await?
    {
        state.lock().decremented_for_uid = Some(pod.uid().to_owned());
    }

    let reason = "EvictionByEvictionAPI";
    let condition =
        json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "message": "Eviction API: evicting"});
    set_condition(&mut pod, condition, pipeline.clock.now());
    let marked = pipeline.storage.update(request, revision, pod, CommitOptions::without_guards(dry_run)).await?;
    // That update changed the pod's resource version, so a retry must not check the client's precondition on it again.
    state.lock().options.preconditions.get_or_insert_default().resource_version = None;

    let marked = CurrentObject { revision: marked.revision(), value: marked.value()? };
    Ok(delete_current(pipeline, request, &marked, &options).await?.object.revision())
}
