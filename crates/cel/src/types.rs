//! Static types.

use std::fmt;
use std::sync::Arc;

use crate::Shape;

/// The names that stand for a type in an expression.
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

#[derive(Clone)]
pub(crate) enum Type {
    /// Known only at run time.
    Dyn,
    /// A type without parts, by its name in the library's signatures: `int`, `Quantity`.
    Simple(&'static str),
    /// `list`, `map` or `optional`, with its parameters.
    Generic(&'static str, Vec<Type>),
    /// Each place in a schema is a type of its own.
    Object(Arc<Shape>),
    /// `A` or `B` in a signature.
    Parameter(usize),
}

/// What a signature's `A` and `B` have turned out to be.
pub(crate) type Parameters = [Option<Type>; 2];

impl Type {
    pub(crate) const BOOL: Self = Self::Simple("bool");
    pub(crate) const INT: Self = Self::Simple("int");
    pub(crate) const STRING: Self = Self::Simple("string");

    /// An expression can double a type at every step, so one that grows absurd is left to run time.
    pub(crate) fn generic(name: &'static str, parts: Vec<Type>) -> Self {
        Self::Generic(name, parts.into_iter().map(|part| if part.weight() > 64 { Self::Dyn } else { part }).collect())
    }

    fn weight(&self) -> usize {
        match self {
            Self::Generic(_, parts) => 1 + parts.iter().map(Self::weight).sum::<usize>(),
            _ => 1,
        }
    }

    pub(crate) fn is(&self, name: &str) -> bool {
        matches!(self, Self::Simple(own) | Self::Generic(own, _) if *own == name)
    }

    /// The type that covers both, if one may be used as the other.
    pub(crate) fn join(&self, other: &Type) -> Option<Type> {
        match (self, other) {
            (Self::Dyn, _) | (_, Self::Dyn) => Some(Self::Dyn),
            (Self::Simple(a), Self::Simple(b)) if a == b => Some(self.clone()),
            (Self::Object(a), Self::Object(b)) if Arc::ptr_eq(a, b) => Some(self.clone()),
            (Self::Generic(a, ours), Self::Generic(b, theirs)) if a == b => {
                Some(Self::Generic(a, ours.iter().zip(theirs).map(|(a, b)| a.join(b)).collect::<Option<_>>()?))
            }
            (Self::Simple("null"), held) | (held, Self::Simple("null")) => {
                let plain = ["bool", "int", "uint", "double", "string", "bytes", "list", "map", "type"];
                (!plain.iter().any(|name| held.is(name))).then(|| held.clone())
            }
            _ => None,
        }
    }

    /// Whether this parameter of a signature takes the argument.
    pub(crate) fn takes(&self, argument: &Type, found: &mut Parameters) -> bool {
        match (self, argument) {
            (Self::Parameter(index), _) => {
                found[*index] = found[*index].as_ref().unwrap_or(argument).join(argument);
                found[*index].is_some()
            }
            (Self::Generic(a, ours), Self::Generic(b, theirs)) => {
                a == b && ours.iter().zip(theirs).all(|(ours, theirs)| ours.takes(theirs, found))
            }
            _ => self.join(argument).is_some(),
        }
    }

    pub(crate) fn filled(&self, found: &Parameters) -> Type {
        match self {
            Self::Parameter(index) => found[*index].clone().unwrap_or(Self::Dyn),
            Self::Generic(name, parts) => Self::generic(name, parts.iter().map(|part| part.filled(found)).collect()),
            _ => self.clone(),
        }
    }

    /// Reads a type as signatures write it: `map<string,list<A>>`.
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
            Self::Dyn | Self::Parameter(_) => f.write_str("dyn"),
            Self::Simple(name) => f.write_str(name),
            Self::Generic(name, parts) => {
                write!(f, "{name}({})", parts.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Object(_) => f.write_str("object"),
        }
    }
}
