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
    /// Whatever its use asks for: the type of the items of `[]`, or of what `optional.none()` holds.
    Unbound,
    /// A type without parts, by its name in the library's signatures: `int`, `Quantity`.
    Simple(&'static str),
    /// `list`, `map`, `optional` or `type`, with its parameters.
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

    /// Without its parameters.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Dyn | Self::Unbound | Self::Parameter(_) => "dyn",
            Self::Simple(name) | Self::Generic(name, _) => name,
            Self::Object(_) => "object",
        }
    }

    pub(crate) fn is(&self, name: &str) -> bool {
        self.name() == name
    }

    /// Whether the estimate gives its values the size 1.
    pub(crate) fn is_scalar(&self) -> bool {
        let is_plain = ["bool", "double", "duration", "int", "timestamp", "uint"].contains(&self.name());
        self.held().map_or(is_plain, Self::is_scalar)
    }

    pub(crate) fn has_unbound(&self) -> bool {
        matches!(self, Self::Unbound) || matches!(self, Self::Generic(_, parts) if parts.iter().any(Self::has_unbound))
    }

    pub(crate) fn optional(self) -> Self {
        Self::generic("optional", vec![self])
    }

    /// What it holds, if it is an optional.
    pub(crate) fn held(&self) -> Option<&Self> {
        if let Self::Generic("optional", parts) = self { parts.first() } else { None }
    }

    /// The index or key, and the element, if it may be a collection.
    pub(crate) fn entry(&self) -> Option<(Self, Self)> {
        match self {
            Self::Generic("list", parts) => Some((Self::INT, parts.first()?.clone())),
            Self::Generic("map", parts) => Some((parts.first()?.clone(), parts.get(1)?.clone())),
            Self::Dyn | Self::Unbound => Some((Self::Dyn, Self::Dyn)),
            _ => None,
        }
    }

    /// The type of a field of `variables`, which keeps only CEL's plain types, lists and maps.
    pub(crate) fn of_variable(&self) -> Self {
        match self {
            Self::Generic(name @ ("list" | "map"), parts) => {
                Self::Generic(name, parts.iter().map(Self::of_variable).collect())
            }
            Self::Simple(name) if self.is_scalar() || ["string", "bytes", "null"].contains(name) => self.clone(),
            _ => Self::Dyn,
        }
    }

    /// Whether both may be in one literal. Here `dyn` is the same only as `dyn`.
    pub(crate) fn is_same_as(&self, other: &Type) -> bool {
        match (self, other) {
            (Self::Unbound, _) | (_, Self::Unbound) => true,
            (Self::Object(a), Self::Object(b)) => Arc::ptr_eq(a, b),
            (Self::Generic(a, ours), Self::Generic(b, theirs)) => {
                a == b && ours.iter().zip(theirs).all(|(ours, theirs)| ours.is_same_as(theirs))
            }
            _ => self.name() == other.name(),
        }
    }

    /// The type that covers both, if one may be used as the other.
    pub(crate) fn join(&self, other: &Type) -> Option<Type> {
        match (self, other) {
            (Self::Unbound, known) | (known, Self::Unbound) => Some(known.clone()),
            (Self::Dyn, _) | (_, Self::Dyn) => Some(Self::Dyn),
            (Self::Generic("type", _), Self::Generic("type", _)) => Some(other.clone()),
            (Self::Simple(a), Self::Simple(b)) if a == b => Some(self.clone()),
            (Self::Object(a), Self::Object(b)) if Arc::ptr_eq(a, b) => Some(self.clone()),
            (Self::Generic(a, ours), Self::Generic(b, theirs)) if a == b => {
                Some(Self::Generic(a, ours.iter().zip(theirs).map(|(a, b)| a.join(b)).collect::<Option<_>>()?))
            }
            (Self::Simple("null"), held) | (held, Self::Simple("null")) => {
                let plain = ["bool", "int", "uint", "double", "string", "bytes", "list", "map", "type"];
                (!plain.iter().any(|name| held.is(name))).then(|| self.clone())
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
            Self::Parameter(index) => found[*index].clone().unwrap_or(Self::Unbound),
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
            Self::Generic(name, parts) => {
                write!(f, "{name}({})", parts.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            other => f.write_str(other.name()),
        }
    }
}
