//! What one manager owns. It stays in the form of `fieldsV1`, so that a write visits only the paths that it changes.

use coracle_json::{Map, Value};

use super::set::{ITSELF, Set};
use super::shape::Shape;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Owned(Map);

impl From<Set> for Owned {
    fn from(set: Set) -> Self {
        Self(set.into_json())
    }
}

impl Owned {
    /// From `fieldsV1` as this module wrote it.
    pub(super) fn stored(fields: Value) -> Option<Self> {
        if let Value::Object(root) = fields { Some(Self(root)) } else { None }
    }

    pub(super) fn into_json(self) -> Value {
        self.0.into()
    }

    pub(super) fn to_set(&self) -> Set {
        Set::from_json(&self.0, |step| Some(step.into())).unwrap_or_default()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, paths: Set) {
        if self.is_empty() { *self = paths.into() } else { add(&mut self.0, paths) }
    }

    pub(super) fn subtract(&mut self, paths: &Set) {
        subtract(&mut self.0, paths);
    }

    pub(super) fn intersection(&self, paths: &Set) -> Set {
        intersection(&self.0, paths)
    }

    /// Replaces the paths within each atomic value by the path of that value.
    pub(super) fn collapse_atomic(&mut self, shape: Shape) {
        if let Some(collapsed) = collapsed(&self.0, shape) {
            self.0 = collapsed;
        }
    }
}

/// `None` if nothing changes, which is nearly always.
fn collapsed(node: &Map, shape: Shape) -> Option<Map> {
    let mut changed = None;
    for (step, child) in node {
        let Some(child) = child.as_object().filter(|child| !child.is_empty()) else { continue };
        let shape = shape.step(step);
        if let Some(child) = if shape.is_atomic() { Some(Map::new()) } else { collapsed(child, shape) } {
            changed.get_or_insert_with(|| node.clone()).insert(step.clone(), child.into());
        }
    }
    changed
}

/// A node without children is there only because its own path is owned.
fn is_member(node: &Map) -> bool {
    node.is_empty() || node.contains_key(ITSELF)
}

fn add(node: &mut Map, paths: Set) {
    let member = is_member(node) || paths.member;
    for (step, child) in paths.children {
        match node.get_mut(&step) {
            None => node.insert(step, child.into_json().into()),
            Some(Value::Object(held)) => add(held, child),
            Some(_) => {}
        }
    }
    if member && !is_member(node) {
        node.insert(ITSELF, Map::new().into());
    }
}

/// Returns whether anything is left.
fn subtract(node: &mut Map, paths: &Set) -> bool {
    let member = is_member(node) && !paths.member;
    for (step, child) in &paths.children {
        if node.get_mut(step).and_then(Value::as_object_mut).is_some_and(|held| !subtract(held, child)) {
            node.remove(step);
        }
    }
    if !member || node.len() == 1 {
        node.remove(ITSELF);
    }
    member || !node.is_empty()
}

fn intersection(node: &Map, paths: &Set) -> Set {
    let mut shared = Set { member: paths.member && is_member(node), ..Set::default() };
    for (step, child) in &paths.children {
        if let Some(Value::Object(held)) = node.get(step) {
            shared.insert(|| step.clone(), intersection(held, child));
        }
    }
    shared
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_set(random: &mut fastrand::Rng, depth: usize) -> Set {
        let mut set = Set::default();
        for step in ["f:a", "f:b", "f:c"].into_iter().take(if depth == 0 { 0 } else { 3 }) {
            if random.bool() {
                let child = Set { member: random.bool(), ..random_set(random, depth - 1) };
                set.insert(|| step.into(), child);
            }
        }
        set
    }

    #[test]
    fn editing_in_place_agrees_with_the_algebra_of_sets() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let (held, other) = (random_set(&mut random, 3), random_set(&mut random, 3));
            let (mut sum, mut difference, mut shared) = (held.clone(), held.clone(), held.clone());
            sum.add(other.clone());
            difference.subtract(&other);
            shared.subtract(&difference);

            let (mut added, mut subtracted) = (Owned::from(held.clone()), Owned::from(held));
            assert_eq!(added.intersection(&other), shared);
            subtracted.subtract(&other);
            added.add(other);
            assert_eq!((added.0, subtracted.0), (sum.into_json(), difference.into_json()));
        }
    }
}
