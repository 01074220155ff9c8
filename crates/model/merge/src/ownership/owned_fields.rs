//! The fields that one manager owns. They stay in the `fieldsV1` format, so that a write only visits the paths that it
//! changes and does not decode the rest.

use coracle_json::{Map, Value};

use super::field_set::{FieldSet, SELF_KEY};
use super::type_ref::TypeRef;

#[derive(Clone, Default, PartialEq)]
pub(super) struct OwnedFields(Map);

impl From<FieldSet> for OwnedFields {
    fn from(set: FieldSet) -> Self {
        Self(set.into_json())
    }
}

impl OwnedFields {
    /// Wraps a stored `fieldsV1`, which is trusted to be canonical because this module wrote it.
    pub(super) fn stored(fields: Value) -> Option<Self> {
        if let Value::Object(root) = fields { Some(Self(root)) } else { None }
    }

    /// Wraps a canonical `fieldsV1`.
    pub(super) fn from_json(root: Map) -> Self {
        Self(root)
    }

    pub(super) fn into_json(self) -> Value {
        self.0.into()
    }

    pub(super) fn to_set(&self) -> FieldSet {
        FieldSet::from_json(&self.0, |element| Some(element.into())).unwrap_or_default()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, paths: FieldSet) {
        if self.is_empty() { *self = paths.into() } else { add(&mut self.0, paths) }
    }

    pub(super) fn subtract(&mut self, paths: &FieldSet) {
        subtract(&mut self.0, paths);
    }

    pub(super) fn intersection(&self, paths: &FieldSet) -> FieldSet {
        intersection(&self.0, paths)
    }

    /// Replaces the paths within each atomic value by the path of that value.
    pub(super) fn collapse_atomic(&mut self, type_ref: TypeRef) {
        if let Some(collapsed) = collapsed(&self.0, type_ref) {
            self.0 = collapsed;
        }
    }
}

/// Returns the collapsed node, or `None` in the usual case that nothing changes.
fn collapsed(node: &Map, type_ref: TypeRef) -> Option<Map> {
    let mut changed = None;
    for (element, child) in node {
        let Some(child) = child.as_object().filter(|child| !child.is_empty()) else { continue };
        let type_ref = type_ref.element(element);
        if let Some(child) = if type_ref.is_atomic() { Some(Map::new()) } else { collapsed(child, type_ref) } {
            changed.get_or_insert_with(|| node.clone()).insert(element.clone(), child.into());
        }
    }
    changed
}

/// Returns whether the node's own path is owned. That is implied for a node without children.
fn is_member(node: &Map) -> bool {
    node.is_empty() || node.contains_key(SELF_KEY)
}

fn add(node: &mut Map, paths: FieldSet) {
    let member = is_member(node) || paths.member;
    for (element, child) in paths.children {
        match node.get_mut(&element) {
            None => node.insert(element, child.into_json().into()),
            Some(Value::Object(current)) => add(current, child),
            Some(_) => {}
        }
    }
    if member && !is_member(node) {
        node.insert(SELF_KEY, Map::new().into());
    }
}

/// Removes `paths` from the node, and returns whether anything is left.
fn subtract(node: &mut Map, paths: &FieldSet) -> bool {
    let member = is_member(node) && !paths.member;
    for (element, child) in &paths.children {
        if node.get_mut(element).and_then(Value::as_object_mut).is_some_and(|current| !subtract(current, child)) {
            node.remove(element);
        }
    }
    if !member || node.len() == 1 {
        node.remove(SELF_KEY);
    }
    member || !node.is_empty()
}

fn intersection(node: &Map, paths: &FieldSet) -> FieldSet {
    let mut shared = FieldSet { member: paths.member && is_member(node), ..FieldSet::default() };
    for (element, child) in &paths.children {
        if let Some(Value::Object(current)) = node.get(element) {
            shared.insert(|| element.clone(), intersection(current, child));
        }
    }
    shared
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_set(random: &mut fastrand::Rng, depth: usize) -> FieldSet {
        let mut set = FieldSet::default();
        for element in ["f:a", "f:b", "f:c"].into_iter().take(if depth == 0 { 0 } else { 3 }) {
            if random.bool() {
                let child = FieldSet { member: random.bool(), ..random_set(random, depth - 1) };
                set.insert(|| element.into(), child);
            }
        }
        set
    }

    #[test]
    fn editing_in_place_agrees_with_the_algebra_of_sets() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let current = random_set(&mut random, 3);
            let other = random_set(&mut random, 3);
            let mut sum = current.clone();
            let mut difference = current.clone();
            let mut shared = current.clone();
            sum.add(other.clone());
            difference.subtract(&other);
            shared.subtract(&difference);

            let mut added = OwnedFields::from(current.clone());
            let mut subtracted = OwnedFields::from(current);
            assert_eq!(added.intersection(&other), shared);
            subtracted.subtract(&other);
            added.add(other);
            assert_eq!((added.0, subtracted.0), (sum.into_json(), difference.into_json()));
        }
    }
}
