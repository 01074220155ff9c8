//! Learns from undisturbed runs what the cluster should hold after each step, and which values are random.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::CleanRun;
use crate::state::{self, Group, NAME, ObjectId, Observed, State, UID};

/// A field of an object.
pub(crate) type FieldRef = (ObjectId, String);

/// Shorter random values can be equal by chance.
const MIN_LINKED_VALUE_BYTES: usize = 8;

/// What the undisturbed runs have in common.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Baseline {
    /// The expected result of each step, from step 1 on.
    pub(crate) steps: Vec<ExpectedStep>,
    /// The objects that the controller or a step wrote in any run. Objects of the built-in controllers, such as a
    /// Deployment's ReplicaSets, are compared only if they are among these.
    pub(crate) written: BTreeSet<ObjectId>,
    /// The kinds whose status the controller writes.
    status_kinds: BTreeSet<String>,
    /// The ids that more than one run had, and which are therefore not random.
    stable_ids: BTreeSet<ObjectId>,
    /// The beginnings of names that the controller ends with something random.
    random_name_prefixes: BTreeSet<String>,
    /// Fields whose value differs between runs. Only their presence is compared.
    pub(crate) random_fields: BTreeSet<FieldRef>,
    /// Maps and lists whose keys differ between runs. An unknown key in them is no difference.
    pub(crate) open_parents: BTreeSet<FieldRef>,
    /// Differences that later undisturbed runs have shown. The path is empty for the presence of an object.
    pub(crate) noise: BTreeSet<FieldRef>,
    pub(crate) ignore_rules: Vec<IgnoreRule>,
    /// The kinds that the controller watches once it has started.
    pub(crate) startup_watches: BTreeSet<String>,
    /// The longest that it took to start.
    pub(crate) startup: Duration,
}

/// What holds after one step in every undisturbed run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ExpectedStep {
    pub(crate) state: State,
    /// Sets of fields that hold the same random value, such as a password and its copy.
    pub(crate) linked_fields: Vec<Vec<FieldRef>>,
    /// Uids and Secrets' data that this step leaves as they were.
    pub(crate) kept_fields: Vec<FieldRef>,
    /// The most objects that the controller created under each generated id.
    pub(crate) generated_creates: BTreeMap<ObjectId, usize>,
}

/// An object that only some of the undisturbed runs had, or had in different numbers.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Disagreement {
    pub(crate) step: usize,
    pub(crate) object: ObjectId,
    /// How many there were in each run.
    pub(crate) counts: Vec<usize>,
}

/// One `--ignore`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct IgnoreRule {
    kind: String,
    name: Option<String>,
    path: String,
}

impl FromStr for IgnoreRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (object, path) = text.split_once(':').unwrap_or((text, ""));
        let (kind, name) = object.split_once('/').map_or((object, None), |(kind, name)| (kind, Some(name.to_owned())));
        if kind.is_empty() {
            return Err("expected KIND, KIND/NAME, KIND:FIELD or KIND/NAME:FIELD");
        }
        Ok(Self { kind: kind.to_owned(), name, path: path.to_owned() })
    }
}

impl IgnoreRule {
    fn matches(&self, id: &str, path: &str) -> bool {
        let kind = state::kind_of(id);
        [kind, kind.split('.').next().unwrap_or_default()].iter().any(|each| each.eq_ignore_ascii_case(&self.kind))
            && self.name.as_ref().is_none_or(|name| id.ends_with(&format!("/{name}")))
            && state::is_within(path, &self.path)
    }
}

impl Baseline {
    /// A baseline that knows only what not to compare. The undisturbed runs themselves use it.
    pub(crate) fn ignoring(ignore_rules: Vec<IgnoreRule>, noise: BTreeSet<FieldRef>) -> Self {
        Self { ignore_rules, noise, ..Self::default() }
    }

    /// Fills in the rest from runs of the same steps.
    pub(crate) fn learn(mut self, runs: &[CleanRun]) -> Result<Self, Disagreement> {
        self.learn_names(runs);
        let writes = || runs.iter().flat_map(|run| &run.writes);
        let written = writes().map(|write| &write.object).chain(runs.iter().flat_map(|run| &run.applied));
        self.written = written.map(|id| self.canonical_id(id)).collect();
        let status_writes = writes().filter(|write| write.verb.ends_with("/status"));
        self.status_kinds = status_writes.map(|write| state::kind_of(&write.object).to_owned()).collect();
        self.startup = runs.iter().map(|run| run.startup).max().unwrap_or_default();
        self.startup_watches = in_all(runs.iter().map(|run| run.startup_watches.clone()));

        let mut previous = Vec::new();
        for index in 0..runs.first().map_or(0, |run| run.states.len()) {
            let states = Vec::from_iter(runs.iter().map(|run| self.state_of(&run.states[index], &BTreeSet::new())));
            let expected = ExpectedStep {
                state: self.common_state(index + 1, &states)?,
                linked_fields: linked_fields(&states),
                kept_fields: kept_fields(&previous, &states),
                generated_creates: self.generated_creates(index + 1, runs),
            };
            self.steps.push(expected);
            previous = states;
        }
        Ok(self)
    }

    /// The id under which an object is compared: its own, unless the controller made its name up at random.
    pub(crate) fn canonical_id(&self, id: &str) -> ObjectId {
        let prefix = self.random_name_prefixes.iter().rfind(|prefix| id.starts_with(*prefix));
        prefix.filter(|_| !self.stable_ids.contains(id)).map_or_else(|| id.to_owned(), |prefix| format!("{prefix}*"))
    }

    /// Groups the objects that are compared: those that an undisturbed run wrote, and `also_written`.
    pub(crate) fn state_of<'a>(
        &self,
        objects: impl IntoIterator<Item = &'a Observed>,
        also_written: &BTreeSet<ObjectId>,
    ) -> State {
        let mut state = State::new();
        for object in objects {
            let id = self.canonical_id(&object.id);
            if (self.written.contains(&id) || also_written.contains(&id)) && !self.ignores(&id, "") {
                let fields = object.fields.iter().filter(|(path, _)| self.compares(&id, path));
                let fields = Vec::from_iter(fields.map(|(path, value)| (path.clone(), value.clone())));
                state.entry(id).or_default().add(fields.into_iter());
            }
        }
        state
    }

    /// Whether the user or the noise rules this field out. An empty path asks about the whole object.
    pub(crate) fn ignores(&self, id: &str, path: &str) -> bool {
        self.ignore_rules.iter().any(|rule| rule.matches(id, path))
            || (!self.noise.is_empty() && self.noise.contains(&(id.to_owned(), path.to_owned())))
    }

    fn compares(&self, id: &str, path: &str) -> bool {
        if state::is_within(path, "status") {
            // A built-in kind's status comes from a built-in controller. Messages and reasons tell how a state was
            // reached, which a disturbance changes.
            let kind = state::kind_of(id);
            let is_controllers_own = kind.contains('.') || self.status_kinds.contains(kind);
            if !is_controllers_own || path.ends_with(".message") || path.ends_with(".reason") {
                return false;
            }
        }
        !self.ignores(id, path)
    }

    /// Finds names that differ between runs although the server did not generate them.
    fn learn_names(&mut self, runs: &[CleanRun]) {
        let ids_of = |run: &CleanRun| -> BTreeSet<ObjectId> {
            let observed = run.states.iter().flatten().map(|object| &object.id);
            observed.chain(run.writes.iter().map(|write| &write.object)).cloned().collect()
        };
        let ids = Vec::from_iter(runs.iter().map(ids_of));
        let is_repeated = |id: &&ObjectId| ids.iter().filter(|of_run| of_run.contains(*id)).count() > 1;
        self.stable_ids = ids.iter().flatten().filter(is_repeated).cloned().collect();
        let unstable = Vec::from_iter(ids.iter().map(|ids| Vec::from_iter(ids.difference(&self.stable_ids))));
        for id in unstable.iter().flatten() {
            let best_match = |others: &Vec<&ObjectId>| others.iter().map(|other| common_prefix(id, other)).max();
            let shared = unstable.iter().map(best_match).min().flatten().unwrap_or_default();
            // Cut back to a separator, because random endings can begin alike.
            let prefix = shared.rfind(['-', '.', '/']).map_or("", |end| &shared[..=end]);
            // Objects of different namespaces are the same only if the namespace itself has a random ending.
            let is_in_name = id.rfind('/').is_some_and(|last_slash| prefix.len() > last_slash);
            if is_in_name || (prefix.contains('/') && prefix.ends_with('-')) {
                self.random_name_prefixes.insert(prefix.to_owned());
            }
        }
    }

    /// The fields that every run has. Records which of them are random.
    fn common_state(&mut self, step: usize, states: &[State]) -> Result<State, Disagreement> {
        let mut common = State::new();
        for id in BTreeSet::from_iter(states.iter().flat_map(State::keys)) {
            let counts = Vec::from_iter(states.iter().map(|state| state.get(id).map_or(0, |group| group.count)));
            if counts.iter().any(|count| *count != counts[0]) {
                return Err(Disagreement { step, object: id.clone(), counts });
            }
            let groups = Vec::from_iter(states.iter().map(|state| &state[id]));
            let mut fields = BTreeMap::new();
            for path in BTreeSet::from_iter(groups.iter().flat_map(|group| group.fields.keys())) {
                let values = Vec::from_iter(groups.iter().map(|group| group.fields.get(path)));
                match values[0] {
                    Some(first) if values.iter().all(|other| other.map(Vec::len) == Some(first.len())) => {
                        if values.iter().any(|other| *other != Some(first)) {
                            self.random_fields.insert((id.clone(), path.clone()));
                        }
                        fields.insert(path.clone(), first.clone());
                    }
                    _ => drop(self.open_parents.insert((id.clone(), shared_parent(path, &groups).to_owned()))),
                }
            }
            common.insert(id.clone(), Group { count: counts[0], fields });
        }
        Ok(common)
    }

    fn generated_creates(&self, step: usize, runs: &[CleanRun]) -> BTreeMap<ObjectId, usize> {
        let mut most = BTreeMap::<ObjectId, usize>::new();
        for run in runs {
            let creates = run.writes.iter().filter(|write| write.step == step && write.created);
            let ids = Vec::from_iter(creates.map(|write| self.canonical_id(&write.object)));
            for id in ids.iter().filter(|id| state::is_generated(id)) {
                let count = most.entry(id.clone()).or_default();
                *count = ids.iter().filter(|other| *other == id).count().max(*count);
            }
        }
        most
    }
}

fn in_all(sets: impl Iterator<Item = BTreeSet<String>>) -> BTreeSet<String> {
    sets.reduce(|common, next| &common & &next).unwrap_or_default()
}

fn common_prefix<'a>(first: &'a str, second: &str) -> &'a str {
    let length = first.bytes().zip(second.bytes()).take_while(|(left, right)| left == right).count();
    &first[..first.floor_char_boundary(length)]
}

/// The innermost map or list around `path` that every run has.
fn shared_parent<'a>(path: &'a str, groups: &[&Group]) -> &'a str {
    let parents = path.rmatch_indices(['.', '[']).map(|(end, _)| &path[..end]);
    let has = |group: &Group, parent: &str| group.fields.keys().any(|other| state::is_within(other, parent));
    let outermost = path.split(['.', '[']).next().unwrap_or(path);
    parents.into_iter().find(|parent| groups.iter().all(|group| has(group, parent))).unwrap_or(outermost)
}

/// The value of a field of an object that is alone under its id.
pub(crate) fn single_value<'a>(state: &'a State, (id, path): &FieldRef) -> Option<&'a String> {
    state.get(id).filter(|group| group.count == 1)?.fields.get(path)?.first()
}

fn field_refs(state: &State) -> impl Iterator<Item = FieldRef> {
    state.iter().flat_map(|(id, group)| group.fields.keys().map(move |path| (id.clone(), path.clone())))
}

/// Whether a new value in this field means that something was lost: the object itself, or a credential.
pub(crate) fn is_irreplaceable((id, path): &FieldRef) -> bool {
    path == UID || state::is_secret_data(id, path)
}

/// Random values that stand in several fields, one of which is a name, a uid or a Secret's data. Other shared values
/// may belong to the controller's process, such as its id, and rightly change when it restarts.
fn linked_fields(states: &[State]) -> Vec<Vec<FieldRef>> {
    let mut by_values = BTreeMap::<Vec<&String>, Vec<FieldRef>>::new();
    for field in states.first().into_iter().flat_map(field_refs) {
        let values: Option<Vec<_>> = states.iter().map(|state| single_value(state, &field)).collect();
        let is_random = |values: &Vec<&String>| values.iter().any(|value| *value != values[0]);
        if let Some(values) = values.filter(is_random).filter(|values| values[0].len() >= MIN_LINKED_VALUE_BYTES) {
            by_values.entry(values).or_default().push(field);
        }
    }
    let mut linked = Vec::new();
    for mut fields in by_values.into_values().filter(|fields| fields.len() > 1) {
        if let Some(origin) = fields.iter().position(|field| is_irreplaceable(field) || field.1 == NAME) {
            fields.swap(0, origin);
            linked.push(fields);
        }
    }
    linked
}

fn kept_fields(before: &[State], after: &[State]) -> Vec<FieldRef> {
    let is_kept = |field: &FieldRef| {
        let values = before.iter().zip(after).map(|(old, new)| (single_value(old, field), single_value(new, field)));
        values.into_iter().all(|(old, new)| old.is_some() && old == new)
    };
    before.first().into_iter().flat_map(field_refs).filter(is_irreplaceable).filter(is_kept).collect()
}
