//! Objects that select pods without owning them: which pods are whose, without a scan in either direction.

use std::sync::Arc;

use coracle_api::{Labels, ObjectKey, Result};
use coracle_client::{Context, Index, Informer, Requeue, WorkQueue};
use coracle_objects::{Pod, Resource};

use crate::WORKERS;
use crate::objects::Objects;

/// A kind with a pod selector.
pub(crate) trait Selector: Resource {
    /// Labels that every selected pod has, or `None` if no pod is selected.
    fn required_labels(&self) -> Option<&Labels>;

    fn selects(&self, labels: &Labels) -> bool;
}

fn filed(namespace: &str, (name, value): (&String, &String)) -> String {
    [namespace, "/", name, "=", value].concat()
}

/// Where a selector is filed: under one of the labels that it requires, or else under its namespace.
fn anchor<S: Selector>(selector: &S) -> Option<String> {
    let namespace = &selector.meta().namespace;
    Some(selector.required_labels()?.iter().next().map_or_else(|| namespace.clone(), |label| filed(namespace, label)))
}

fn anchors_of(pod: &Pod) -> Vec<String> {
    pod.metadata.labels.iter().map(|label| filed(&pod.metadata.namespace, label)).collect()
}

/// The selectors of the kind `S`, with a queue that gets each when it or one of its pods changes.
pub(crate) struct Selectors<S> {
    pub(crate) objects: Objects<S>,
    pub(crate) pods: Informer<Pod>,
    pub(crate) queue: WorkQueue,
    by_anchor: Index<S>,
    pods_by_label: Index<Pod>,
}

impl<S: Selector> Selectors<S> {
    pub(crate) fn new(context: &Context, controller: &'static str) -> Self {
        let (objects, pods) = (Objects::<S>::new(context), context.informers.of::<Pod>());
        let by_anchor = objects.index("anchor", |selector| anchor(selector).into_iter().collect());
        let pods_by_label = pods.index("label", anchors_of);
        Self { objects, pods, queue: context.queue(controller), by_anchor, pods_by_label }
    }

    /// A function that queues everything that selects a pod.
    pub(crate) fn waker(&self) -> impl Fn(&Pod) + Send + 'static {
        let (by_anchor, queue) = (self.by_anchor.clone(), self.queue.clone());
        move |pod| {
            if by_anchor.is_empty() {
                return;
            }
            let anchors = anchors_of(pod).into_iter().chain([pod.metadata.namespace.clone()]);
            let selecting = anchors.flat_map(|anchor| by_anchor.get(&anchor));
            selecting.filter(|each| each.selects(&pod.metadata.labels)).for_each(|each| queue.add(each.key()));
        }
    }

    /// The pods that `selector` selects, ordered by name.
    pub(crate) fn pods_of(&self, selector: &S) -> Vec<Arc<Pod>> {
        let mut pods = match anchor(selector) {
            None => Vec::new(),
            Some(anchor) if anchor == selector.meta().namespace => self.pods.in_namespace(&anchor),
            Some(anchor) => self.pods_by_label.get(&anchor),
        };
        pods.retain(|pod| selector.selects(&pod.metadata.labels));
        pods
    }

    /// Reconciles each queued key, whether or not its object still exists.
    pub(crate) async fn run<F>(&self, reconcile: impl Fn(ObjectKey) -> F + Send + Sync)
    where
        F: Future<Output = Result<Requeue>> + Send,
    {
        let wake = self.waker();
        let _changes = [
            self.objects.feed(&self.queue),
            self.pods.on_change(move |before, after| {
                let relabelled =
                    before.filter(|old| after.is_none_or(|new| new.metadata.labels != old.metadata.labels));
                relabelled.into_iter().chain(after).for_each(|pod| wake(pod));
            }),
        ];
        self.objects.wait_for_sync().await;
        self.pods.wait_for_sync().await;
        self.queue.run(WORKERS, reconcile).await;
    }
}
