//! Records what one pass over a deleted namespace found, and turns that into the namespace's conditions.

use std::collections::BTreeMap;

use coracle_api::{ResourceId, Status, Time};
use coracle_objects::{Condition, PartialObjectMetadata};

#[derive(Default)]
pub(super) struct DeletionReport {
    pub(super) discovery_failure: Option<Status>,
    pub(super) failures: Vec<Status>,
    /// Whether the pass found any object that still had to be deleted.
    pub(super) found_any: bool,
    pub(super) remaining: BTreeMap<ResourceId, usize>,
    pub(super) finalizers: BTreeMap<String, usize>,
}

impl DeletionReport {
    pub(super) fn add_remaining(&mut self, resource: &ResourceId, objects: &[PartialObjectMetadata]) {
        for object in objects {
            *self.remaining.entry(resource.clone()).or_default() += 1;
            object.metadata.finalizers.iter().for_each(|name| *self.finalizers.entry(name.clone()).or_default() += 1);
        }
    }

    /// Returns `before` with the five conditions of a deletion brought up to date.
    pub(super) fn conditions(&self, before: &[Condition], now: Time) -> Vec<Condition> {
        let rows: [(_, Vec<String>, _, _); 5] = [
            (
                "NamespaceDeletionDiscoveryFailure",
                self.discovery_failure.iter().map(Status::to_string).collect(),
                ["DiscoveryFailed", "Cannot list the resources"],
                ["ResourcesDiscovered", "Every resource is known"],
            ),
            (
                "NamespaceDeletionGroupVersionParsingFailure",
                Vec::new(),
                ["GroupVersionParsingFailed", ""],
                ["ParsedGroupVersions", "Every group and version is readable"],
            ),
            (
                "NamespaceDeletionContentFailure",
                self.failures.iter().map(Status::to_string).collect(),
                ["ContentDeletionFailed", "Cannot delete everything"],
                ["ContentDeleted", "No deletion was refused"],
            ),
            (
                "NamespaceContentRemaining",
                self.remaining.iter().map(|(resource, count)| format!("{resource} ({count})")).collect(),
                ["SomeResourcesRemain", "Objects remain"],
                ["ContentRemoved", "No object remains"],
            ),
            (
                "NamespaceFinalizersRemaining",
                self.finalizers.iter().map(|(name, count)| format!("{name} ({count})")).collect(),
                ["SomeFinalizersRemain", "Finalizers hold objects"],
                ["ContentHasNoFinalizers", "No finalizer holds an object"],
            ),
        ];
        let mut conditions = before.to_vec();
        for (r#type, problems, [bad_reason, problem_prefix], [good_reason, good_message]) in rows {
            let condition = match problems.is_empty() {
                true => Condition::new(r#type, false, good_reason, good_message),
                false => Condition::new(r#type, true, bad_reason, format!("{problem_prefix}: {}", problems.join(", "))),
            };
            match conditions.iter_mut().find(|each| each.r#type == r#type) {
                Some(old) => *old = condition.with_transition_time(before, now),
                None => conditions.push(condition.with_transition_time(before, now)),
            }
        }
        conditions
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, view};

    #[test]
    fn conditions_name_what_remains_and_stay_put_while_it_does() {
        let mut report = DeletionReport::default();
        let held = view(json!({"metadata": {"finalizers": ["example.com/hold"]}}), json!({}));
        report.add_remaining(&ResourceId::of("apps", "v1", "deployments"), &[held, PartialObjectMetadata::default()]);
        let conditions = report.conditions(&[], at(0));
        let problems: Vec<_> =
            conditions.iter().filter(|each| each.status == true.into()).map(|each| &each.message).collect();
        assert_eq!(problems, ["Objects remain: deployments.apps (2)", "Finalizers hold objects: example.com/hold (1)"]);
        assert_eq!(report.conditions(&conditions, at(9)), conditions);
    }
}
