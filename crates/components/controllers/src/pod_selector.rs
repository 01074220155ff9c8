//! The base of the controllers whose objects select pods without owning them: Services and PodDisruptionBudgets.
//!
//! Selectors and pods are both indexed by label, so that neither has to be scanned when the other changes. The selectors
//! form a trie of all their labels, since thousands of them may share any one label.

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

/// Returns the path that has one more label than `path`. A selector's path is its namespace and then the labels that
/// it requires, in the order of their names.
fn extend_path(path: &str, (name, value): (&String, &String)) -> String {
    [path, ",", name, "=", value].concat()
}

fn path_of<S: PodSelector>(selector: &S) -> Option<String> {
    let labels = selector.required_labels()?.iter();
    Some(labels.fold(selector.meta().namespace.clone(), |path, label| extend_path(&path, label)))
}

/// Returns a selector's path and every prefix of it.
fn prefixes_of<S: PodSelector>(selector: &S) -> Vec<String> {
    let Some(labels) = selector.required_labels() else { return Vec::new() };
    let mut prefixes = vec![selector.meta().namespace.clone()];
    for (position, label) in labels.iter().enumerate() {
        prefixes.push(extend_path(&prefixes[position], label));
    }
    prefixes
}

fn pod_index_values(pod: &Pod) -> Vec<String> {
    pod.metadata.labels.iter().map(|label| label_index_value(&pod.metadata.namespace, label)).collect()
}

/// The objects of kind `S`, with a queue to which each is added when it or one of its pods changes.
pub(crate) struct SelectorController<S> {
    pub(crate) objects: CachedClient<S>,
    pub(crate) pods: Informer<Pod>,
    pub(crate) queue: WorkQueue,
    by_path: Index<S>,
    by_prefix: Index<S>,
    pods_by_label: Index<Pod>,
}

impl<S: PodSelector> SelectorController<S> {
    pub(crate) fn new(context: &Context, controller: &'static str) -> Self {
        let objects = CachedClient::<S>::new(context);
        let pods = context.informers.of::<Pod>();
        let by_path = objects.index("selector", |selector| path_of(selector).into_iter().collect());
        let by_prefix = objects.index("selector-prefix", prefixes_of);
        let pods_by_label = pods.index("label", pod_index_values);
        Self { objects, pods, queue: context.queue(controller), by_path, by_prefix, pods_by_label }
    }

    /// Returns a function that queues every object that selects a pod.
    pub(crate) fn enqueuer(&self) -> impl Fn(&Pod) + Send + 'static {
        let by_path = self.by_path.clone();
        let by_prefix = self.by_prefix.clone();
        let queue = self.queue.clone();
        move |pod| {
            if by_prefix.count(&pod.metadata.namespace) == 0 {
                return;
            }
            let mut paths = vec![pod.metadata.namespace.clone()];
            for label in &pod.metadata.labels {
                let longer = paths.iter().map(|path| extend_path(path, label));
                let longer: Vec<String> = longer.filter(|path| by_prefix.count(path) > 0).collect();
                paths.extend(longer);
            }
            let selecting = paths.iter().flat_map(|path| by_path.get(path));
            selecting.filter(|each| each.selects(&pod.metadata.labels)).for_each(|each| queue.add(each.key()));
        }
    }

    /// Returns the pods that `selector` selects, ordered by name.
    pub(crate) fn pods_of(&self, selector: &S) -> Vec<Arc<Pod>> {
        let Some(labels) = selector.required_labels() else { return Vec::new() };
        let namespace = &selector.meta().namespace;
        let index_values = labels.iter().map(|label| label_index_value(namespace, label));
        let mut pods = match index_values.min_by_key(|index_value| self.pods_by_label.count(index_value)) {
            Some(rarest) => self.pods_by_label.get(&rarest),
            None => self.pods.in_namespace(namespace),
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
