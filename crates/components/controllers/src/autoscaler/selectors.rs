//! Remembers the selector that each autoscaler's target had at its last sync, to find autoscalers that share pods.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::selector::{LabelSelector, Operator};
use coracle_api::{Labels, ObjectKey};
use coracle_objects::Pod;

use crate::label_index::index_values;

/// Returns labels that every selected pod has. A selector that was parsed from text has `a in (b)` for `a=b`.
pub(super) fn required_labels(selector: &LabelSelector) -> Labels {
    let equalities = selector.match_expressions.iter().filter_map(|each| match (&each.operator, &each.values[..]) {
        (Operator::In, [value]) => Some((each.key.clone(), value.clone())),
        _ => None,
    });
    selector.match_labels.clone().into_iter().chain(equalities).collect()
}

/// Each selector is indexed under one label that it requires, or under its namespace if it requires none.
#[derive(Default)]
pub(super) struct TargetSelectors {
    by_autoscaler: HashMap<ObjectKey, (LabelSelector, String)>,
    by_label: HashMap<String, BTreeSet<ObjectKey>>,
}

impl TargetSelectors {
    /// Records a selector. `label` is the index value of a label that it requires, and the rarer that is the better.
    pub(super) fn insert(&mut self, key: ObjectKey, selector: LabelSelector, label: Option<String>) {
        self.remove(&key);
        let label = label.unwrap_or_else(|| key.namespace.clone());
        self.by_label.entry(label.clone()).or_default().insert(key.clone());
        self.by_autoscaler.insert(key, (selector, label));
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) {
        if let Some((_, label)) = self.by_autoscaler.remove(key)
            && self.by_label.get_mut(&label).is_some_and(|keys| keys.remove(key) && keys.is_empty())
        {
            self.by_label.remove(&label);
        }
    }

    /// Returns the name of the first autoscaler other than `key` that selects one of `pods`.
    pub(super) fn rival(&self, key: &ObjectKey, pods: &[Arc<Pod>]) -> Option<String> {
        let mut rivals = BTreeSet::new();
        for pod in pods {
            let labels = index_values(&pod.metadata);
            let others = labels.iter().chain([&key.namespace]).filter_map(|label| self.by_label.get(label)).flatten();
            rivals.extend(others.filter(|other| *other != key && self.selects(other, pod)));
        }
        rivals.first().map(|rival| rival.name.clone())
    }

    fn selects(&self, key: &ObjectKey, pod: &Pod) -> bool {
        self.by_autoscaler.get(key).is_some_and(|(selector, _)| selector.matches(&pod.metadata.labels))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::pod;

    #[test]
    fn only_an_equality_is_a_required_label() {
        let labels = required_labels(&"a=b,c in (d,e),f!=g,h".parse().unwrap());
        assert_eq!(labels, [("a".to_owned(), "b".to_owned())].into());
    }

    #[test]
    fn a_rival_is_found_with_or_without_a_required_label_until_it_is_removed() {
        let mut selectors = TargetSelectors::default();
        let pods = [pod("p").label("app", "web").build()];
        let label = index_values(&pods[0].metadata).pop();
        for (name, text, label) in [
            ("own", "app=web", label.clone()),
            ("a", "app=web,tier=db", label.clone()),
            ("b", "app=web", label),
            ("c", "app", None),
        ] {
            selectors.insert(ObjectKey::cluster(name), text.parse().unwrap(), label);
        }
        for name in ["b", "c"] {
            assert_eq!(selectors.rival(&ObjectKey::cluster("own"), &pods).unwrap(), name);
            selectors.remove(&ObjectKey::cluster(name));
        }
        assert_eq!(selectors.rival(&ObjectKey::cluster("own"), &pods), None);
    }
}
