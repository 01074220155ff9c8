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
use crate::admission::{Operation, Review};
use crate::attributes::{DeleteOptions, WriteOptions};
use crate::object::Metadata;
use crate::request::Request;
use crate::storage::{CommitOptions, Current, WriteError};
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
            admit_body(pipeline, &Review::new(request, Operation::Create(options), None), &mut body).await?;
            let given = Option::<DeleteOptions>::deserialize(&body["deleteOptions"]).map_err(Status::bad_request)?;
            let mut delete_options = given.unwrap_or_default();
            if options.dry_run {
                delete_options.dry_run = vec!["All".to_owned()];
            }
            delete_options.check()?;
            let progress = Mutex::new(Progress { options: delete_options, charged_uid: None });
            let attempt = |record| try_evict(pipeline, request, record, &progress);
            pipeline
                .storage
                .guaranteed_update(&request.served.collection, &request.key, attempt)
                .await
                .map(Created::Done)
        })
    }
}

/// What one attempt at an eviction leaves for the next.
#[derive(Clone)]
struct Progress {
    options: DeleteOptions,
    /// The pod for which the budget has been charged, so that a retry does not charge it twice.
    charged_uid: Option<String>,
}

async fn try_evict(
    pipeline: &Pipeline,
    request: &Request,
    record: Option<Arc<Record>>,
    progress: &Mutex<Progress>,
) -> Result<Revision, WriteError> {
    let Progress { options, charged_uid } = progress.lock().clone();
    let dry_run = options.is_dry_run();
    let current = pipeline.storage.load(request, &request.key, record).await?;
    check_preconditions(pipeline, request, &current, &options)?;
    let Current { revision, value: mut pod } = current;
    if charged_uid.as_deref() != Some(pod.uid()) && budget::charge(pipeline, &pod, dry_run).await? {
        progress.lock().charged_uid = Some(pod.uid().to_owned());
    }

    let reason = "EvictionByEvictionAPI";
    let condition =
        json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "message": "Eviction API: evicting"});
    set_condition(&mut pod, condition, pipeline.clock.now());
    let marked = pipeline.storage.update(request, revision, pod, CommitOptions::unguarded(dry_run)).await?;
    // The revision that the caller asked for has just been replaced by that write.
    progress.lock().options.preconditions.get_or_insert_default().resource_version = None;

    let marked = Current { revision: marked.revision(), value: marked.value()? };
    Ok(delete_current(pipeline, request, &marked, &options).await?.object.revision())
}
