//! The description of a type, which is the same for built-in types and for custom resources.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use coracle_api::Gate;
use coracle_json::{Text, Value};
use foldhash::HashMap;

/// A reference to part of a schema, which is static for a built-in type and reference-counted for a custom one.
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

/// The type of a value.
pub enum Schema {
    /// Arbitrary JSON that is kept as it is. It has a name if it is a built-in type such as `RawExtension`.
    Any(Option<&'static str>),
    Scalar(Scalar),
    List(List),
    Map(Map),
    Struct(Struct),
}

impl Schema {
    /// Returns the field `name`, if this is a struct that has it.
    pub fn field(&self, name: &str) -> Option<&Field> {
        match self {
            Self::Struct(structure) => structure.field(name),
            _ => None,
        }
    }
}

/// A type that has no fields or items in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Bool,
    Int32,
    Int64,
    Double,
    String,
    /// A byte string, which is base64 in JSON.
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
}

/// A list type.
pub struct List {
    pub items: StaticOrArc<Schema>,
    pub identity: Identity,
}

/// How the items of a list are identified when lists are merged. It corresponds to `x-kubernetes-list-type`.
pub enum Identity {
    /// The items have no identity, and the list is replaced as a whole.
    Atomic,
    /// The list is a set, so an item is identified by its value.
    Value,
    /// The list is a map, so an item is identified by these key fields.
    Keys(StaticOrArc<[StaticOrArc<str>]>),
}

/// A map type, whose keys are strings that the user chooses.
pub struct Map {
    pub values: StaticOrArc<Schema>,
    pub atomic: bool,
}

/// An object type with named fields.
pub struct Struct {
    /// The type's name in the field table, or `None` for a custom type. A beta type that has the same fields as its
    /// stable namesake has that one's name.
    pub name: Option<&'static str>,
    /// All JSON fields, including those of inlined types, ordered by name.
    pub fields: StaticOrArc<[Field]>,
    /// The embedded types, with their protobuf field numbers. JSON shows their fields inline, while protobuf nests
    /// them.
    pub inlined: &'static [(u32, &'static Schema)],
    /// Whether server-side apply owns and replaces the struct as a whole.
    pub atomic: bool,
    /// Whether fields that the schema does not list are preserved.
    pub open: bool,
    pub index: FieldIndex,
}

impl Struct {
    /// Returns the field `name`.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.tables().positions.get(name).map(|position| &self.fields[*position])
    }

    /// Iterates over the fields that Go writes even when they are zero.
    pub(crate) fn always_written(&self) -> impl Iterator<Item = &Field> {
        self.tables().always_written.iter().map(|position| &self.fields[*position])
    }

    /// Iterates over the fields that are behind a feature gate.
    pub fn gated(&self) -> impl Iterator<Item = &Field> {
        self.tables().gated.iter().map(|position| &self.fields[*position])
    }

    /// Returns the name and the default of each field that declares one.
    pub fn defaults(&self) -> &[(Text, Value)] {
        &self.tables().defaults
    }

    fn tables(&self) -> &FieldTables {
        self.index.tables.get_or_init(|| Box::new(FieldTables::of(&self.fields)))
    }
}

/// Lookup tables for the fields of a [`Struct`], which are built on first use. An object sets few of its type's fields,
/// and with these a write does not have to visit the others.
#[derive(Default)]
pub struct FieldIndex {
    tables: OnceLock<Box<FieldTables>>,
    /// The result of [`zero_value`](crate::zero_value).
    pub(crate) zero_value: OnceLock<Box<Value>>,
}

impl FieldIndex {
    /// Returns an index that has not been built yet.
    pub const fn new() -> Self {
        Self { tables: OnceLock::new(), zero_value: OnceLock::new() }
    }
}

/// Each number is a position in [`Struct::fields`].
struct FieldTables {
    positions: HashMap<Text, usize>,
    always_written: Vec<usize>,
    gated: Vec<usize>,
    defaults: Vec<(Text, Value)>,
}

impl FieldTables {
    fn of(fields: &[Field]) -> Self {
        let matching = |test: fn(&Field) -> bool| (0..fields.len()).filter(|index| test(&fields[*index])).collect();
        let default = |field: &Field| Some((Text::new(&*field.name), field.default_json.as_ref()?.parse().ok()?));
        Self {
            positions: fields.iter().map(|field| Text::new(&*field.name)).zip(0..).collect(),
            always_written: matching(Field::is_always_written),
            gated: matching(|field| !field.gates.is_empty()),
            defaults: fields.iter().filter_map(default).collect(),
        }
    }
}

/// One field of a [`Struct`].
pub struct Field {
    pub name: StaticOrArc<str>,
    pub schema: StaticOrArc<Schema>,
    /// The protobuf field number, or `None` if the field belongs to an inlined type or has no protobuf form.
    pub protobuf: Option<u32>,
    /// Go's `omitempty`: a zero scalar or an empty collection is left out, but a struct is not.
    pub omit_empty: bool,
    /// Go's `omitzero`: an unset time is left out.
    pub omit_zero: bool,
    /// Whether the Go field is a pointer. A zero value then differs from an absent one and is kept.
    pub pointer: bool,
    pub required: bool,
    /// Whether server-side apply owns this field as a whole, even if its type is not atomic.
    pub atomic: bool,
    /// The default that OpenAPI publishes, as JSON text.
    pub default_json: Option<StaticOrArc<str>>,
    /// The field is dropped from a write unless all of these are on.
    pub gates: &'static [Gate],
    pub patch: PatchRules,
}

impl Field {
    /// Returns whether Go writes the field even when it is zero. `omitempty` never omits a struct that is held by value.
    pub(crate) fn is_always_written(&self) -> bool {
        let is_struct = || match *self.schema {
            Schema::Struct(_) | Schema::Any(_) => true,
            Schema::Scalar(scalar) => {
                matches!(scalar, Scalar::Time | Scalar::MicroTime | Scalar::Quantity | Scalar::IntOrString)
            }
            Schema::List(_) | Schema::Map(_) => false,
        };
        !self.omit_empty || (!self.pointer && !self.omit_zero && is_struct())
    }

    /// Returns the declared default, or else the zero value that Go always writes for this field.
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
