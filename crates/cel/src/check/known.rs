//! What is known of a value before it exists.

use std::sync::Arc;

use crate::Shape;
use crate::types::Type;

#[derive(Clone)]
pub(crate) struct Known {
    pub of: Type,
    /// The most bytes, items or entries. An optional has the sizes of what it holds.
    pub size: u64,
    /// The same for its items or values, for theirs, and so on, as far as a schema gives them.
    pub inner_sizes: Vec<u64>,
}

impl Known {
    /// A value whose size nothing tells. It is taken to be small, so that a guess never gets a rule refused.
    pub(crate) fn of(of: Type) -> Self {
        Self::sized(of, 1)
    }

    pub(crate) fn sized(of: Type, size: u64) -> Self {
        Self { of, size, inner_sizes: Vec::new() }
    }

    pub(crate) fn shaped(shape: &Arc<Shape>) -> Self {
        let inner = std::iter::successors(shape.element(), |shape| shape.element());
        Self { of: shape.static_type(), size: shape.max_size, inner_sizes: inner.map(|each| each.max_size).collect() }
    }

    pub(crate) fn optional(self) -> Self {
        Self { of: Type::generic("optional", vec![self.of]), ..self }
    }

    /// What it holds, if it is an optional.
    pub(crate) fn held(&self) -> Option<Self> {
        match &self.of {
            Type::Generic("optional", parts) => Some(Self { of: parts.first()?.clone(), ..self.clone() }),
            _ => None,
        }
    }

    /// A list of these, or a map of them if it has a type of `key`.
    pub(crate) fn collected(self, key: Option<Type>, size: u64) -> Self {
        let of = Type::generic(if key.is_some() { "map" } else { "list" }, key.into_iter().chain([self.of]).collect());
        Self::sized(of, size)
    }

    /// The index or key, and the element, if it is a collection.
    pub(crate) fn entry(&self) -> Option<(Self, Self)> {
        let (key, of) = match &self.of {
            Type::Generic("list", parts) => (Type::INT, parts.first()?.clone()),
            Type::Generic("map", parts) => (parts.first()?.clone(), parts.get(1)?.clone()),
            Type::Dyn => (Type::Dyn, Type::Dyn),
            _ => return None,
        };
        let (size, inner_sizes) = self.inner_sizes.split_first().unwrap_or((&0, &[]));
        Some((Self::sized(key, 0), Self { of, size: *size, inner_sizes: inner_sizes.to_vec() }))
    }

    pub(crate) fn join(&self, other: &Self) -> Option<Self> {
        let inner_sizes = self.inner_sizes.iter().zip(&other.inner_sizes).map(|(a, b)| *a.max(b)).collect();
        Some(Self { of: self.of.join(&other.of)?, size: self.size.max(other.size), inner_sizes })
    }
}
