//! Removes the data of a simulated PersistentVolume once it has been deleted under the reclaim policy `Delete`.
//!
//! Every agent does this for all volumes of the cluster, because the node that last used a volume may be gone. Data is
//! removed only when an agent has seen the deletion. A PersistentVolume that is merely missing may have been retained.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bollard::query_parameters::{EventsOptions, RemoveVolumeOptions};
use coracle_api::Clock;
use coracle_client::{Backoff, Informer, Selection, Subscription};
use coracle_objects::{PersistentVolume, Resource};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::engine::{Engine, ignore_not_found};
use crate::labels::PERSISTENT_VOLUME;
use crate::node_state::NodeState;
use crate::{claims, cleanup};

/// How soon a removal is tried again. Docker refuses it for as long as it has a container of the volume's last pod.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// What the watches share with the task that removes the data.
#[derive(Default)]
struct Deletions {
    /// The handles of the PersistentVolumes that were deleted, and whose data is still there.
    handles: Mutex<BTreeSet<String>>,
    /// This is notified when there is a new handle, or when Docker's volumes have changed.
    changed: Notify,
}

/// Watches the PersistentVolumes that have data, and removes the data of those that are deleted. It never returns.
pub(crate) async fn run(node_state: &NodeState) {
    let deletions = Arc::<Deletions>::default();
    let reclaiming = async {
        let clock = Clock::system();
        let mut watches = BTreeMap::new();
        let mut renamed = node_state.renamed_volumes.subscribe();
        loop {
            let result = sync(node_state, &deletions, &mut watches).await;
            let failed = result.inspect_err(|error| tracing::debug!("cannot reclaim a volume: {error:#}")).is_err();
            tokio::select! {
                () = deletions.changed.notified() => {}
                _ = renamed.changed() => {}
                () = clock.sleep(RETRY_DELAY), if failed => {}
            }
        }
    };
    tokio::join!(reclaiming, follow_volumes(&node_state.engine, &deletions.changed));
}

/// Notifies `changed` whenever any node creates or removes the Docker volume of a PersistentVolume.
async fn follow_volumes(engine: &Engine, changed: &Notify) {
    let prefix = claims::name_prefix(engine);
    let mut backoff = Backoff::default();
    loop {
        // Docker's events for volumes carry no labels, so they cannot be filtered by cluster.
        let filters = [("type", vec!["volume".to_owned()]), ("event", vec!["create".to_owned(), "destroy".to_owned()])];
        let filters = Some(filters.map(|(key, values)| (key.to_owned(), values)).into());
        // The events start a moment before the list that this notification causes, so that none falls between them.
        let since = Some((Clock::system().now().unix_seconds() - 1).to_string());
        changed.notify_one();
        let mut events = std::pin::pin!(engine.api.events(Some(EventsOptions { since, until: None, filters })));
        while let Some(Ok(event)) = events.next().await {
            if event.actor.and_then(|actor| actor.id).is_some_and(|name| name.starts_with(&prefix)) {
                changed.notify_one();
            }
            backoff.reset();
        }
        backoff.wait().await;
    }
}

/// Keeps one watch for each PersistentVolume that has a Docker volume, and carries out the deletions.
async fn sync(
    node_state: &NodeState,
    deletions: &Arc<Deletions>,
    watches: &mut BTreeMap<String, Subscription>,
) -> anyhow::Result<()> {
    let engine = &node_state.engine;
    let volumes = cleanup::list_volumes(engine, &[]).await?;
    let mut names: BTreeSet<String> =
        volumes.into_iter().filter_map(|mut volume| volume.labels.remove(PERSISTENT_VOLUME)).collect();
    names.extend(node_state.renamed_volumes.borrow().iter().cloned());
    watches.retain(|name, _| names.contains(name));
    for name in names {
        watches.entry(name).or_insert_with_key(|name| watch(node_state, name, deletions.clone()));
    }
    let mut result = Ok(());
    let handles = deletions.handles.lock().clone();
    for handle in handles {
        let name = claims::volume_name(engine, &handle);
        match ignore_not_found(engine.api.remove_volume(&name, None::<RemoveVolumeOptions>).await) {
            Ok(_) => drop(deletions.handles.lock().remove(&handle)),
            Err(error) => result = Err(error),
        }
    }
    result
}

/// Watches one PersistentVolume by its name, because a node's identity may not list them.
fn watch(node_state: &NodeState, name: &str, deletions: Arc<Deletions>) -> Subscription {
    let selection = Selection { field_selector: format!("metadata.name={name}"), ..Default::default() };
    let informer = Informer::<PersistentVolume>::start(&node_state.client, PersistentVolume::RESOURCE, selection);
    informer.on_change(move |before, after| {
        let Some(volume) = after.or(before) else { return };
        let Some(handle) = volume.spec.csi.as_ref().and_then(|csi| csi["volumeHandle"].as_str()) else { return };
        if after.is_some() {
            deletions.handles.lock().remove(handle);
        } else if volume.spec.persistent_volume_reclaim_policy == "Delete" && volume.spec.claim_ref.is_some() {
            deletions.handles.lock().insert(handle.to_owned());
            deletions.changed.notify_one();
        }
    })
}
