//! Keeps a cache current: lists, watches, resumes a broken watch, and lists again when a watch has expired.

use std::sync::Arc;

use coracle_api::{Reason, ResourceId, Result, Revision};
use coracle_proto::v1::{EventType, WatchRequest};
use tokio::task::{JoinError, JoinSet};
use tokio_util::task::AbortOnDropHandle;

use super::cache::Cache;
use crate::backoff::Backoff;
use crate::client::{Client, RawObject};

/// A long list is split into batches of this much JSON, which are parsed in parallel.
const BATCH_BYTES: usize = 256 << 10;
const MAX_PENDING_BATCHES: usize = 8;

struct Reflector {
    client: Client,
    resource: ResourceId,
    /// The request's `after_revision` is where to resume, or zero when a list is needed.
    request: WatchRequest,
    cache: Arc<Cache>,
    backoff: Backoff,
    parse_tasks: JoinSet<()>,
}

/// Starts a task that fills `cache` until the returned handle is dropped.
pub(super) fn spawn(
    client: Client,
    resource: ResourceId,
    request: WatchRequest,
    cache: Arc<Cache>,
) -> AbortOnDropHandle<()> {
    let request = WatchRequest { bookmarks: true, omit_managed_fields: true, ..request };
    let reflector =
        Reflector { client, resource, request, cache, backoff: Backoff::default(), parse_tasks: JoinSet::new() };
    AbortOnDropHandle::new(tokio::spawn(reflector.run()))
}

impl Reflector {
    async fn run(mut self) {
        let mut last_logged_error = None;
        loop {
            let ended = self.list_and_watch().await;
            self.wait_for_parse_tasks(0).await;
            if self.backoff.is_first_failure() {
                last_logged_error = None;
            }
            match ended {
                Ok(()) => {}
                Err(error) if error.reason == Reason::Expired => {
                    tracing::debug!(resource = %self.resource, "the watch has expired; listing again");
                    self.request.after_revision = 0;
                }
                // The resource's CustomResourceDefinition was deleted, and its objects with it.
                Err(error) if error.is_not_found() => {
                    self.request.after_revision = 0;
                    self.cache.start_list();
                    self.cache.finish_list();
                }
                Err(error) if last_logged_error.as_ref() == Some(&error) => {}
                Err(error) => {
                    tracing::warn!(resource = %self.resource, error = error.to_string(), "cannot watch; will keep trying");
                    last_logged_error = Some(error);
                }
            }
            self.backoff.wait().await;
        }
    }

    async fn list_and_watch(&mut self) -> Result<()> {
        let mut events = self.client.watch(&self.resource, self.request.clone()).await?;
        self.backoff.reset();
        self.cache.start_list();
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        while let Some(event) = events.next().await? {
            match event.r#type() {
                // The objects of the initial list come as additions without a revision, followed by `Synced`.
                EventType::Added if event.revision == 0 => {
                    let object = RawObject::from(event.object);
                    batch_bytes += object.json.len();
                    batch.push(object);
                    if batch_bytes >= BATCH_BYTES {
                        let cache = self.cache.clone();
                        let full_batch = std::mem::take(&mut batch);
                        batch_bytes = 0;
                        self.parse_tasks.spawn(async move { cache.extend_list(full_batch) });
                        self.wait_for_parse_tasks(MAX_PENDING_BATCHES).await;
                    }
                    continue;
                }
                EventType::Synced => {
                    self.wait_for_parse_tasks(0).await;
                    self.cache.extend_list(std::mem::take(&mut batch));
                    self.cache.finish_list();
                }
                EventType::Added | EventType::Modified => self.cache.put(event.object.into()),
                EventType::Deleted => self.cache.remove(RawObject::from(event.object).key),
                EventType::Bookmark => {}
                EventType::Unspecified => continue,
            }
            self.request.after_revision = event.revision;
            self.cache.progress().set(Revision(event.revision));
            // Within one process the stream never waits on I/O, so nothing else would make this task yield.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Waits until at most `max_pending` batches are being parsed. A panic in a task is raised again here.
    async fn wait_for_parse_tasks(&mut self, max_pending: usize) {
        while self.parse_tasks.len() > max_pending {
            if let Some(Err(Ok(panic))) =
                self.parse_tasks.join_next().await.map(|it| it.map_err(JoinError::try_into_panic))
            {
                std::panic::resume_unwind(panic);
            }
        }
    }
}
