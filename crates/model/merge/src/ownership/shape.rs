//! The schema as ownership sees it: which values have parts with owners of their own.

use coracle_json::{Map, Text, Value, format_text};
use coracle_schema::{Identity, List, Schema, builtin};

use super::set::{UNOWNED, UNOWNED_METADATA};

/// Anything deeper is owned whole, so that an object can still be parsed with its `managedFields` inside it.
const MAX_OWNED_DEPTH: usize = 100;

#[derive(Clone, Copy)]
pub(super) struct Shape<'a> {
    pub(super) schema: &'a Schema,
    /// The schema names this field, as opposed to its being a map's key or a list's item.
    pub(super) named: bool,
    atomic: bool,
    /// This is the object's own `metadata`.
    pub(super) is_metadata: bool,
    depth: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Parts<'a> {
    None,
    Fields,
    Items(&'a List),
}

impl<'a> Shape<'a> {
    pub(super) fn root(schema: &'a Schema) -> Self {
        Self { schema, named: false, atomic: false, is_metadata: false, depth: 0 }
    }

    /// Where the schema says nothing, an object has parts and a list has none.
    pub(super) fn parts(self, value: &Value) -> Parts<'a> {
        match (self.schema, value) {
            _ if self.atomic || self.depth >= MAX_OWNED_DEPTH => Parts::None,
            (Schema::Any(None), Value::Object(_)) => Parts::Fields,
            (Schema::Struct(structure), Value::Object(_) | Value::Null) if !structure.atomic => Parts::Fields,
            (Schema::Map(map), Value::Object(_) | Value::Null) if !map.atomic => Parts::Fields,
            (Schema::List(list), Value::Array(_) | Value::Null) if !matches!(list.identity, Identity::Atomic) => {
                Parts::Items(list)
            }
            _ => Parts::None,
        }
    }

    pub(super) fn declares(self, name: &str) -> bool {
        !matches!(self.schema, Schema::Struct(structure) if !structure.open)
            || self.field(name).named
            || (self.depth == 0 && UNOWNED.contains(&name))
    }

    /// The fields of `value` that a manager can own.
    pub(super) fn ownable<'v>(self, value: &'v Value) -> impl Iterator<Item = (&'v Text, &'v Value)> + use<'v> {
        let unowned: &[&str] = match self.depth {
            0 => &UNOWNED,
            _ if self.is_metadata => &UNOWNED_METADATA,
            _ => &[],
        };
        value.fields().filter(move |(name, _)| !unowned.contains(&name.as_str()))
    }

    pub(super) fn field(self, name: &str) -> Self {
        match (self.schema, self.schema.field(name)) {
            _ if self.depth == 0 && name == "metadata" => {
                Self { named: true, is_metadata: true, ..self.inner(builtin::object_meta()) }
            }
            (_, Some(field)) => Self { named: true, atomic: field.atomic, ..self.inner(&field.schema) },
            (Schema::Map(map), _) => self.inner(&map.values),
            _ => self.inner(&Schema::Any(None)),
        }
    }

    /// The shape of the field or the item that a step of a path leads to.
    pub(super) fn step(self, step: &str) -> Self {
        match (step.strip_prefix("f:"), self.schema) {
            (Some(name), _) => self.field(name),
            (None, Schema::List(list)) => self.inner(&list.items),
            (None, _) => self.inner(&Schema::Any(None)),
        }
    }

    /// Whether the schema makes this a map, a struct or a list that is owned as a whole.
    pub(super) fn is_atomic(self) -> bool {
        matches!(self.schema, Schema::Struct(_) | Schema::Map(_) | Schema::List(_))
            && matches!(self.parts(&Value::Null), Parts::None)
    }

    pub(super) fn inner(self, schema: &'a Schema) -> Self {
        Self { depth: self.depth + 1, ..Self::root(schema) }
    }
}

/// The step that leads to an item. A key that the item lacks takes its default. None if that leaves no key.
pub(super) fn item_step(list: &List, item: &Value) -> Option<Text> {
    let Identity::Keys(names) = &list.identity else {
        let is_scalar = !matches!(item, Value::Null | Value::Array(_) | Value::Object(_));
        return is_scalar.then(|| format_text!("v:{item}"));
    };
    let entries = item.as_object()?;
    let key = |name: &str| entries.get(name).cloned().or_else(|| list.items.field(name)?.default());
    let keys: Map = names.iter().filter_map(|name| Some((&**name, key(name)?))).collect();
    (!keys.is_empty()).then(|| format_text!("k:{}", Value::Object(keys)))
}

/// Null or an empty collection.
pub(super) fn is_hollow(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}
