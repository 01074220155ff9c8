//! The base of the controllers whose objects select pods without owning them: Services and PodDisruptionBudgets.
//!
//! Selectors and pods are both indexed by label, so that neither has to be scanned when the other changes.

use std::sync::Arc;

use coracle_api::{Labels, ObjectKey, Result};
use coracle_client::{Context, Index, Informer, Requeue, WorkQueue};
use coracle_objects::{Pod, Resource};

use crate::cached_client::CachedClient;
use crate::setup::WORKERS;

/// A kind with a pod selector.
pub(crate) trait PodSelector: Resource {
    /// Returns labels that every selected pod has, or `None` if the object selects no pod.
    fn required_labels(&self) -> Option<&Labels>;

    fn selects(&self, labels: &Labels) -> bool;
}

fn label_index_value(namespace: &str, (name, value): (&String, &String)) -> String {
    [namespace, "/", name, "=", value].concat()
}

/// Returns the value under which a selector is indexed: one of the labels that it requires, or else its namespace.
fn index_value<S: PodSelector>(selector: &S) -> Option<String> {
    let namespace = &selector.meta().namespace;
    Some(
        selector
            .required_labels()?
            .iter()
            .next()
            .map_or_else(|| namespace.clone(), |label| label_index_value(namespace, label)),
    )
}

fn pod_index_values(pod: &Pod) -> Vec<String> {
    pod.metadata.labels.iter().map(|label| label_index_value(&pod.metadata.namespace, label)).collect()
}

/// The objects of kind `S`, with a queue to which each is added when it or one of its pods changes.
pub(crate) struct SelectorController<S> {
    pub(crate) objects: CachedClient<S>,
    pub(crate) pods: Informer<Pod>,
    pub(crate) queue: WorkQueue,
    by_label: Index<S>,
    pods_by_label: Index<Pod>,
}

impl<S: PodSelector> SelectorController<S> {
    pub(crate) fn new(context: &Context, controller: &'static str) -> Self {
        let objects = CachedClient::<S>::new(context);
        let pods = context.informers.of::<Pod>();
        let by_label = objects.index("anchor", |selector| index_value(selector).into_iter().collect());
        let pods_by_label = pods.index("label", pod_index_values);
        Self { objects, pods, queue: context.queue(controller), by_label, pods_by_label }
    }

    /// Returns a function that queues every object that selects a pod.
    pub(crate) fn enqueuer(&self) -> impl Fn(&Pod) + Send + 'static {
        let by_label = self.by_label.clone();
        let queue = self.queue.clone();
        move |pod| {
            if by_label.is_empty() {
                return;
            }
            let index_values = pod_index_values(pod).into_iter().chain([pod.metadata.namespace.clone()]);
            let selecting = index_values.flat_map(|index_value| by_label.get(&index_value));
            selecting.filter(|each| each.selects(&pod.metadata.labels)).for_each(|each| queue.add(each.key()));
        }
    }

    /// Returns the pods that `selector` selects, ordered by name.
    pub(crate) fn pods_of(&self, selector: &S) -> Vec<Arc<Pod>> {
        let mut pods = match index_value(selector) {
            None => Vec::new(),
            Some(index_value) if index_value == selector.meta().namespace => self.pods.in_namespace(&index_value),
            Some(index_value) => self.pods_by_label.get(&index_value),
        };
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
