//! The base of the controllers whose objects select pods without owning them, and publish them all at once.
//!
//! Selectors and pods are both indexed by label, so that neither has to be scanned when the other changes.

use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_client::{Context, Informer, Requeue, WorkQueue};
use coracle_objects::Pod;

use crate::cached_client::CachedClient;
use crate::label_index::LabelIndex;
use crate::selector_index::{Selector, SelectorIndex};
use crate::setup::WORKERS;

/// The objects of kind `S`, with a queue to which each is added when it or one of its pods changes.
pub(crate) struct SelectorController<S> {
    pub(crate) objects: CachedClient<S>,
    pub(crate) pods: Informer<Pod>,
    pub(crate) queue: WorkQueue,
    pods_by_label: LabelIndex<Pod>,
}

impl<S: Selector> SelectorController<S> {
    pub(crate) fn new(context: &Context, controller: &'static str) -> Self {
        let pods = context.informers.of::<Pod>();
        let pods_by_label = LabelIndex::new(&pods);
        Self { objects: CachedClient::new(context), pods, queue: context.queue(controller), pods_by_label }
    }

    /// Returns a function that queues every object that selects a pod.
    pub(crate) fn enqueuer(&self) -> impl Fn(&Pod) + Send + 'static {
        let by_selector = SelectorIndex::<S>::new(&self.objects);
        let queue = self.queue.clone();
        move |pod| by_selector.selecting(&pod.metadata).iter().for_each(|each| queue.add(each.key()))
    }

    /// Returns the pods that `selector` selects, ordered by name. It paces the selector's reconciles by their number.
    pub(crate) fn pods_of(&self, selector: &S) -> Vec<Arc<Pod>> {
        let Some(labels) = selector.required_labels() else { return Vec::new() };
        let mut pods = self.pods_by_label.candidates(&selector.meta().namespace, labels);
        self.queue.pace(&selector.key(), pods.len());
        pods.retain(|pod| selector.selects(&pod.metadata.labels));
        pods
    }

    /// Reconciles each queued key, whether or not its object still exists.
    pub(crate) async fn run<F>(&self, reconcile: impl Fn(ObjectKey) -> F + Send + Sync)
    where
        F: Future<Output = Result<Requeue>> + Send,
    {
        let enqueue = self.enqueuer();
        let _subscriptions = [
            self.objects.enqueue_changes(&self.queue),
            self.pods.on_change(move |before, after| {
                let relabelled =
                    before.filter(|old| after.is_none_or(|new| new.metadata.labels != old.metadata.labels));
                relabelled.into_iter().chain(after).for_each(|pod| enqueue(pod));
            }),
        ];
        self.objects.wait_for_sync().await;
        self.pods.wait_for_sync().await;
        self.queue.run(WORKERS, reconcile).await;
    }
}
