//! Builds objects for the unit tests of the controllers' decisions.

use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::{Pod, View};
use serde_json::{Value, json};

pub(crate) fn at(seconds: i64) -> Time {
    Time::default().plus_seconds(seconds)
}

/// Parses `base` with the merge patch `changes` applied.
pub(crate) fn view<T: View>(mut base: Value, changes: Value) -> T {
    json_patch::merge(&mut base, &changes);
    T::parse(&base.to_string()).unwrap()
}

pub(crate) fn names<T: View>(objects: &[Arc<T>]) -> Vec<String> {
    objects.iter().map(|object| object.meta().name.clone()).collect()
}

#[derive(Clone)]
pub(crate) struct PodBuilder(Value);

pub(crate) fn pod(name: &str) -> PodBuilder {
    PodBuilder(json!({"metadata": {"name": name, "uid": name}}))
}

impl PodBuilder {
    pub(crate) fn with(mut self, changes: Value) -> Self {
        json_patch::merge(&mut self.0, &changes);
        self
    }

    pub(crate) fn on(self, node: &str) -> Self {
        self.with(json!({"spec": {"nodeName": node}}))
    }

    pub(crate) fn phase(self, phase: &str) -> Self {
        self.with(json!({"status": {"phase": phase}}))
    }

    pub(crate) fn ready(self, since: i64) -> Self {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": at(since)});
        self.phase("Running").with(json!({"status": {"conditions": [ready]}}))
    }

    pub(crate) fn label(self, name: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {name: value}}}))
    }

    pub(crate) fn deleting(self) -> Self {
        self.with(json!({"metadata": {"deletionTimestamp": at(0)}}))
    }

    pub(crate) fn build(self) -> Arc<Pod> {
        Arc::new(view(self.0, json!({})))
    }
}
