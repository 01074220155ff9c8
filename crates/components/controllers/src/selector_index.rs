//! Finds the objects whose selectors match some labels, without trying every selector.
//!
//! The selectors form a trie of all their labels, since thousands of them may share any one label.

use std::sync::Arc;

use coracle_api::Labels;
use coracle_client::{Index, Informer};
use coracle_objects::{ObjectMeta, Resource};

/// A kind whose objects select others of their namespace by label.
pub(crate) trait Selector: Resource {
    /// Returns labels that every selected object has, or `None` if the object selects nothing.
    fn required_labels(&self) -> Option<&Labels>;

    fn selects(&self, labels: &Labels) -> bool;
}

/// Returns the path that has one more label than `path`. A selector's path is its namespace and then the labels that
/// it requires, in the order of their names.
fn extend_path(path: &str, (name, value): (&String, &String)) -> String {
    [path, ",", name, "=", value].concat()
}

fn path_of<S: Selector>(selector: &S) -> Option<String> {
    let labels = selector.required_labels()?.iter();
    Some(labels.fold(selector.meta().namespace.clone(), |path, label| extend_path(&path, label)))
}

/// Returns a selector's path and every prefix of it.
fn prefixes_of<S: Selector>(selector: &S) -> Vec<String> {
    let Some(labels) = selector.required_labels() else { return Vec::new() };
    let mut prefixes = vec![selector.meta().namespace.clone()];
    for (position, label) in labels.iter().enumerate() {
        prefixes.push(extend_path(&prefixes[position], label));
    }
    prefixes
}

/// The cached objects of kind `S`, by their selectors.
pub(crate) struct SelectorIndex<S> {
    by_path: Index<S>,
    by_prefix: Index<S>,
}

impl<S: Selector> SelectorIndex<S> {
    pub(crate) fn new(objects: &Informer<S>) -> Self {
        let by_path = objects.index("selector", |selector| path_of(selector).into_iter().collect());
        Self { by_path, by_prefix: objects.index("selector-prefix", prefixes_of) }
    }

    /// Returns the objects that select `object`.
    pub(crate) fn selecting(&self, object: &ObjectMeta) -> Vec<Arc<S>> {
        if self.by_prefix.count(&object.namespace) == 0 {
            return Vec::new();
        }
        let mut paths = vec![object.namespace.clone()];
        for label in &object.labels {
            let longer = paths.iter().map(|path| extend_path(path, label));
            let longer: Vec<String> = longer.filter(|path| self.by_prefix.count(path) > 0).collect();
            paths.extend(longer);
        }
        paths.iter().flat_map(|path| self.by_path.get(path)).filter(|each| each.selects(&object.labels)).collect()
    }
}
