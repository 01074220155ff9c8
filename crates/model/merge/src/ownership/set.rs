//! A set of paths within an object, which `fieldsV1` writes out.

use coracle_json::{Map, Text, Value, format_text};

use super::ResetFields;

/// The key by which `fieldsV1` says that a path with children is itself owned.
pub(super) const ITSELF: &str = ".";

/// The fields of an object and of its `metadata` that the server sets, and that nobody owns.
pub(super) const UNOWNED: [&str; 2] = ["apiVersion", "kind"];
pub(super) const UNOWNED_METADATA: [&str; 8] =
    ["name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "managedFields"];

/// A tree of steps: `f:name` for a field, `k:{"key":1}` for a list's item by key, `v:1` for one by value.
/// No child is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Set {
    /// The path that leads here is itself in the set.
    pub(super) member: bool,
    pub(super) children: Map<Set>,
}

pub(super) fn field_step(name: &str) -> Text {
    let mut step = Text::with_capacity(2 + name.len());
    step.push_str("f:");
    step.push_str(name);
    step
}

impl Set {
    pub(super) const LEAF: Set = Set { member: true, children: Map::new() };

    pub(super) fn of_path(names: &[&str]) -> Self {
        names.iter().rfold(Self::LEAF, |inner, name| Self {
            member: false,
            children: Map::from_iter([(field_step(name), inner)]),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub(super) fn insert(&mut self, step: impl FnOnce() -> Text, child: Set) {
        if !child.is_empty() {
            self.children.slot(step()).add(child);
        }
    }

    pub(super) fn add(&mut self, other: Set) {
        self.member |= other.member;
        if self.children.is_empty() {
            self.children = other.children;
        } else {
            other.children.into_iter().for_each(|(step, child)| self.insert(|| step, child));
        }
    }

    pub(super) fn subtract(&mut self, other: &Set) {
        self.member &= !other.member;
        self.children.retain(|step, child| {
            if let Some(other) = other.children.get(step) {
                child.subtract(other);
            }
            !child.is_empty()
        });
    }

    pub(super) fn intersect(&mut self, other: &Set) {
        self.member &= other.member;
        self.children.retain(|step, child| {
            other.children.get(step).is_some_and(|other| {
                child.intersect(other);
                !child.is_empty()
            })
        });
    }

    fn field_mut(&mut self, name: &str) -> Option<&mut Set> {
        self.children.get_mut(&field_step(name))
    }

    /// Removes a path and everything below it.
    fn cut(&mut self, names: &[&str]) {
        let Some((first, rest)) = names.split_first() else { return *self = Set::default() };
        if let Some(child) = self.field_mut(first) {
            child.cut(rest);
            self.children.retain(|_, child| !child.is_empty());
        }
    }

    pub(super) fn remove_reset_fields(&mut self, reset_fields: ResetFields) {
        reset_fields.iter().for_each(|path| self.cut(path));
    }

    /// Without what the server sets.
    pub(super) fn into_ownable(mut self) -> Self {
        UNOWNED.iter().for_each(|name| self.cut(&[name]));
        UNOWNED_METADATA.iter().for_each(|name| self.cut(&["metadata", name]));
        self.disown_containers();
        self
    }

    /// Removes the object and its `metadata`, which are owned only in parts.
    pub(super) fn disown_containers(&mut self) {
        self.member = false;
        if let Some(metadata) = self.field_mut("metadata") {
            metadata.member = false;
            self.children.retain(|_, child| !child.is_empty());
        }
    }

    /// Reads `fieldsV1`, with each step spelt as `spell` says. None if that refuses one, or a node is not an object.
    pub(super) fn from_json(node: &Map, spell: fn(&str) -> Option<Text>) -> Option<Self> {
        let mut set = Set::default();
        for (step, held) in node {
            if step == ITSELF {
                set.member = true;
            } else {
                let mut child = Self::from_json(held.as_object()?, spell)?;
                child.member |= child.children.is_empty();
                set.children.insert(spell(step)?, child);
            }
        }
        Some(set)
    }

    pub(super) fn into_json(self) -> Map {
        if self.children.is_empty() {
            return Map::new();
        }
        let mut node = self.children.map_values(|child| child.into_json().into());
        if self.member {
            node.insert(ITSELF, Map::new().into());
        }
        node
    }

    /// Each path as Kubernetes shows it, in its order: `.spec.ports[port=80,protocol="TCP"].name`.
    pub(super) fn paths(&self, prefix: &str, paths: &mut Vec<String>) {
        let path = |step: &str| format!("{prefix}{}", shown(step));
        paths.extend(self.children.iter().filter(|(_, child)| child.member).map(|(step, _)| path(step)));
        self.children.iter().for_each(|(step, child)| child.paths(&path(step), paths));
    }
}

/// The one spelling of a step that a client wrote.
pub(super) fn canonical_step(step: &str) -> Option<Text> {
    match step.split_once(':')? {
        (kind @ ("k" | "v" | "i"), json) => Some(format_text!("{kind}:{}", json.parse::<Value>().ok()?)),
        _ => Some(step.into()),
    }
}

pub(super) fn shown(step: &str) -> String {
    match step.split_once(':').unwrap_or_default() {
        ("k", json) => {
            let keys: Value = json.parse().unwrap_or_default();
            format!("[{}]", keys.fields().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(","))
        }
        ("v", json) => format!("[={json}]"),
        (_, name) => format!(".{name}"),
    }
}
