//! The static types of expressions.

use std::fmt;
use std::sync::Arc;

use crate::shape::{Shape, ShapeKind};

/// The identifiers that denote a type in an expression.
pub(crate) const NAMES: [&str; 15] = [
    "bool",
    "int",
    "uint",
    "double",
    "string",
    "bytes",
    "list",
    "map",
    "null_type",
    "type",
    "optional_type",
    "google.protobuf.Timestamp",
    "google.protobuf.Duration",
    "net.IP",
    "net.CIDR",
];

/// The type of one operation of a mutation's JSON patch.
pub(crate) const JSON_PATCH: &str = "JSONPatch";

#[derive(Clone)]
pub(crate) enum Type {
    /// A type that is known only at run time.
    Dyn,
    /// Protobuf's `Any`, the type of a device's attribute. It is like `Dyn`, but cannot be the range of a macro.
    Any,
    /// A type variable that takes whatever type its use needs, such as the item type of `[]` or of `optional.none()`.
    Unbound,
    /// A type without parameters, by its name in the library's signatures, such as `int` or `Quantity`.
    Simple(&'static str),
    /// `list`, `map`, `optional` or `type`, with its parameters.
    Generic(&'static str, Vec<Type>),
    /// An object with a schema. Each position in a schema is a distinct type.
    Object(Arc<Shape>),
    /// `JSONPatch`, or `Object` or a name below it such as `Object.spec`, which has every field.
    Struct(Arc<str>),
    /// The type parameter `A` or `B` in a signature.
    Parameter(usize),
}

/// The types that a signature's `A` and `B` have been bound to.
pub(crate) type Parameters = [Option<Type>; 2];

impl Type {
    pub(crate) const BOOL: Self = Self::Simple("bool");
    pub(crate) const INT: Self = Self::Simple("int");
    pub(crate) const STRING: Self = Self::Simple("string");

    /// Builds a parameterised type. An expression can double the size of a type at every step, so very large parameters
    /// become `dyn`.
    pub(crate) fn generic(name: &'static str, parts: Vec<Type>) -> Self {
        Self::Generic(name, parts.into_iter().map(|part| if part.weight() > 64 { Self::Dyn } else { part }).collect())
    }

    /// Returns the type that expressions see for the values of a schema.
    pub(crate) fn of_shape(shape: &Arc<Shape>) -> Self {
        match &shape.kind {
            ShapeKind::Any => Self::Dyn,
            ShapeKind::Attribute => Self::Any,
            ShapeKind::Simple(name) => Self::Simple(name),
            ShapeKind::Date => Self::Simple("timestamp"),
            ShapeKind::List(items, _) => Self::generic("list", vec![Self::of_shape(items)]),
            ShapeKind::Map(values) => Self::generic("map", vec![Self::STRING, Self::of_shape(values)]),
            ShapeKind::Object(_) => Self::Object(shape.clone()),
        }
    }

    /// Returns the type of a field of the struct type `name`.
    pub(crate) fn of_struct_field(name: &str, field: &str) -> Option<Self> {
        match (name, field) {
            (JSON_PATCH, "op" | "path" | "from") => Some(Self::STRING),
            (JSON_PATCH, other) if other != "value" => None,
            _ => Some(Self::Dyn),
        }
    }

    fn weight(&self) -> usize {
        match self {
            Self::Generic(_, parts) => 1 + parts.iter().map(Self::weight).sum::<usize>(),
            _ => 1,
        }
    }

    /// Returns the name of the type without its parameters.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Dyn | Self::Any | Self::Unbound | Self::Parameter(_) => "dyn",
            Self::Simple(name) | Self::Generic(name, _) => name,
            Self::Object(_) | Self::Struct(_) => "object",
        }
    }

    pub(crate) fn is(&self, name: &str) -> bool {
        self.name() == name
    }

    /// Returns whether the cost estimate gives values of this type the size 1.
    pub(crate) fn is_scalar(&self) -> bool {
        let is_plain = ["bool", "double", "duration", "int", "timestamp", "uint"].contains(&self.name());
        self.optional_inner().map_or(is_plain, Self::is_scalar)
    }

    pub(crate) fn has_unbound(&self) -> bool {
        matches!(self, Self::Unbound) || matches!(self, Self::Generic(_, parts) if parts.iter().any(Self::has_unbound))
    }

    pub(crate) fn optional(self) -> Self {
        Self::generic("optional", vec![self])
    }

    /// Returns the inner type, if this is an optional.
    pub(crate) fn optional_inner(&self) -> Option<&Self> {
        if let Self::Generic("optional", parts) = self { parts.first() } else { None }
    }

    /// Returns the index or key type and the element type, if this may be a list or a map.
    pub(crate) fn entry(&self) -> Option<(Self, Self)> {
        match self {
            Self::Generic("list", parts) => Some((Self::INT, parts.first()?.clone())),
            Self::Generic("map", parts) => Some((parts.first()?.clone(), parts.get(1)?.clone())),
            Self::Dyn | Self::Unbound => Some((Self::Dyn, Self::Dyn)),
            _ => None,
        }
    }

    /// Returns the type that a field of `variables` gets. Kubernetes keeps only primitive types, lists and maps, and
    /// makes the rest `dyn`.
    pub(crate) fn of_variable(&self) -> Self {
        match self {
            Self::Generic(name @ ("list" | "map"), parts) => {
                Self::Generic(name, parts.iter().map(Self::of_variable).collect())
            }
            Self::Simple(name) if self.is_scalar() || ["string", "bytes", "null"].contains(name) => self.clone(),
            _ => Self::Dyn,
        }
    }

    /// Returns whether both types may occur in one literal. Here `dyn` matches only `dyn`.
    pub(crate) fn is_same_as(&self, other: &Type) -> bool {
        match (self, other) {
            (Self::Unbound, _) | (_, Self::Unbound) => true,
            (Self::Object(_) | Self::Struct(_), Self::Object(_) | Self::Struct(_)) => self.join(other).is_some(),
            (Self::Generic(a, ours), Self::Generic(b, theirs)) => {
                a == b && ours.iter().zip(theirs).all(|(ours, theirs)| ours.is_same_as(theirs))
            }
            _ => self.name() == other.name(),
        }
    }

    /// Returns the type that covers both, if one is assignable to the other.
    pub(crate) fn join(&self, other: &Type) -> Option<Type> {
        match (self, other) {
            (Self::Unbound, known) | (known, Self::Unbound) => Some(known.clone()),
            (Self::Dyn, _) | (_, Self::Dyn) => Some(Self::Dyn),
            (Self::Any, _) | (_, Self::Any) => Some(Self::Any),
            (Self::Generic("type", _), Self::Generic("type", _)) => Some(other.clone()),
            (Self::Simple(a), Self::Simple(b)) if a == b => Some(self.clone()),
            (Self::Object(a), Self::Object(b)) if Arc::ptr_eq(a, b) => Some(self.clone()),
            (Self::Struct(a), Self::Struct(b)) if a == b => Some(self.clone()),
            (Self::Generic(a, ours), Self::Generic(b, theirs)) if a == b => {
                Some(Self::Generic(a, ours.iter().zip(theirs).map(|(a, b)| a.join(b)).collect::<Option<_>>()?))
            }
            (Self::Simple("null"), inner) | (inner, Self::Simple("null")) => {
                let plain = ["bool", "int", "uint", "double", "string", "bytes", "list", "map", "type"];
                (!plain.iter().any(|name| inner.is(name))).then(|| self.clone())
            }
            _ => None,
        }
    }

    /// Returns whether this parameter of a signature accepts the argument, and binds type parameters in `found`.
    pub(crate) fn accepts(&self, argument: &Type, found: &mut Parameters) -> bool {
        match (self, argument) {
            (Self::Parameter(index), _) => {
                found[*index] = found[*index].as_ref().unwrap_or(argument).join(argument);
                found[*index].is_some()
            }
            (Self::Generic(a, ours), Self::Generic(b, theirs)) => {
                a == b && ours.iter().zip(theirs).all(|(ours, theirs)| ours.accepts(theirs, found))
            }
            _ => self.join(argument).is_some(),
        }
    }

    pub(crate) fn substitute(&self, found: &Parameters) -> Type {
        match self {
            Self::Parameter(index) => found[*index].clone().unwrap_or(Self::Unbound),
            Self::Generic(name, parts) => {
                Self::generic(name, parts.iter().map(|part| part.substitute(found)).collect())
            }
            _ => self.clone(),
        }
    }

    /// Parses a type in the notation of signatures, such as `map<string,list<A>>`.
    pub(crate) fn parse(text: &'static str) -> Type {
        match text.strip_suffix('>').and_then(|text| text.split_once('<')) {
            Some((name, parts)) => {
                Self::Generic(name, parts.splitn(if name == "map" { 2 } else { 1 }, ',').map(Self::parse).collect())
            }
            None if text == "dyn" => Self::Dyn,
            None => ["A", "B"].iter().position(|name| *name == text).map_or(Self::Simple(text), Self::Parameter),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Generic(name, parts) => {
                write!(f, "{name}({})", parts.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Any => f.write_str("any"),
            Self::Struct(name) => f.write_str(name),
            other => f.write_str(other.name()),
        }
    }
}
