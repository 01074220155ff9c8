//! Answers the question that ownership asks of a schema: whether the children of a value can have separate owners.

use coracle_json::{Map, Text, Value};
use coracle_schema::{Identity, List, Schema, builtin};

use super::field_set::{UNOWNED, UNOWNED_METADATA};

/// Values below this depth are owned as a whole. Otherwise `managedFields` could nest too deeply for the object to be
/// parsed.
const MAX_OWNED_DEPTH: usize = 100;

/// The type of one value in an object, with what its position in the object implies for ownership.
#[derive(Clone, Copy)]
pub(super) struct TypeRef<'a> {
    pub(super) schema: &'a Schema,
    /// Whether the value is a field that the schema declares, as opposed to a map entry or a list item.
    pub(super) named: bool,
    atomic: bool,
    /// Whether the value is the top-level `metadata`.
    pub(super) is_metadata: bool,
    depth: usize,
}

/// The separately owned children of a value.
#[derive(Clone, Copy)]
pub(super) enum Children<'a> {
    None,
    Fields,
    Items(&'a List),
}

impl<'a> TypeRef<'a> {
    pub(super) fn root(schema: &'a Schema) -> Self {
        Self { schema, named: false, atomic: false, is_metadata: false, depth: 0 }
    }

    /// Returns the separately owned children of `value`. Without a schema, an object is granular and a list is atomic.
    pub(super) fn children(self, value: &Value) -> Children<'a> {
        match (self.schema, value) {
            _ if self.atomic || self.depth >= MAX_OWNED_DEPTH => Children::None,
            (Schema::Any(None), Value::Object(_)) => Children::Fields,
            (Schema::Struct(structure), Value::Object(_) | Value::Null) if !structure.atomic => Children::Fields,
            (Schema::Map(map), Value::Object(_) | Value::Null) if !map.atomic => Children::Fields,
            (Schema::List(list), Value::Array(_) | Value::Null) if !matches!(list.identity, Identity::Atomic) => {
                Children::Items(list)
            }
            _ => Children::None,
        }
    }

    pub(super) fn declares(self, name: &str) -> bool {
        !matches!(self.schema, Schema::Struct(structure) if !structure.open)
            || self.field(name).named
            || (self.depth == 0 && UNOWNED.contains(&name))
    }

    /// Iterates over the fields of `value` that a manager can own.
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

    /// Returns the type of the field or item that a path element leads to.
    pub(super) fn element(self, element: &str) -> Self {
        match (element.strip_prefix("f:"), self.schema) {
            (Some(name), _) => self.field(name),
            (None, Schema::List(list)) => self.inner(&list.items),
            (None, _) => self.inner(&Schema::Any(None)),
        }
    }

    /// Returns whether this is a map, a struct or a list that is owned as a whole.
    pub(super) fn is_atomic(self) -> bool {
        matches!(self.schema, Schema::Struct(_) | Schema::Map(_) | Schema::List(_))
            && matches!(self.children(&Value::Null), Children::None)
    }

    pub(super) fn inner(self, schema: &'a Schema) -> Self {
        Self { depth: self.depth + 1, ..Self::root(schema) }
    }
}

/// Returns the path element for a list item. A missing key field takes its default. Returns `None` if the item has no
/// key at all.
pub(super) fn item_element(list: &List, item: &Value) -> Option<Text> {
    let Identity::Keys(names) = &list.identity else {
        let is_scalar = !matches!(item, Value::Null | Value::Array(_) | Value::Object(_));
        return is_scalar.then(|| element("v:", item));
    };
    let entries = item.as_object()?;
    let key = |name: &str| entries.get(name).cloned().or_else(|| list.items.field(name)?.default());
    let keys: Map = names.iter().filter_map(|name| Some((&**name, key(name)?))).collect();
    (!keys.is_empty()).then(|| element("k:", &Value::Object(keys)))
}

fn element(prefix: &str, value: &Value) -> Text {
    let mut bytes = Vec::with_capacity(64);
    bytes.extend_from_slice(prefix.as_bytes());
    value.write(&mut bytes);
    Text::from_utf8(bytes).unwrap_or_default()
}

/// Returns whether the value is null, `[]` or `{}`.
pub(super) fn is_null_or_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}
