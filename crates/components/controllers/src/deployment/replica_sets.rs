//! Sorts a Deployment's ReplicaSets into the new one and the old ones, and names and annotates the new one.

use std::sync::Arc;

use coracle_api::Labels;
use coracle_objects::{ReplicaSet, Resource};
use serde_json::{Value, json};

use super::view::Deployment;

use crate::selector_index::Selector;
use crate::template;
use crate::workload::creation_order;

pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";
pub(super) const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
pub(super) const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
pub(super) const ROLLBACK_TO: &str = "deprecated.deployment.rollback.to";
const HISTORY: &str = "deployment.kubernetes.io/revision-history";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The annotations that a Deployment and its ReplicaSets do not copy from each other.
pub(super) const UNCOPIED_ANNOTATIONS: [&str; 6] =
    [REVISION, DESIRED_REPLICAS, MAX_REPLICAS, HISTORY, LAST_APPLIED, ROLLBACK_TO];
pub(super) const HASH_LABEL: &str = "pod-template-hash";
const MAX_HISTORY_LENGTH: usize = 2000;
const MAX_NAME_LENGTH: usize = 253;

pub(super) struct ReplicaSets<'a> {
    pub(super) deployment: &'a Deployment,
    /// The ReplicaSet that has the Deployment's current template.
    pub(super) new: Option<Arc<ReplicaSet>>,
    /// The other ReplicaSets, oldest first.
    pub(super) old: Vec<Arc<ReplicaSet>>,
}

pub(super) fn integer_annotation(set: &ReplicaSet, annotation: &str) -> Option<i64> {
    set.metadata.annotations.get(annotation)?.parse().ok()
}

pub(super) fn total<'a>(sets: impl IntoIterator<Item = &'a Arc<ReplicaSet>>, count: fn(&ReplicaSet) -> i32) -> i32 {
    sets.into_iter().map(|set| count(set)).fold(0, i32::saturating_add)
}

/// Compares templates, ignoring the hash label that only the ReplicaSet's has.
pub(super) fn has_template(set: &ReplicaSet, wanted: &Value) -> bool {
    let rest = |template: &Value| {
        let mut metadata = template["metadata"].clone();
        template::field(&mut metadata, &["labels", HASH_LABEL]).take();
        metadata
    };
    set.spec.template["spec"] == wanted["spec"] && rest(&set.spec.template) == rest(wanted)
}

impl<'a> ReplicaSets<'a> {
    pub(super) fn new(deployment: &'a Deployment, mut sets: Vec<Arc<ReplicaSet>>) -> Self {
        sets.sort_by_cached_key(|set| {
            (set.metadata.creation_timestamp, integer_annotation(set, REVISION), creation_order(&set.metadata))
        });
        let new = sets.iter().position(|set| has_template(set, &deployment.spec.template)).map(|at| sets.remove(at));
        Self { deployment, new, old: sets }
    }

    /// Returns the old ReplicaSets, and then the new one.
    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = &Arc<ReplicaSet>> {
        self.old.iter().chain(&self.new)
    }

    /// Returns whether `set` is the new ReplicaSet, or will be once it is adopted.
    pub(super) fn could_be_new(&self, set: &ReplicaSet) -> bool {
        let adoptable = !set.metadata.is_deleting() && self.deployment.selects(&set.metadata.labels);
        set.metadata.controller().map_or(adoptable, |owner| owner.uid == self.deployment.metadata.uid)
            && has_template(set, &self.deployment.spec.template)
    }

    /// Returns the annotations in which a ReplicaSet records the Deployment's size, for proportional scaling later.
    pub(super) fn size_annotations(&self) -> Labels {
        let spec = &self.deployment.spec;
        [(DESIRED_REPLICAS, spec.replicas), (MAX_REPLICAS, spec.max_total())]
            .map(|(name, size)| (name.to_owned(), size.to_string()))
            .into()
    }

    fn next_revision(&self) -> i64 {
        self.old.iter().filter_map(|set| integer_annotation(set, REVISION)).max().unwrap_or(0).saturating_add(1)
    }

    fn inherited_annotations(&self) -> Labels {
        let mut annotations = self.deployment.metadata.annotations.clone();
        annotations.retain(|name, _| !UNCOPIED_ANNOTATIONS.contains(&&**name));
        annotations
    }

    /// Returns the name and the manifest of a new ReplicaSet.
    pub(super) fn manifest(&self, replicas: i32) -> (String, Value) {
        let Deployment { metadata, spec, status } = self.deployment;
        let hash = template::hash(&spec.template, status.collision_count);
        let name = template::name(&metadata.name, &hash, MAX_NAME_LENGTH);
        let mut template = spec.template.clone();
        let mut selector = spec.selector.clone();
        template::set_label(&mut template, HASH_LABEL, &hash);
        selector.match_labels.insert(HASH_LABEL.to_owned(), hash);
        let mut annotations = self.inherited_annotations();
        annotations.extend(self.size_annotations());
        annotations.insert(REVISION.to_owned(), self.next_revision().to_string());
        let manifest = json!({
            "metadata": {
                "name": name,
                "labels": template::labels(&template),
                "annotations": annotations,
                "ownerReferences": [self.deployment.as_controller()],
            },
            "spec": {"replicas": replicas, "minReadySeconds": spec.min_ready_seconds, "selector": selector, "template": template},
        });
        (name, manifest)
    }

    /// Returns the patch that the new ReplicaSet needs, if any. An undo, for example, makes an old one the latest
    /// revision.
    pub(super) fn revision_patch(&self, new: &ReplicaSet) -> Option<Value> {
        let mut annotations = self.inherited_annotations();
        let revision = integer_annotation(new, REVISION);
        if revision < Some(self.next_revision()) {
            annotations.insert(REVISION.to_owned(), self.next_revision().to_string());
            if let Some(revision) = revision {
                let mut history = new
                    .metadata
                    .annotations
                    .get(HISTORY)
                    .map_or(revision.to_string(), |past| format!("{past},{revision}"));
                while history.len() > MAX_HISTORY_LENGTH {
                    history = history.split_once(',').map_or("", |(_, rest)| rest).to_owned();
                }
                annotations.insert(HISTORY.to_owned(), history);
            }
        }
        annotations.retain(|name, value| new.metadata.annotations.get(name) != Some(value));
        let seconds = self.deployment.spec.min_ready_seconds;
        (!annotations.is_empty() || new.spec.min_ready_seconds != seconds)
            .then(|| json!({"metadata": {"annotations": annotations}, "spec": {"minReadySeconds": seconds}}))
    }
}
