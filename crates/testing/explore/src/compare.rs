//! Compares the state of a trial with what it should be.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::baseline::{Baseline, FieldRef, is_irreplaceable, single_value};
use crate::state::{self, DELETION_TIMESTAMP, Group, ObjectId, State, UID};

/// One way in which a trial's cluster differs from an undisturbed one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Difference {
    pub(crate) object: ObjectId,
    /// Empty if the difference is about the whole object.
    pub(crate) path: String,
    pub(crate) change: Change,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Change {
    /// There are too few or too many objects with this id.
    Count { expected: usize, actual: usize },
    /// A field has another value. `None` means that it is absent.
    Value { expected: Option<String>, actual: Option<String> },
    /// A random value is not the same as in the field that it was copied from.
    Unlinked { origin: FieldRef },
    /// A live object was deleted and made again, or a Secret's data was replaced.
    Replaced,
    /// The controller created more objects under a generated id than in any undisturbed run.
    Creates { expected: usize, actual: usize },
    /// The object is marked for deletion, and these finalizers keep it.
    StuckDeleting { finalizers: Vec<String> },
    /// The object keeps changing.
    KeepsChanging { times: usize },
    /// The controller's process has ended. The object is empty.
    Exited { status: String },
}

impl Difference {
    pub(crate) fn new(object: &str, path: &str, change: Change) -> Self {
        Self { object: object.to_owned(), path: path.to_owned(), change }
    }

    /// Where the difference is, without its values. Trials are grouped and confirmed by this.
    pub(crate) fn location(&self) -> FieldRef {
        (self.object.clone(), self.path.clone())
    }

    /// The same difference, seen from the other run.
    pub(crate) fn reversed(self) -> Self {
        let change = match self.change {
            Change::Count { expected, actual } => Change::Count { expected: actual, actual: expected },
            Change::Value { expected, actual } => Change::Value { expected: actual, actual: expected },
            other => other,
        };
        Self { change, ..self }
    }

    /// Whether the harm is done, so that waiting for a retry cannot undo it.
    pub(crate) fn is_permanent(&self) -> bool {
        matches!(self.change, Change::Replaced | Change::Creates { .. } | Change::Exited { .. })
    }
}

/// How much of the state must match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strictness {
    /// The controller saw the same specs as in an undisturbed run.
    SameHistory,
    /// It saw other specs on the way, so whatever records history may differ.
    OtherHistory,
    /// Like `OtherHistory`, after a spec that was made invalid on purpose. What that spec left behind may stay.
    AfterBadSpec,
}

/// The differences from the undisturbed state after `step`.
pub(crate) fn with_baseline(
    baseline: &Baseline,
    step: usize,
    actual: &State,
    strictness: Strictness,
) -> Vec<Difference> {
    let expected = &baseline.steps[step - 1];
    let mut differences = compare(baseline, &expected.state, actual, &|id, path| is_random(baseline, id, path));
    for fields in &expected.linked_fields {
        let Some(origin) = single_value(actual, &fields[0]) else { continue };
        let copies = fields[1..].iter().filter(|copy| single_value(actual, copy).is_some_and(|value| value != origin));
        differences
            .extend(copies.map(|(id, path)| Difference::new(id, path, Change::Unlinked { origin: fields[0].clone() })));
    }
    differences.retain(|difference| match strictness {
        Strictness::SameHistory => true,
        Strictness::AfterBadSpec if matches!(difference.change, Change::Count { expected, actual } if actual > expected) => false,
        Strictness::OtherHistory | Strictness::AfterBadSpec => !may_record_history(difference),
    });
    differences
}

/// The objects and credentials that `step` has replaced in this run, although it keeps them in undisturbed runs.
pub(crate) fn replaced_during(baseline: &Baseline, step: usize, before: &State, after: &State) -> Vec<Difference> {
    replaced(baseline.steps[step - 1].kept_fields.iter().cloned(), before, after)
}

/// The generated objects of which `step` has created too many. `creates` counts them in this run.
pub(crate) fn excess_creates(baseline: &Baseline, step: usize, creates: &BTreeMap<ObjectId, usize>) -> Vec<Difference> {
    let excess = |(id, &actual): (&ObjectId, &usize)| {
        let expected = baseline.steps[step - 1].generated_creates.get(id).copied().unwrap_or_default();
        (actual > expected && !baseline.ignores(id, ""))
            .then(|| Difference::new(id, "", Change::Creates { expected, actual }))
    };
    creates.iter().filter(|(id, _)| state::is_generated(id)).filter_map(excess).collect()
}

/// What has changed within one run. Here random values count too, since they have no reason to change.
///
/// With `may_regenerate`, one generated object may stand in for another: a controller that has seen an old list can
/// rightly create a second one and then delete either.
pub(crate) fn with_earlier(
    baseline: &Baseline,
    before: &State,
    after: &State,
    may_regenerate: bool,
) -> Vec<Difference> {
    let may_change = |id: &str, path: &str| {
        // A status or an annotation may name the controller's process.
        let is_note = state::is_within(path, "status") || state::is_within(path, "metadata.annotations");
        is_random(baseline, id, path) && (is_note || (may_regenerate && state::is_generated(id)))
    };
    let fields = before.iter().flat_map(|(id, group)| group.fields.keys().map(move |path| (id.clone(), path.clone())));
    let mut differences =
        replaced(fields.filter(|field| is_irreplaceable(field) && !may_change(&field.0, &field.1)), before, after);
    let replaced_objects = BTreeSet::from_iter(differences.iter().map(|difference| difference.object.clone()));
    let changes = compare(baseline, before, after, &may_change);
    differences.extend(changes.into_iter().filter(|difference| !replaced_objects.contains(&difference.object)));
    differences
}

fn is_random(baseline: &Baseline, id: &str, path: &str) -> bool {
    baseline.random_fields.contains(&(id.to_owned(), path.to_owned()))
}

fn replaced(fields: impl Iterator<Item = FieldRef>, before: &State, after: &State) -> Vec<Difference> {
    let has_changed = |field: &FieldRef| {
        single_value(before, field).zip(single_value(after, field)).is_some_and(|(old, new)| old != new)
    };
    let changed = Vec::from_iter(fields.filter(has_changed));
    // A Secret that was made again has new data as a matter of course.
    let is_own_change = |(id, path): &&FieldRef| path == UID || !changed.contains(&(id.clone(), UID.to_owned()));
    changed.iter().filter(is_own_change).map(|(id, path)| Difference::new(id, path, Change::Replaced)).collect()
}

/// `any_value` says where only the presence of a field is compared.
fn compare(
    baseline: &Baseline,
    expected: &State,
    actual: &State,
    any_value: &dyn Fn(&str, &str) -> bool,
) -> Vec<Difference> {
    let absent = Group::default();
    let mut differences = Vec::new();
    for id in BTreeSet::from_iter(expected.keys().chain(actual.keys())) {
        let wanted = expected.get(id).unwrap_or(&absent);
        let found = actual.get(id).unwrap_or(&absent);
        if wanted.count != found.count {
            let change = match wanted.count == 0 && found.fields.contains_key(DELETION_TIMESTAMP) {
                true => Change::StuckDeleting { finalizers: finalizers(found) },
                false => Change::Count { expected: wanted.count, actual: found.count },
            };
            differences.push(Difference::new(id, "", change));
            continue;
        }
        for path in BTreeSet::from_iter(wanted.fields.keys().chain(found.fields.keys())) {
            let old = wanted.fields.get(path);
            let new = found.fields.get(path);
            if old == new {
                continue;
            }
            let is_random = any_value(id, path);
            let is_open =
                || baseline.open_parents.iter().any(|(open, parent)| open == id && state::is_within(path, parent));
            if (is_random && old.map(Vec::len) == new.map(Vec::len)) || (old.is_none() && is_open()) {
                continue;
            }
            let show = |values: &Vec<String>| if is_random { "<random>".to_owned() } else { values.join(", ") };
            differences.push(Difference::new(
                id,
                path,
                Change::Value { expected: old.map(show), actual: new.map(show) },
            ));
        }
    }
    differences.retain(|difference| {
        !baseline.ignores(&difference.object, "") && !baseline.ignores(&difference.object, &difference.path)
    });
    differences
}

/// The finalizers of a group's objects.
pub(crate) fn finalizers(group: &Group) -> Vec<String> {
    let entries = group.fields.iter().filter(|(path, _)| state::is_within(path, "metadata.finalizers"));
    entries.flat_map(|(_, values)| values.clone()).collect()
}

/// Whether a correct controller can have this difference after it has seen other specs.
fn may_record_history(difference: &Difference) -> bool {
    let path = difference.path.to_lowercase();
    if state::kind_of(&difference.object) == "ControllerRevision" {
        return true;
    }
    if state::is_within(&path, "status") {
        // Of a status, only the verdicts count, and only where both runs have them.
        let is_verdict =
            [".phase", ".state", ".status", ".ready", ".observedgeneration"].iter().any(|end| path.ends_with(end));
        let is_in_both = matches!(&difference.change, Change::Value { expected: Some(_), actual: Some(_) });
        return !(is_verdict && is_in_both) || path.contains("history");
    }
    // A claim can grow, and never shrinks.
    let is_claim_size =
        state::kind_of(&difference.object) == "PersistentVolumeClaim" && path.ends_with("requests.storage");
    is_claim_size || path.contains("revision") || path.contains("history")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::baseline::Disagreement;
    use crate::record::CleanRun;
    use crate::state::Observed;

    /// The objects of a controller that makes a password, a copy of it, and a ConfigMap with a random name.
    fn objects(seed: &str) -> Vec<(&'static str, Value)> {
        let metadata = |name: &str| json!({"name": name, "namespace": "default", "uid": format!("uid-{name}-{seed}")});
        let password = format!("password-{seed}!");
        vec![
            ("Secret", json!({"metadata": metadata("db"), "data": {"password": password}})),
            ("ConfigMap", json!({"metadata": metadata("app"), "data": {"password": password, "size": "3"}})),
            ("ConfigMap", json!({"metadata": metadata(&format!("run-{seed}")), "data": {seed: "yes", "fixed": "1"}})),
            ("Widget.example.com", json!({"metadata": metadata("w"), "status": {"phase": "Ready", "message": seed}})),
        ]
    }

    fn observe(objects: &[(&str, Value)]) -> Vec<Observed> {
        objects.iter().map(|(kind, object)| Observed::new(kind, object, 1e9)).collect()
    }

    fn clean_run(objects: &[(&str, Value)]) -> CleanRun {
        let observed = observe(objects);
        let applied = observed.iter().map(|object| object.id.clone()).collect();
        CleanRun { states: vec![observed.clone(), observed], applied, ..CleanRun::default() }
    }

    fn baseline() -> Baseline {
        Baseline::default().learn(&["aa", "ab", "c"].map(|seed| clean_run(&objects(seed)))).unwrap()
    }

    fn state_after(edit: impl FnOnce(&mut Vec<(&'static str, Value)>)) -> State {
        let mut objects = objects("trial");
        edit(&mut objects);
        baseline().state_of(&observe(&objects), &BTreeSet::new())
    }

    fn locations(state: &State, strictness: Strictness) -> Vec<String> {
        let differences = with_baseline(&baseline(), 1, state, strictness);
        differences.iter().map(|difference| format!("{} {}", difference.object, difference.path)).collect()
    }

    #[test]
    fn random_values_names_and_keys_are_no_difference() {
        assert_eq!(locations(&state_after(|_| {}), Strictness::SameHistory), [""; 0]);
    }

    #[test]
    fn a_random_value_must_be_present_and_equal_to_its_copy() {
        let without = state_after(|objects| objects[0].1["data"] = json!({}));
        assert_eq!(locations(&without, Strictness::SameHistory), ["Secret/default/db data.password"]);
        let unequal = state_after(|objects| objects[1].1["data"]["password"] = json!("another"));
        assert_eq!(locations(&unequal, Strictness::SameHistory), ["ConfigMap/default/app data.password"]);
    }

    #[test]
    fn a_second_object_with_a_random_name_is_a_difference() {
        let doubled = state_after(|all| all.push(objects("again").remove(2)));
        assert_eq!(locations(&doubled, Strictness::SameHistory), ["ConfigMap/default/run-* "]);
        assert_eq!(locations(&doubled, Strictness::AfterBadSpec), [""; 0]);
    }

    #[test]
    fn another_history_may_change_a_status_but_not_its_verdict() {
        let resized = state_after(|objects| objects[3].1["status"]["resizes"] = json!(2));
        assert_eq!(locations(&resized, Strictness::SameHistory).len(), 1);
        assert_eq!(locations(&resized, Strictness::OtherHistory), [""; 0]);
        let failed = state_after(|objects| objects[3].1["status"]["phase"] = json!("Failed"));
        assert_eq!(locations(&failed, Strictness::OtherHistory), ["Widget.example.com/default/w status.phase"]);
    }

    #[test]
    fn an_object_that_was_made_again_is_a_permanent_difference() {
        let before = state_after(|_| {});
        let after = state_after(|objects| objects[0].1["metadata"]["uid"] = json!("new"));
        let expected = [Difference::new("Secret/default/db", UID, Change::Replaced)];
        assert_eq!(with_earlier(&baseline(), &before, &after, false), expected);
        assert_eq!(replaced_during(&baseline(), 2, &before, &after), expected);
        assert!(expected[0].is_permanent());
    }

    #[test]
    fn an_object_that_only_some_runs_have_cannot_be_masked_but_can_be_ignored() {
        let runs = [clean_run(&objects("a")), clean_run(&objects("b")[1..])];
        let disagreement = Disagreement { step: 1, object: "Secret/default/db".to_owned(), counts: vec![1, 0] };
        assert_eq!(Baseline::default().learn(&runs).unwrap_err(), disagreement);
        assert!(Baseline::ignoring(vec!["secret/db".parse().unwrap()], BTreeSet::new()).learn(&runs).is_ok());
    }
}
