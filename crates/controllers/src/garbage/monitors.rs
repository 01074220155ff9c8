//! Keeps one watch on each kind that the server has, to fill the graph.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::ResourceId;
use coracle_client::{Backoff, Context, Informer, Subscription};
use coracle_objects::Partial;
use futures::future::join_all;
use tokio::sync::Notify;

use super::Collector;
use super::graph::Node;
use crate::discovery::{DEFINITIONS, Kind, briefly};

/// A server may begin to serve a kind a moment after its definition changes, so each change gets a second look.
const SECOND_LOOK: Duration = Duration::from_secs(1);

impl Collector {
    pub(super) async fn monitor(&self, context: &Context) {
        let redefined = Arc::new(Notify::new());
        let notify = redefined.clone();
        let _definitions = context.informers.metadata(DEFINITIONS).on_change(move |_, _| notify.notify_one());
        let mut monitors = HashMap::new();
        self.rediscover(context, &mut monitors).await;
        loop {
            redefined.notified().await;
            self.rediscover(context, &mut monitors).await;
            while tokio::time::timeout(SECOND_LOOK, redefined.notified()).await.is_ok() {
                self.rediscover(context, &mut monitors).await;
            }
            self.rediscover(context, &mut monitors).await;
        }
    }

    async fn rediscover(&self, context: &Context, monitors: &mut HashMap<ResourceId, Subscription>) {
        let mut backoff = Backoff::default();
        let kinds: Arc<[Kind]> = loop {
            match self.client.discover().await {
                Ok(served) => break served.into_iter().map(Kind::from).collect(),
                Err(error) if backoff.is_fresh() => tracing::warn!(%error, "cannot discover kinds; will keep trying"),
                Err(_) => {}
            }
            backoff.wait().await;
        };
        self.kinds.send_replace(None);
        let wanted: Vec<&Kind> = kinds.iter().filter(|kind| kind.is_collectable && !is_event(kind)).collect();
        for (resource, monitor) in
            monitors.extract_if(|resource, _| wanted.iter().all(|kind| kind.resource != *resource))
        {
            drop(monitor);
            self.wake(self.graph.lock().forget(&resource));
        }
        let mut started = Vec::new();
        for kind in wanted {
            monitors.entry(kind.resource.clone()).or_insert_with(|| {
                let informer = context.informers.metadata(kind.resource.clone());
                started.push(informer.clone());
                self.follow(&informer, Arc::new(kind.clone()))
            });
        }
        let lists: Vec<_> = started.iter().map(Informer::synced).collect();
        briefly(async { drop(join_all(lists).await) }).await;
        self.kinds.send_replace(Some(kinds));
        self.wake(self.graph.lock().unsupported());
    }

    fn follow(&self, informer: &Informer<Partial>, kind: Arc<Kind>) -> Subscription {
        let (graph, queue) = (self.graph.clone(), self.queue.clone());
        informer.on_change(move |before, after| {
            let affected = match (before, after) {
                (_, Some(object)) => graph.lock().put(Node { kind: kind.clone(), object: object.clone() }),
                (Some(object), None) => graph.lock().remove(&object.metadata.uid),
                (None, None) => Vec::new(),
            };
            affected.into_iter().for_each(|uid| queue.add(uid));
        })
    }

    fn wake(&self, uids: Vec<String>) {
        uids.into_iter().for_each(|uid| self.queue.add(uid));
    }
}

/// Events are many, own nothing, and expire by themselves.
pub(super) fn is_event(kind: &Kind) -> bool {
    kind.resource.plural == "events" && ["", "events.k8s.io"].contains(&&*kind.resource.group)
}
