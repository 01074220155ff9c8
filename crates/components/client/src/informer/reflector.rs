//! Lists, watches, resumes and relists, for ever.

use std::sync::Arc;

use coracle_api::{Reason, ResourceId, Result, Revision};
use coracle_proto::v1::{EventType, WatchRequest};
use tokio::task::{JoinError, JoinSet};
use tokio_util::task::AbortOnDropHandle;

use crate::error::status;
use crate::{Backoff, Client, Object};

/// A long list is parsed in parcels of this much JSON, on every core.
const PARCEL_BYTES: usize = 256 << 10;
const PARCELS_AHEAD: usize = 8;

/// Where a reflector puts what it learns.
pub(super) trait Sink: Send + Sync {
    fn put(&self, object: Object);
    fn remove(&self, object: Object);
    /// Forgets a list that was never finished.
    fn start_list(&self);
    /// Several threads may call this at once.
    fn list(&self, objects: Vec<Object>);
    /// Those listed are all the objects that there are.
    fn finish_list(&self);
    /// Everything up to this revision has been delivered.
    fn reached(&self, revision: Revision);
}

struct Reflector {
    client: Client,
    resource: ResourceId,
    /// Its `after_revision` is where to resume, or zero when a list is needed.
    request: WatchRequest,
    sink: Arc<dyn Sink>,
    backoff: Backoff,
    parcels: JoinSet<()>,
}

pub(super) fn spawn(
    client: Client,
    resource: ResourceId,
    request: WatchRequest,
    sink: Arc<dyn Sink>,
) -> AbortOnDropHandle<()> {
    let request = WatchRequest { bookmarks: true, omit_managed_fields: true, ..request };
    let reflector = Reflector { client, resource, request, sink, backoff: Backoff::default(), parcels: JoinSet::new() };
    AbortOnDropHandle::new(tokio::spawn(reflector.run()))
}

impl Reflector {
    async fn run(mut self) {
        let mut last_complaint = None;
        loop {
            let ended = self.follow().await;
            self.parse_all_but(0).await;
            if self.backoff.is_fresh() {
                last_complaint = None;
            }
            match ended {
                Ok(()) => {}
                Err(error) if error.reason == Reason::Expired => {
                    tracing::debug!(resource = %self.resource, "the watch has expired; listing again");
                    self.request.after_revision = 0;
                }
                // A custom resource's definition is gone, and with it its objects.
                Err(error) if error.is_not_found() => {
                    self.request.after_revision = 0;
                    self.sink.start_list();
                    self.sink.finish_list();
                }
                Err(error) if last_complaint.as_ref() == Some(&error) => {}
                Err(error) => {
                    tracing::warn!(resource = %self.resource, error = error.to_string(), "cannot watch; will keep trying");
                    last_complaint = Some(error);
                }
            }
            self.backoff.wait().await;
        }
    }

    async fn follow(&mut self) -> Result<()> {
        let mut events = self.client.watch(&self.resource, self.request.clone()).await?;
        self.backoff.reset();
        self.sink.start_list();
        let (mut parcel, mut bytes) = (Vec::new(), 0);
        while let Some(event) = events.message().await.map_err(status)? {
            match event.r#type() {
                EventType::Added if event.revision == 0 => {
                    let object = Object::from(event.object);
                    bytes += object.json.len();
                    parcel.push(object);
                    if bytes >= PARCEL_BYTES {
                        let (sink, full) = (self.sink.clone(), std::mem::take(&mut parcel));
                        bytes = 0;
                        self.parcels.spawn(async move { sink.list(full) });
                        self.parse_all_but(PARCELS_AHEAD).await;
                    }
                    continue;
                }
                EventType::Synced => {
                    self.parse_all_but(0).await;
                    self.sink.list(std::mem::take(&mut parcel));
                    self.sink.finish_list();
                }
                EventType::Added | EventType::Modified => self.sink.put(event.object.into()),
                EventType::Deleted => self.sink.remove(event.object.into()),
                EventType::Bookmark => {}
                EventType::Unspecified => continue,
            }
            self.request.after_revision = event.revision;
            self.sink.reached(Revision(event.revision));
            // Within one process the stream never waits on I/O, so nothing else would make this task yield.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn parse_all_but(&mut self, left: usize) {
        while self.parcels.len() > left {
            if let Some(Err(Ok(panic))) = self.parcels.join_next().await.map(|it| it.map_err(JoinError::try_into_panic))
            {
                std::panic::resume_unwind(panic);
            }
        }
    }
}
