//! A set of field paths, corresponding to structured-merge-diff's `fieldpath.FieldSet`. Its JSON form is `fieldsV1`.

use coracle_json::{Map, OrderedMap, Text, Value, format_text};

use super::ResetFields;

/// The key with which `fieldsV1` marks a path as owned when it also has owned children.
pub(super) const SELF_KEY: &str = ".";

/// The top-level fields that the server sets and no manager owns. `UNOWNED_METADATA` has those within `metadata`.
pub(super) const UNOWNED: [&str; 2] = ["apiVersion", "kind"];
pub(super) const UNOWNED_METADATA: [&str; 8] =
    ["name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "managedFields"];

/// A tree of path elements: `f:name` for a field, `k:{"key":1}` for a list item by its key, and `v:1` for a list item
/// by its value. No child is an empty set.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct FieldSet {
    /// Whether the path to this node is itself in the set.
    pub(super) member: bool,
    pub(super) children: OrderedMap<FieldSet>,
}

pub(super) fn field_element(name: &str) -> Text {
    let mut element = Text::const_new("f:");
    element.push_str(name);
    element
}

impl FieldSet {
    pub(super) const LEAF: FieldSet = FieldSet { member: true, children: OrderedMap::new() };

    pub(super) fn of_path(names: &[&str]) -> Self {
        names.iter().rfold(Self::LEAF, |inner, name| Self {
            member: false,
            children: OrderedMap::from_iter([(field_element(name), inner)]),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub(super) fn insert(&mut self, element: impl FnOnce() -> Text, child: FieldSet) {
        if !child.is_empty() {
            self.children.slot(element()).add(child);
        }
    }

    pub(super) fn add(&mut self, other: FieldSet) {
        self.member |= other.member;
        if self.children.is_empty() {
            self.children = other.children;
        } else {
            other.children.into_iter().for_each(|(element, child)| self.insert(|| element, child));
        }
    }

    pub(super) fn subtract(&mut self, other: &FieldSet) {
        self.member &= !other.member;
        self.children.retain(|element, child| {
            if let Some(other) = other.children.get(element) {
                child.subtract(other);
            }
            !child.is_empty()
        });
    }

    pub(super) fn intersect(&mut self, other: &FieldSet) {
        self.member &= other.member;
        self.children.retain(|element, child| {
            other.children.get(element).is_some_and(|other| {
                child.intersect(other);
                !child.is_empty()
            })
        });
    }

    fn field_mut(&mut self, name: &str) -> Option<&mut FieldSet> {
        self.children.get_mut(&field_element(name))
    }

    /// Removes a path and everything below it.
    fn remove_subtree(&mut self, names: &[&str]) {
        let Some((first, rest)) = names.split_first() else { return *self = FieldSet::default() };
        if let Some(child) = self.field_mut(first) {
            child.remove_subtree(rest);
            self.children.retain(|_, child| !child.is_empty());
        }
    }

    pub(super) fn remove_reset_fields(&mut self, reset_fields: ResetFields) {
        reset_fields.iter().for_each(|path| self.remove_subtree(path));
    }

    /// Removes the fields that the server sets.
    pub(super) fn into_ownable(mut self) -> Self {
        UNOWNED.iter().for_each(|name| self.remove_subtree(&[name]));
        UNOWNED_METADATA.iter().for_each(|name| self.remove_subtree(&["metadata", name]));
        self.disown_containers();
        self
    }

    /// Removes the root and `metadata` themselves from the set, because only their children can be owned.
    pub(super) fn disown_containers(&mut self) {
        self.member = false;
        if let Some(metadata) = self.field_mut("metadata") {
            metadata.member = false;
            self.children.retain(|_, child| !child.is_empty());
        }
    }

    /// Decodes `fieldsV1`, passing each path element through `parse_element`. Returns `None` if that fails or a node is
    /// not an object.
    pub(super) fn from_json(node: &Map, parse_element: fn(&str) -> Option<Text>) -> Option<Self> {
        let mut set = FieldSet::default();
        for (element, current) in node {
            if element == SELF_KEY {
                set.member = true;
            } else {
                let mut child = Self::from_json(current.as_object()?, parse_element)?;
                child.member |= child.children.is_empty();
                set.children.insert(parse_element(element)?, child);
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
            node.insert(SELF_KEY, Map::new().into());
        }
        node
    }

    /// Appends each path in Kubernetes' format and order, such as `.spec.ports[port=80,protocol="TCP"].name`.
    pub(super) fn paths(&self, prefix: &str, paths: &mut Vec<String>) {
        let path = |element: &str| format!("{prefix}{}", display_element(element));
        paths.extend(self.children.iter().filter(|(_, child)| child.member).map(|(element, _)| path(element)));
        self.children.iter().for_each(|(element, child)| child.paths(&path(element), paths));
    }
}

/// Rewrites a path element that a client sent in canonical JSON, so that equal elements compare equal as text.
pub(super) fn canonical_element(element: &str) -> Option<Text> {
    match element.split_once(':')? {
        (kind @ ("k" | "v" | "i"), json) => Some(format_text!("{kind}:{}", json.parse::<Value>().ok()?)),
        _ => Some(element.into()),
    }
}

pub(super) fn display_element(element: &str) -> String {
    match element.split_once(':').unwrap_or_default() {
        ("k", json) => {
            let keys: Value = json.parse().unwrap_or_default();
            format!("[{}]", keys.fields().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(","))
        }
        ("v", json) => format!("[={json}]"),
        (_, name) => format!(".{name}"),
    }
}
