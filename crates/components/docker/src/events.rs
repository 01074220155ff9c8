//! The background tasks of a node that follow Docker's events and collect the containers of deleted pods.

use std::sync::Arc;
use std::time::Duration;

use bollard::query_parameters::EventsOptions;
use coracle_api::{Clock, ObjectKey};
use coracle_client::Backoff;
use coracle_objects::View;
use coracle_objects::pod::Phase;
use futures::StreamExt;
use tokio::sync::Notify;

use crate::cleanup;
use crate::labels::{NAMESPACE, NODE, POD, label};
use crate::node_state::NodeState;

const GARBAGE_COLLECTION_PERIOD: Duration = Duration::from_secs(60);

/// Asks for a sync of a pod whenever one of its containers exits or is removed. It never returns.
pub(crate) async fn follow_events(node_state: &NodeState) {
    let mut backoff = Backoff::default();
    let clock = Clock::system();
    loop {
        let mut filters = node_state.engine.filter(&[(NODE, &node_state.node_name)]).unwrap_or_default();
        filters.insert("event".to_owned(), vec!["die".to_owned(), "destroy".to_owned()]);
        // Ask for the events from a moment before the syncs below, so that no exit can fall between them and the
        // stream.
        let since = Some((clock.now().unix_seconds() - 1).to_string());
        node_state.pods.all().iter().for_each(|pod| node_state.request_sync(&pod.key()));
        let options = EventsOptions { since, until: None, filters: Some(filters) };
        let mut events = std::pin::pin!(node_state.engine.api.events(Some(options)));
        while let Some(Ok(event)) = events.next().await {
            let labels = event.actor.and_then(|actor| actor.attributes);
            node_state.request_sync(&ObjectKey::new(label(&labels, NAMESPACE), label(&labels, POD)));
            backoff.reset();
        }
        backoff.wait().await;
    }
}

/// Removes orphaned containers whenever a pod is deleted, and periodically. It never returns.
///
/// The containers of a finished pod are kept for their logs, so this is what removes them in the end.
pub(crate) async fn collect_garbage(node_state: &NodeState) {
    let pod_deleted = Arc::new(Notify::new());
    let clock = Clock::system();
    let _subscription = node_state.pods.on_change({
        let pod_deleted = pod_deleted.clone();
        move |_, after| {
            if after.is_none() {
                pod_deleted.notify_one();
            }
        }
    });
    loop {
        if let Err(error) = cleanup::remove_orphans(node_state).await {
            tracing::warn!(node = node_state.node_name, "cannot remove the containers of deleted pods: {error:#}");
        }
        tokio::select! {
            () = pod_deleted.notified() => {}
            // A rejected pod may be waiting for a seccomp profile or a RuntimeClass, and nothing watches those.
            () = clock.sleep(GARBAGE_COLLECTION_PERIOD) => {
                let pods = node_state.pods.all();
                let pending = pods.iter().filter(|pod| pod.status.phase == Phase::Pending);
                pending.for_each(|pod| node_state.request_sync(&pod.key()));
            }
        }
    }
}
