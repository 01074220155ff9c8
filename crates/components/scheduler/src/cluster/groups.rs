//! The objects that select pods: Services and controllers, whose pods are spread by default, and disruption budgets.

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::Labels;
use coracle_api::selector::{LabelSelector, SelectorIndex};
use coracle_objects::{Pod, PodDisruptionBudget, Service, View};

#[derive(Default)]
pub(crate) struct Groups {
    services: SelectorIndex<Labels>,
    /// The selectors of controllers, by uid.
    pub(crate) controllers: HashMap<String, LabelSelector>,
    budgets: SelectorIndex<Arc<PodDisruptionBudget>>,
}

impl Groups {
    pub(crate) fn set_service(&mut self, service: &Service, exists: bool) {
        let labels = &service.spec.selector;
        if exists && !labels.is_empty() {
            self.services.insert(service.key(), &service.metadata.namespace, labels.clone().into(), labels.clone());
        } else {
            self.services.remove(&service.key());
        }
    }

    /// As in Kubernetes, preemption ignores a budget whose selector is empty.
    pub(crate) fn set_budget(&mut self, budget: Arc<PodDisruptionBudget>, exists: bool) {
        match budget.spec.selector.clone().filter(|selector| exists && !selector.is_empty()) {
            Some(selector) => self.budgets.insert(budget.key(), &budget.metadata.namespace, selector, budget.clone()),
            None => self.budgets.remove(&budget.key()),
        }
    }

    /// Returns a selector for the pods that share the pod's controller and all its Services. It is empty if the pod has
    /// neither.
    pub(crate) fn siblings(&self, pod: &Pod) -> LabelSelector {
        let controller = pod.metadata.controller().and_then(|owner| self.controllers.get(&owner.uid));
        let mut siblings = controller.cloned().unwrap_or_default();
        for selector in self.services.matching(&pod.metadata.namespace, &pod.metadata.labels) {
            siblings.match_labels.extend(selector.clone());
        }
        siblings
    }

    /// Returns the budgets that preempting the pod would count against.
    pub(crate) fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a PodDisruptionBudget> {
        let selecting = self.budgets.matching(&pod.metadata.namespace, &pod.metadata.labels).into_iter();
        selecting.map(|budget| &**budget).filter(|it| !it.status.disrupted_pods.contains_key(&pod.metadata.name))
    }
}
