//! Deletes the custom objects of a terminating CustomResourceDefinition, and then removes its finalizer.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::{Clock, ObjectKey, Result, Status};
use coracle_custom::{DEFINITIONS, finish_deletion};
use coracle_store::{EventKind, Filter, WatchEnd};

use super::{RETRY_DELAY, write_status};
use crate::catalog::ResourceInfo;
use crate::dispatch::Registry;
use crate::object::Metadata;

/// Finalizes a definition, and retries until it succeeds. `stored` is `None` for a definition that was never served.
pub(super) async fn run(registry: Arc<Registry>, name: String, uid: String, stored: Option<Arc<ResourceInfo>>) {
    while let Err(error) = try_finalize(&registry, &name, &uid, stored.as_ref()).await {
        tracing::warn!(%name, error = error.to_string(), "cannot finish deleting a definition yet");
        Clock::system().sleep(RETRY_DELAY).await;
    }
}

async fn try_finalize(registry: &Registry, name: &str, uid: &str, stored: Option<&Arc<ResourceInfo>>) -> Result<()> {
    if let Some(stored) = stored {
        delete_instances(registry, stored).await?;
    }
    while let Some(mut crd) =
        registry.reader().get_value(&DEFINITIONS.to_string(), &ObjectKey::cluster(name))?.filter(|crd| crd.uid() == uid)
    {
        if !finish_deletion(&mut crd, registry.clock().now()) {
            break;
        }
        match write_status(registry, crd).await {
            Err(error) if !error.is_conflict() && !error.is_not_found() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Deletes every object of the resource, and waits until all of them have been removed.
async fn delete_instances(registry: &Registry, stored: &Arc<ResourceInfo>) -> Result<()> {
    loop {
        let (listing, mut changes) = registry.reader().list_and_watch(&stored.collection, Filter::default());
        let mut remaining: HashSet<ObjectKey> = listing.items.iter().map(|record| record.key.clone()).collect();
        if remaining.is_empty() {
            return Ok(());
        }
        registry.purge(stored, remaining.iter().cloned().collect()).await?;
        while !remaining.is_empty() {
            match changes.next().await {
                Ok(event) if event.kind == EventKind::Deleted => drop(remaining.remove(&event.record.key)),
                Ok(_) => {}
                Err(WatchEnd::Lagged) => break,
                Err(closed) => return Err(Status::internal(closed)),
            }
        }
    }
}
