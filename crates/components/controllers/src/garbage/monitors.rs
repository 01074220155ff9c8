//! Keeps one watch on each kind that the server has, to fill the graph.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::ObjectKey;
use coracle_api::ResourceId;
use coracle_client::{Backoff, Context, Informer, Subscription};
use coracle_objects::{self as objects, Resource, View};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::sync::Notify;

use super::Collector;
use super::graph::Node;
use crate::discovery::{DEFINITIONS, Kind, briefly};

/// A server may begin to serve a kind a moment after its definition changes, so each change gets a second look.
const SECOND_LOOK: Duration = Duration::from_secs(1);

/// A subscription, and the wait for its first list.
type Monitor = (Subscription, BoxFuture<'static, ()>);
type Follow = fn(&Collector, &Context, &Kind) -> Option<Monitor>;

/// The kinds that other controllers cache anyway, which need no second watch and no second copy.
const SHARED: &[Follow] = &[
    Collector::follow_shared::<objects::Pod>,
    Collector::follow_shared::<objects::Node>,
    Collector::follow_shared::<objects::Namespace>,
    Collector::follow_shared::<objects::Service>,
    Collector::follow_shared::<objects::ReplicaSet>,
    Collector::follow_shared::<objects::ReplicationController>,
    Collector::follow_shared::<objects::StatefulSet>,
    Collector::follow_shared::<objects::PodDisruptionBudget>,
    Collector::follow_shared::<objects::PersistentVolume>,
    Collector::follow_shared::<objects::PersistentVolumeClaim>,
    Collector::follow_shared::<objects::StorageClass>,
    Collector::follow_shared::<crate::job::Job>,
    Collector::follow_shared::<crate::family::ControllerRevision>,
];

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
                Err(error) if backoff.is_first_failure() => {
                    tracing::warn!(%error, "cannot discover kinds; will keep trying")
                }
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
        let mut lists = Vec::new();
        for kind in wanted {
            monitors.entry(kind.resource.clone()).or_insert_with(|| {
                let (monitor, list) = SHARED
                    .iter()
                    .find_map(|follow| follow(self, context, kind))
                    .unwrap_or_else(|| self.follow(context.informers.metadata(kind.resource.clone()), kind));
                lists.push(list);
                monitor
            });
        }
        briefly(async { drop(join_all(lists).await) }).await;
        self.kinds.send_replace(Some(kinds));
        self.wake(self.graph.lock().unsupported());
    }

    fn follow_shared<T: Resource>(&self, context: &Context, kind: &Kind) -> Option<Monitor> {
        (kind.resource == T::RESOURCE).then(|| self.follow(context.informers.of::<T>(), kind))
    }

    fn follow<T: View>(&self, informer: Informer<T>, kind: &Kind) -> Monitor {
        let (graph, queue, kind) = (self.graph.clone(), self.queue.clone(), Arc::new(kind.clone()));
        let subscription = informer.on_change(move |before, after| {
            let affected = match (before, after) {
                (_, Some(object)) => graph.lock().put(Node { kind: kind.clone(), object: object.clone() }),
                (Some(object), None) => graph.lock().remove(&object.meta().uid),
                (None, None) => Vec::new(),
            };
            affected.into_iter().for_each(|uid| queue.add(ObjectKey::cluster(uid)));
        });
        (subscription, async move { informer.wait_for_sync().await }.boxed())
    }

    fn wake(&self, uids: Vec<String>) {
        uids.into_iter().for_each(|uid| self.queue.add(ObjectKey::cluster(uid)));
    }
}

/// Events are many, own nothing, and expire by themselves.
pub(super) fn is_event(kind: &Kind) -> bool {
    kind.resource.plural == "events" && ["", "events.k8s.io"].contains(&&*kind.resource.group)
}
