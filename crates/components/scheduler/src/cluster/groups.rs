//! The objects that select pods: Services and controllers, whose pods are spread by default, and disruption budgets.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use coracle_api::selector::LabelSelector;
use coracle_api::{Labels, ObjectKey};
use coracle_objects::{Pod, PodDisruptionBudget};

#[derive(Default)]
pub(crate) struct Groups {
    pub(crate) services: BTreeMap<ObjectKey, Labels>,
    /// The selectors of controllers, by uid.
    pub(crate) controllers: HashMap<String, LabelSelector>,
    pub(crate) budgets: BTreeMap<ObjectKey, Arc<PodDisruptionBudget>>,
}

fn in_namespace_of<'a, T>(pod: &'a Pod, objects: &'a BTreeMap<ObjectKey, T>) -> impl Iterator<Item = &'a T> {
    let namespace = &pod.metadata.namespace;
    let from_first = objects.range(ObjectKey::new(namespace, "")..);
    from_first.take_while(move |(key, _)| key.namespace == *namespace).map(|(_, object)| object)
}

impl Groups {
    /// Returns a selector for the pods that share the pod's controller and all its Services. It is empty if the pod has
    /// neither.
    pub(crate) fn siblings(&self, pod: &Pod) -> LabelSelector {
        let controller = pod.metadata.controller().and_then(|owner| self.controllers.get(&owner.uid));
        let mut siblings = controller.cloned().unwrap_or_default();
        for selector in in_namespace_of(pod, &self.services) {
            if selector.iter().all(|(key, value)| pod.metadata.labels.get(key) == Some(value)) {
                siblings.match_labels.extend(selector.clone());
            }
        }
        siblings
    }

    /// Returns the budgets that preempting the pod would count against.
    pub(crate) fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a PodDisruptionBudget> {
        let selects = |selector: &LabelSelector| !selector.is_empty() && selector.matches(&pod.metadata.labels);
        (in_namespace_of(pod, &self.budgets).map(|budget| &**budget))
            .filter(move |budget| budget.spec.selector.as_ref().is_some_and(selects))
            .filter(|budget| !budget.status.disrupted_pods.contains_key(&pod.metadata.name))
    }
}
