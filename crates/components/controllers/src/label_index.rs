//! Finds the objects that a selector may match, without trying every object of the namespace.

use std::sync::Arc;

use coracle_api::Labels;
use coracle_client::{Index, Informer};
use coracle_objects::{ObjectMeta, View};

fn index_value(namespace: &str, (name, value): (&String, &String)) -> String {
    [namespace, "/", name, "=", value].concat()
}

/// Returns the values under which an object is indexed, one for each of its labels.
pub(crate) fn index_values(object: &ObjectMeta) -> Vec<String> {
    object.labels.iter().map(|label| index_value(&object.namespace, label)).collect()
}

/// Cached objects, by their namespace and each of their labels.
pub(crate) struct LabelIndex<T> {
    objects: Informer<T>,
    by_label: Index<T>,
}

impl<T: View> LabelIndex<T> {
    pub(crate) fn new(objects: &Informer<T>) -> Self {
        Self { objects: objects.clone(), by_label: objects.index("label", |object| index_values(object.meta())) }
    }

    /// Indexes only the objects that have no controller.
    pub(crate) fn of_orphans(objects: &Informer<T>) -> Self {
        let by_label = objects.index("orphan-label", |object| match object.meta().controller() {
            None => index_values(object.meta()),
            Some(_) => Vec::new(),
        });
        Self { objects: objects.clone(), by_label }
    }

    /// Returns the index value of the label that the fewest objects have, or `None` if there are no labels.
    pub(crate) fn rarest(&self, namespace: &str, labels: &Labels) -> Option<String> {
        labels.iter().map(|label| index_value(namespace, label)).min_by_key(|value| self.by_label.count(value))
    }

    /// Returns the objects that have all of `labels`, and perhaps others of the namespace, ordered by name.
    pub(crate) fn candidates(&self, namespace: &str, labels: &Labels) -> Vec<Arc<T>> {
        match self.rarest(namespace, labels) {
            Some(rarest) => self.by_label.get(&rarest),
            None => self.objects.in_namespace(namespace),
        }
    }
}
