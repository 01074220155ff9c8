//! Maps an OpenAPI schema to CEL types and size bounds.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use coracle_json::{Value as Json, json};

use crate::identifier::{RESERVED, escaped};

/// The maximum size of a request, which bounds every value that its schema does not bound.
const REQUEST_BYTES: u64 = 3 << 20;

/// The CEL type and the size bounds of the values of a schema. It corresponds to Kubernetes' `DeclType`.
pub struct Shape {
    pub(crate) kind: ShapeKind,
    /// The maximum number of bytes, items or entries.
    pub(crate) max_size: u64,
    pub(crate) min_json_bytes: u64,
    /// Whether this is a map in which looking up a missing key gives an empty map.
    pub(crate) has_every_key: bool,
    /// The keys of this map, if the cost estimate knows their size.
    pub(crate) key: Option<&'static Shape>,
}

pub(crate) enum ShapeKind {
    Any,
    /// An attribute of a device: a bool, an int, a string, or a version in the form `{"version": TEXT}`.
    Attribute,
    Simple(&'static str),
    /// A timestamp written without a time of day.
    Date,
    List(Arc<Shape>, ListType),
    Map(Arc<Shape>),
    /// Maps the name that expressions use for each field to its JSON name and its shape.
    Object(BTreeMap<String, (String, Arc<Shape>)>),
}

/// The `x-kubernetes-list-type` of a list, which decides how its items are matched when lists are compared or
/// concatenated.
pub(crate) enum ListType {
    Atomic,
    Value,
    Keys(Vec<String>),
}

impl Shape {
    /// Kubernetes estimates the keys of a map to be empty.
    pub(crate) const MAP_KEY: &Self = &Self::new(ShapeKind::Simple("string"), 0);

    pub(crate) const fn new(kind: ShapeKind, max_size: u64) -> Self {
        Self { kind, max_size, min_json_bytes: 2, has_every_key: false, key: None }
    }

    /// Converts a schema, or returns `None` if it has no type, in which case expressions cannot see its values. A
    /// `resource` always exposes its `apiVersion`, `kind`, `metadata.name` and `metadata.generateName`.
    pub fn of(schema: &Json, resource: bool) -> Option<Arc<Self>> {
        let limit = |name: &str| schema[name].as_i64().map(|limit| limit.max(0).unsigned_abs());
        let nested = |schema: &Json| Self::of(schema, schema["x-kubernetes-embedded-resource"] == true);
        let max_content_bytes = REQUEST_BYTES - 2;
        let text_bytes = limit("maxLength").map(|characters| characters.saturating_mul(4));
        let (kind, max_size, min_json_bytes) = match (schema["type"].as_str(), schema["format"].as_str()) {
            _ if schema["x-kubernetes-int-or-string"] == true => {
                (ShapeKind::Any, text_bytes.unwrap_or(max_content_bytes), 1)
            }
            (Some("boolean"), _) => (ShapeKind::Simple("bool"), 0, 4),
            (Some("integer"), _) => (ShapeKind::Simple("int"), 0, 1),
            (Some("number"), _) => (ShapeKind::Simple("double"), 0, 1),
            (Some("string"), Some("byte")) => {
                (ShapeKind::Simple("bytes"), limit("maxLength").unwrap_or(max_content_bytes), 2)
            }
            (Some("string"), Some("duration")) => (ShapeKind::Simple("duration"), 32, 3),
            (Some("string"), Some("date")) => (ShapeKind::Date, 12, 12),
            (Some("string"), Some("date-time")) => (ShapeKind::Simple("timestamp"), 32, 21),
            (Some("string"), _) => {
                let longest = texts(&schema["enum"]).map(|choice| choice.len() as u64).max();
                (ShapeKind::Simple("string"), text_bytes.or(longest).unwrap_or(max_content_bytes), 2)
            }
            (Some("array"), _) => {
                let items = nested(&schema["items"])?;
                let max = limit("maxItems").unwrap_or(max_content_bytes / (items.min_json_bytes + 1));
                (ShapeKind::List(items, ListType::of(schema)), max, 2)
            }
            (Some("object"), _) if schema["additionalProperties"].is_object() => {
                let values = nested(&schema["additionalProperties"])?;
                let max = limit("maxProperties").unwrap_or(max_content_bytes / (values.min_json_bytes + 6));
                (ShapeKind::Map(values), max, 2)
            }
            (Some("object"), _) => return Some(Self::object(schema, resource)),
            _ => return None,
        };
        Some(Arc::new(Self { kind, max_size, min_json_bytes, has_every_key: false, key: None }))
    }

    fn object(schema: &Json, resource: bool) -> Arc<Self> {
        let text = json!({"type": "string"});
        let metadata = json!({"type": "object", "properties": {"name": text, "generateName": text}});
        let mut properties: Vec<(&str, &Json)> =
            schema["properties"].fields().map(|(name, item)| (&**name, item)).collect();
        let declared = ["apiVersion", "kind", "metadata/properties/name", "metadata/properties/generateName"];
        if resource && !declared.iter().all(|field| schema.pointer(&format!("/properties/{field}")).is_some()) {
            properties.retain(|(name, _)| !matches!(*name, "apiVersion" | "kind" | "metadata"));
            properties.extend([("apiVersion", &text), ("kind", &text), ("metadata", &metadata)]);
        }
        let required: HashSet<&str> = texts(&schema["required"]).collect();
        let mut fields = BTreeMap::new();
        let mut min_json_bytes = 2;
        for (name, property) in properties {
            let Some(shape) = Self::of(property, property["x-kubernetes-embedded-resource"] == true) else { continue };
            if required.contains(name) && property["default"].is_null() {
                min_json_bytes += name.len() as u64 + shape.min_json_bytes + 4;
            }
            if RESERVED.contains(&name) {
                fields.insert(name.to_owned(), (name.to_owned(), shape.clone()));
            }
            fields.insert(escaped(name).into_owned(), (name.to_owned(), shape));
        }
        Arc::new(Self { kind: ShapeKind::Object(fields), max_size: 0, min_json_bytes, has_every_key: false, key: None })
    }

    /// Returns how many such values fit in one request.
    pub fn max_per_request(&self) -> u64 {
        REQUEST_BYTES / (self.min_json_bytes + 1)
    }

    pub(crate) fn field(&self, name: &str) -> Option<&(String, Arc<Shape>)> {
        match &self.kind {
            ShapeKind::Object(fields) => fields.get(name),
            _ => None,
        }
    }

    /// Returns the shape of a field, given its JSON name.
    pub(crate) fn property(&self, name: &str) -> Option<&Shape> {
        self.field(&escaped(name)).map(|(_, shape)| &**shape)
    }

    pub(crate) fn element(&self) -> Option<&Arc<Shape>> {
        match &self.kind {
            ShapeKind::List(element, _) | ShapeKind::Map(element) => Some(element),
            _ => None,
        }
    }
}

impl ListType {
    fn of(schema: &Json) -> Self {
        match schema["x-kubernetes-list-type"].as_str() {
            Some("set") => Self::Value,
            // Kubernetes looks up the escaped key names in the JSON, so a key such as `namespace` never distinguishes
            // items.
            Some("map") => {
                Self::Keys(texts(&schema["x-kubernetes-list-map-keys"]).map(|key| escaped(key).into()).collect())
            }
            _ => Self::Atomic,
        }
    }
}

fn texts(list: &Json) -> impl Iterator<Item = &str> {
    list.items().iter().filter_map(Json::as_str)
}
