//! Fills the graph, with one watch on each kind that the server serves.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{ObjectKey, ResourceId};
use coracle_client::{Backoff, Context, Subscription, UntypedInformer, WorkQueue};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::graph::{Graph, Node};
use crate::discovery::{DEFINITIONS, ServedKind, on_api_service_change, wait_for_sync_with_timeout};
use crate::shared_informers::informer_for;

/// A server may begin to serve a kind a moment after its definition changes, so discovery is repeated after this long.
const REDISCOVERY_DELAY: Duration = Duration::from_secs(1);

/// Keeps the graph current, and queues the objects that each change affects.
pub(super) struct GraphBuilder<'a> {
    context: &'a Context,
    graph: &'a Arc<Mutex<Graph>>,
    queue: &'a WorkQueue,
    kinds: &'a watch::Sender<Option<Arc<[ServedKind]>>>,
}

impl<'a> GraphBuilder<'a> {
    pub(super) fn new(
        context: &'a Context,
        graph: &'a Arc<Mutex<Graph>>,
        queue: &'a WorkQueue,
        kinds: &'a watch::Sender<Option<Arc<[ServedKind]>>>,
    ) -> Self {
        Self { context, graph, queue, kinds }
    }

    pub(super) async fn run(&self) {
        let redefined = Arc::new(Notify::new());
        let notify = redefined.clone();
        let _subscription = self.context.informers.metadata(DEFINITIONS).on_change(move |_, _| notify.notify_one());
        let notify = redefined.clone();
        let _api_services = on_api_service_change(&self.context.informers, move || notify.notify_one());
        let mut monitors = HashMap::new();
        self.rediscover(&mut monitors).await;
        loop {
            redefined.notified().await;
            self.rediscover(&mut monitors).await;
            while tokio::time::timeout(REDISCOVERY_DELAY, redefined.notified()).await.is_ok() {
                self.rediscover(&mut monitors).await;
            }
            self.rediscover(&mut monitors).await;
        }
    }

    /// Starts and stops watches to match discovery. Reconciles wait meanwhile, since the graph may be incomplete.
    async fn rediscover(&self, monitors: &mut HashMap<ResourceId, Subscription>) {
        let mut backoff = Backoff::default();
        let kinds: Arc<[ServedKind]> = loop {
            match self.context.client.discover().await {
                Ok(served) => break served.into_iter().map(ServedKind::from).collect(),
                Err(error) if backoff.is_first_failure() => {
                    tracing::warn!(%error, "cannot discover kinds; will keep trying")
                }
                Err(_) => {}
            }
            backoff.wait().await;
        };
        self.kinds.send_replace(None);
        let wanted: Vec<&ServedKind> = kinds.iter().filter(|kind| kind.is_collectable && !is_event(kind)).collect();
        let wanted_resources: HashSet<&ResourceId> = wanted.iter().map(|kind| &kind.resource).collect();
        for (resource, monitor) in monitors.extract_if(|resource, _| !wanted_resources.contains(resource)) {
            drop(monitor);
            self.enqueue(self.graph.lock().forget(&resource));
        }
        let mut started = Vec::new();
        for kind in wanted {
            monitors.entry(kind.resource.clone()).or_insert_with(|| {
                let informer = informer_for(&self.context.informers, &kind.resource);
                let subscription = self.monitor(&informer, kind);
                started.push(informer);
                subscription
            });
        }
        wait_for_sync_with_timeout(&started).await;
        self.kinds.send_replace(Some(kinds));
        self.enqueue(self.graph.lock().with_missing_owners());
        if let Some(rest) = self.context.client.pacer().rest(monitors.len()) {
            rest.await;
        }
    }

    fn monitor(&self, informer: &UntypedInformer, kind: &ServedKind) -> Subscription {
        let graph = self.graph.clone();
        let queue = self.queue.clone();
        let kind = Arc::new(kind.clone());
        informer.on_untyped_change(move |before, after| {
            let affected = match (before, after) {
                (_, Some(object)) => graph.lock().put(Node { kind: kind.clone(), object: object.clone() }),
                (Some(object), None) => graph.lock().remove(&object.metadata().uid),
                (None, None) => Vec::new(),
            };
            affected.into_iter().for_each(|uid| queue.add(ObjectKey::cluster(uid)));
        })
    }

    fn enqueue(&self, uids: Vec<String>) {
        uids.into_iter().for_each(|uid| self.queue.add(ObjectKey::cluster(uid)));
    }
}

/// Events are left out of the graph, because they are many, own nothing, and expire by themselves.
pub(super) fn is_event(kind: &ServedKind) -> bool {
    kind.resource.plural == "events" && ["", "events.k8s.io"].contains(&&*kind.resource.group)
}
