//! What is known of a value before it exists.

use std::cell::RefCell;
use std::rc::Rc;

use crate::Shape;
use crate::shape::Form;
use crate::syntax::RESERVED;
use crate::types::Type;

/// The bounds on a value's bytes, items or entries.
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

/// The sizes within a list or a map that an expression builds.
#[derive(Clone, Copy)]
pub(crate) struct Entries {
    pub is_list: bool,
    pub key: Size,
    pub value: Size,
}

impl Entries {
    pub(super) fn of_list(value: Size) -> Self {
        Self { is_list: true, key: Size::exactly(1), value }
    }
}

#[derive(Clone)]
pub(crate) struct Known {
    pub of: Type,
    /// Set by the expression itself, or later by [`Known::measure`].
    pub size: Option<Size>,
    pub entries: Option<Entries>,
    pub(super) path: Path,
    /// For a macro's variable, what its range says of its size. Kubernetes uses this only if nothing else tells.
    pub(super) bound_size: Option<Size>,
}

impl Known {
    pub(crate) fn of(of: Type) -> Self {
        Self { of, size: None, entries: None, path: Path::default(), bound_size: None }
    }

    pub(crate) fn sized(of: Type, size: Size) -> Self {
        Self { size: Some(size), ..Self::of(of) }
    }

    /// Looks its size up in the schema of `self`, unless it has one.
    pub(super) fn measure(&mut self, root: Option<&Shape>) -> Size {
        let scalar = || self.of.is_scalar().then_some(Size::exactly(1));
        self.size = self.size.or_else(|| self.path.size(root)).or_else(scalar).or(self.bound_size);
        self.size.unwrap_or(Size::UNKNOWN)
    }

    pub(crate) fn union_of_entries(&self, other: &Self) -> Option<Entries> {
        let (ours, theirs) = self.entries.zip(other.entries)?;
        Some(Entries { key: ours.key.union(theirs.key), value: ours.value.union(theirs.value), ..ours })
    }
}

/// The way from a variable to a value: the variable's name, then names of fields and the steps below.
///
/// Two accidents of Kubernetes' estimate decide whether real rules are accepted, so this type has them too. The first
/// step is never read, so any path of one step has the size of `self`. And paths are Go slices that may share their
/// array, so the last step of one can be overwritten by a sibling's before its size is looked up.
#[derive(Clone, Default)]
pub(super) struct Path {
    array: Rc<RefCell<Vec<String>>>,
    len: usize,
}

impl Path {
    pub(super) const ELEMENT: &str = "@element";
    pub(super) const KEY: &str = "@key";

    pub(super) fn append(&self, step: &str) -> Self {
        let mut array = self.array.borrow_mut();
        // Go doubles the capacity of a slice that is full, and only then copies it.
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

    /// The size of the items of the list that it leads to.
    pub(super) fn item_size(&self, root: Option<&Shape>) -> Size {
        self.shape(root).and_then(Shape::element).map_or(Size::UNKNOWN, |item| Size::up_to(item.max_size))
    }

    fn shape<'a>(&self, root: Option<&'a Shape>) -> Option<&'a Shape> {
        self.array.borrow().get(1..self.len)?.iter().try_fold(root?, |shape, step| match &**step {
            Self::ELEMENT => shape.element().map(|element| &**element),
            Self::KEY => matches!(shape.form, Form::Map(_)).then_some(Shape::MAP_KEY),
            // `self.namespace` is as valid as `self.__namespace__`, but only the second has a size.
            name if RESERVED.contains(&name) => None,
            name => shape.field(name).map(|(_, field)| &**field),
        })
    }
}
