//! Finds the PodDisruptionBudgets that select a pod.

use coracle_api::selector::{LabelSelector, SelectorIndex};
use coracle_api::{Labels, ObjectKey};
use coracle_json::Value;
use serde::Deserialize;

use crate::storage::Index;

/// The keys of the budgets, by their selectors.
#[derive(Default)]
pub(crate) struct Budgets(SelectorIndex<ObjectKey>);

impl Budgets {
    pub(crate) const COLLECTION: &str = "poddisruptionbudgets.policy";

    pub(crate) fn selecting(&self, namespace: &str, labels: &Labels) -> Vec<&ObjectKey> {
        self.0.matching(namespace, labels)
    }
}

impl Index for Budgets {
    fn set(&mut self, key: &ObjectKey, budget: Option<Value>) {
        match budget.and_then(|budget| Option::<LabelSelector>::deserialize(&budget["spec"]["selector"]).ok()?) {
            Some(selector) => self.0.insert(key.clone(), &key.namespace, selector, key.clone()),
            None => self.0.remove(key),
        }
    }
}
