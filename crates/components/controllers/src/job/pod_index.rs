//! Finds the pods that a Job's reconcile has to look at. Otherwise each of a Job's completions would visit the pods of
//! all the earlier ones.

use std::sync::Arc;

use coracle_client::Index;
use coracle_objects::Pod;
use coracle_objects::pod::Phase;

use super::tracking::is_tracked;
use super::view::Job;
use crate::cached_client::CachedClient;
use crate::workload::index_by_controller;

/// The label by which a Job selects its pods, unless it has a selector of the user's.
const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";

pub(super) struct PodIndex {
    all: Index<Pod>,
    /// Like `all`, without the pods that have succeeded, have been counted, and still have their Job's uid label.
    uncounted: Index<Pod>,
}

impl PodIndex {
    pub(super) fn new(pods: &CachedClient<Pod>) -> Self {
        Self { all: index_by_controller(pods), uncounted: pods.index("job, unless counted", job_unless_counted) }
    }

    /// Returns the Job's pods, ordered by name. It may leave out those that have succeeded and have been counted, if
    /// the Job is sure to select them still.
    pub(super) fn of(&self, job: &Job) -> Vec<Arc<Pod>> {
        let uid = &job.metadata.uid;
        let selector = &job.spec.selector;
        let selects_by_uid = selector.match_expressions.is_empty()
            && selector.match_labels.len() == 1
            && selector.match_labels.get(UID_LABEL) == Some(uid);
        let mut pods = if selects_by_uid { self.uncounted.get(uid) } else { self.all.get(uid) };
        pods.retain(|pod| pod.metadata.namespace == job.metadata.namespace);
        pods
    }
}

fn job_unless_counted(pod: &Pod) -> Vec<String> {
    let Some(job) = pod.metadata.controller().filter(|owner| owner.kind == "Job") else { return Vec::new() };
    let is_counted = pod.status.phase == Phase::Succeeded && !is_tracked(pod);
    if is_counted && pod.metadata.labels.get(UID_LABEL) == Some(&job.uid) { Vec::new() } else { vec![job.uid.clone()] }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::pod;
    use crate::job::tracking::TRACKING_FINALIZER;

    #[test]
    fn only_a_counted_success_that_keeps_its_label_is_left_out() {
        for (phase, finalizers, label, is_indexed) in [
            ("Succeeded", vec![], "u", false),
            ("Succeeded", vec![TRACKING_FINALIZER], "u", true),
            ("Succeeded", vec![], "changed", true),
            ("Failed", vec![], "u", true),
            ("Running", vec![], "u", true),
        ] {
            let owners = json!([{"kind": "Job", "uid": "u", "controller": true}]);
            let metadata = json!({"ownerReferences": owners, "finalizers": finalizers, "labels": {UID_LABEL: label}});
            let pod = pod("p").phase(phase).with(json!({"metadata": metadata})).build();
            assert_eq!(job_unless_counted(&pod) == ["u"], is_indexed, "{phase} {finalizers:?} {label}");
        }
    }
}
