//! What is known about a type, whether it is built in or comes from a custom resource definition.

use std::ops::Deref;
use std::sync::Arc;

use coracle_json::Value;

/// Part of a schema: compiled in for a built-in type, or allocated for a custom one.
pub enum StaticOrArc<T: ?Sized + 'static> {
    Static(&'static T),
    Shared(Arc<T>),
}

impl<T: ?Sized> Deref for StaticOrArc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        match self {
            Self::Static(held) => held,
            Self::Shared(held) => held,
        }
    }
}

impl<T: ?Sized> Clone for StaticOrArc<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Static(held) => Self::Static(held),
            Self::Shared(held) => Self::Shared(held.clone()),
        }
    }
}

pub enum Schema {
    /// Any JSON, kept as it is. A built-in type such as RawExtension gives its name.
    Any(Option<&'static str>),
    Scalar(Scalar),
    List(List),
    Map(Map),
    Struct(Struct),
}

impl Schema {
    /// The named field, if this is a struct that has it.
    pub fn field(&self, name: &str) -> Option<&Field> {
        match self {
            Self::Struct(structure) => structure.field(name),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Bool,
    Int32,
    Int64,
    Double,
    String,
    /// Base64 in JSON.
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
}

pub struct List {
    pub items: StaticOrArc<Schema>,
    pub identity: Identity,
}

/// What tells a list's items apart: `x-kubernetes-list-type`.
pub enum Identity {
    /// Nothing. The list is one value.
    Atomic,
    /// Each item's whole value: the list is a set.
    Value,
    /// These fields of each item: the list is a map.
    Keys(StaticOrArc<[StaticOrArc<str>]>),
}

/// String keys of the user's choosing.
pub struct Map {
    pub values: StaticOrArc<Schema>,
    pub atomic: bool,
}

pub struct Struct {
    /// The name in the field table. Custom types have none.
    pub name: Option<&'static str>,
    /// Every JSON field, those of inlined types included, ordered by name.
    pub fields: StaticOrArc<[Field]>,
    /// The types whose fields JSON shows here and protobuf nests under a number.
    pub inlined: &'static [(u32, &'static Schema)],
    /// Owned and replaced as a whole.
    pub atomic: bool,
    /// Fields that are not listed are kept.
    pub open: bool,
}

impl Struct {
    pub fn field(&self, name: &str) -> Option<&Field> {
        // Names are short and mostly differ in their first byte, so this beats a call to `memcmp`.
        let found = self.fields.binary_search_by(|field| field.name.bytes().cmp(name.bytes()));
        found.ok().map(|index| &self.fields[index])
    }
}

pub struct Field {
    pub name: StaticOrArc<str>,
    pub schema: StaticOrArc<Schema>,
    /// None for a field that protobuf does not carry at this level.
    pub protobuf: Option<u32>,
    /// A zero scalar or an empty collection is not written. A struct still is.
    pub omit_empty: bool,
    /// An unset time is not written.
    pub omit_zero: bool,
    /// Absent differs from zero, so a zero is kept.
    pub pointer: bool,
    pub required: bool,
    /// This use of a map or struct is owned as a whole, whatever its type says.
    pub atomic: bool,
    /// The default that OpenAPI publishes.
    pub default_json: Option<StaticOrArc<str>>,
    pub patch: PatchRules,
}

impl Field {
    /// The declared default, or else the zero that a built-in type always writes.
    pub fn default(&self) -> Option<Value> {
        if let Some(declared) = &self.default_json {
            return serde_json::from_str(declared).ok();
        }
        match *self.schema {
            _ if self.protobuf.is_none() || self.omit_empty || self.pointer => None,
            Schema::Scalar(Scalar::String) => Some("".into()),
            Schema::Scalar(Scalar::Int32 | Scalar::Int64) => Some(0.into()),
            Schema::Scalar(Scalar::Bool) => Some(false.into()),
            _ => None,
        }
    }
}

/// How a strategic merge patch treats a field.
#[derive(Clone, Copy, Debug, Default)]
pub struct PatchRules {
    pub merge: bool,
    pub merge_key: Option<&'static str>,
    pub retain_keys: bool,
    pub replace: bool,
}
