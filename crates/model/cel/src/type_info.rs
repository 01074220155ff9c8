//! What the checker knows about a value: its type, and the bounds on its size that the cost estimate needs.

use std::cell::RefCell;
use std::rc::Rc;

use crate::Shape;
use crate::identifier::RESERVED;
use crate::shape::ShapeKind;
use crate::types::Type;

/// The bounds on the number of bytes, items or entries in a value.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub min: u64,
    pub max: u64,
}

impl Size {
    pub(crate) const UNKNOWN: Self = Self::up_to(u64::MAX);

    pub(crate) const fn up_to(max: u64) -> Self {
        Self { min: 0, max }
    }

    pub(crate) fn exactly(size: usize) -> Self {
        Self { min: size as u64, max: size as u64 }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self { min: self.min.saturating_add(other.min), max: self.max.saturating_add(other.max) }
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }
}

/// The sizes of the keys and values in a list or a map that an expression builds.
#[derive(Clone, Copy)]
pub(crate) struct Entries {
    pub is_list: bool,
    pub key: Size,
    pub value: Size,
}

impl Entries {
    pub(crate) fn of_list(value: Size) -> Self {
        Self { is_list: true, key: Size::exactly(1), value }
    }
}

/// The static type of an expression, with its size if that is known.
#[derive(Clone)]
pub(crate) struct TypeInfo {
    pub ty: Type,
    /// The size, if the expression itself implies it or [`TypeInfo::resolve_size`] has found it.
    pub size: Option<Size>,
    pub entries: Option<Entries>,
    pub(crate) path: Path,
    /// For a comprehension variable, the size that its range implies. Kubernetes uses this only as a last resort.
    pub(crate) bound_size: Option<Size>,
}

impl TypeInfo {
    pub(crate) fn of(ty: Type) -> Self {
        Self { ty, size: None, entries: None, path: Path::default(), bound_size: None }
    }

    pub(crate) fn sized(ty: Type, size: Size) -> Self {
        Self { size: Some(size), ..Self::of(ty) }
    }

    /// Returns the size, after looking it up in the schema of `self` if it is not known yet.
    pub(crate) fn resolve_size(&mut self, root: Option<&Shape>) -> Size {
        let scalar = || self.ty.is_scalar().then_some(Size::exactly(1));
        self.size = self.size.or_else(|| self.path.size(root)).or_else(scalar).or(self.bound_size);
        self.size.unwrap_or(Size::UNKNOWN)
    }

    pub(crate) fn union_of_entries(&self, other: &Self) -> Option<Entries> {
        let (ours, theirs) = self.entries.zip(other.entries)?;
        Some(Entries { key: ours.key.union(theirs.key), value: ours.value.union(theirs.value), ..ours })
    }
}

/// The path from a variable to a value: the variable's name, followed by field names and element or key markers.
///
/// Two accidents in Kubernetes' estimator decide whether real rules are accepted, so this type reproduces them. The
/// first segment is never read, so any path with one segment has the size of `self`. And paths are Go slices that may
/// share their backing array, so a sibling can overwrite the last segment before its size is looked up.
#[derive(Clone, Default)]
pub(crate) struct Path {
    array: Rc<RefCell<Vec<String>>>,
    len: usize,
}

impl Path {
    pub(crate) const ELEMENT: &str = "@element";
    pub(crate) const KEY: &str = "@key";

    pub(crate) fn append(&self, step: &str) -> Self {
        let mut array = self.array.borrow_mut();
        // Go's `append` copies a slice only when it is full, and then doubles its capacity.
        if self.len == 0 || self.len.is_power_of_two() {
            let copy = [&array[..self.len], &[step.to_owned()]].concat();
            return Self { array: Rc::new(copy.into()), len: self.len + 1 };
        }
        match array.get_mut(self.len) {
            Some(shared) => *shared = step.to_owned(),
            None => array.push(step.to_owned()),
        }
        Self { array: self.array.clone(), len: self.len + 1 }
    }

    fn size(&self, root: Option<&Shape>) -> Option<Size> {
        self.shape(root).map(|shape| Size::up_to(shape.max_size))
    }

    /// Returns the size of the items of the list at this path.
    pub(crate) fn item_size(&self, root: Option<&Shape>) -> Size {
        self.shape(root).and_then(Shape::element).map_or(Size::UNKNOWN, |item| Size::up_to(item.max_size))
    }

    fn shape<'a>(&self, root: Option<&'a Shape>) -> Option<&'a Shape> {
        self.array.borrow().get(1..self.len)?.iter().try_fold(root?, |shape, step| match &**step {
            Self::ELEMENT => shape.element().map(|element| &**element),
            Self::KEY => matches!(shape.kind, ShapeKind::Map(_)).then(|| shape.key.unwrap_or(Shape::MAP_KEY)),
            // Selecting a map's value as a field gives it a size only if it is a device's attribute.
            _ if shape.element().is_some_and(|value| matches!(value.kind, ShapeKind::Attribute)) => {
                shape.element().map(|value| &**value)
            }
            // `self.namespace` is as valid as `self.__namespace__`, but Kubernetes finds a size only for the escaped
            // form.
            name if RESERVED.contains(&name) => None,
            name => shape.field(name).map(|(_, field)| &**field),
        })
    }
}
