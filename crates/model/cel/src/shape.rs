//! How an expression sees the values of an OpenAPI schema, and how large they can be.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_json::{Value as Json, json};

use crate::syntax::RESERVED;
use crate::types::Type;

/// What is not bounded by its schema is bounded by the size of a request.
const REQUEST_BYTES: u64 = 3 << 20;

pub struct Shape {
    pub(crate) form: Form,
    /// The most bytes, items or entries.
    pub(crate) max_size: u64,
    min_json_bytes: u64,
}

pub(crate) enum Form {
    Any,
    Simple(&'static str),
    /// A timestamp written without a time of day.
    Date,
    List(Arc<Shape>, Order),
    Map(Arc<Shape>),
    /// By the name that expressions use, each field's name in JSON and its shape.
    Object(BTreeMap<String, (String, Arc<Shape>)>),
}

/// What makes an item of one list the same as an item of another.
pub(crate) enum Order {
    Position,
    Value,
    Keys(Vec<String>),
}

impl Shape {
    /// Kubernetes estimates the keys of a map to be empty.
    pub(crate) const MAP_KEY: &Self = &Self { form: Form::Simple("string"), max_size: 0, min_json_bytes: 2 };

    /// `None` if the schema gives no type, so that expressions cannot see its values. A whole `resource` always shows
    /// its `apiVersion`, `kind` and names.
    pub fn of(schema: &Json, resource: bool) -> Option<Arc<Self>> {
        let limit = |name: &str| schema[name].as_i64().map(|limit| limit.max(0).unsigned_abs());
        let nested = |schema: &Json| Self::of(schema, schema["x-kubernetes-embedded-resource"] == true);
        let room = REQUEST_BYTES - 2;
        let text_bytes = limit("maxLength").map(|characters| characters.saturating_mul(4));
        let (form, max_size, min_json_bytes) = match (schema["type"].as_str(), schema["format"].as_str()) {
            _ if schema["x-kubernetes-int-or-string"] == true => (Form::Any, text_bytes.unwrap_or(room), 1),
            (Some("boolean"), _) => (Form::Simple("bool"), 0, 4),
            (Some("integer"), _) => (Form::Simple("int"), 0, 1),
            (Some("number"), _) => (Form::Simple("double"), 0, 1),
            (Some("string"), Some("byte")) => (Form::Simple("bytes"), limit("maxLength").unwrap_or(room), 2),
            (Some("string"), Some("duration")) => (Form::Simple("duration"), 32, 3),
            (Some("string"), Some("date")) => (Form::Date, 12, 12),
            (Some("string"), Some("date-time")) => (Form::Simple("timestamp"), 32, 21),
            (Some("string"), _) => {
                let longest = texts(&schema["enum"]).map(|choice| choice.len() as u64).max();
                (Form::Simple("string"), text_bytes.or(longest).unwrap_or(room), 2)
            }
            (Some("array"), _) => {
                let items = nested(&schema["items"])?;
                let most = limit("maxItems").unwrap_or(room / (items.min_json_bytes + 1));
                (Form::List(items, Order::of(schema)), most, 2)
            }
            (Some("object"), _) if schema["additionalProperties"].is_object() => {
                let values = nested(&schema["additionalProperties"])?;
                let most = limit("maxProperties").unwrap_or(room / (values.min_json_bytes + 6));
                (Form::Map(values), most, 2)
            }
            (Some("object"), _) => return Some(Self::object(schema, resource)),
            _ => return None,
        };
        Some(Arc::new(Self { form, max_size, min_json_bytes }))
    }

    fn object(schema: &Json, resource: bool) -> Arc<Self> {
        let text = json!({"type": "string"});
        let metadata = json!({"type": "object", "properties": {"name": text, "generateName": text}});
        let mut properties: BTreeMap<&str, &Json> =
            schema["properties"].fields().map(|(name, each)| (&**name, each)).collect();
        let declared = ["apiVersion", "kind", "metadata/properties/name", "metadata/properties/generateName"];
        if resource && !declared.iter().all(|field| schema.pointer(&format!("/properties/{field}")).is_some()) {
            properties.extend([("apiVersion", &text), ("kind", &text), ("metadata", &metadata)]);
        }
        let required: std::collections::BTreeSet<&str> = texts(&schema["required"]).collect();
        let (mut fields, mut min_json_bytes) = (BTreeMap::new(), 2);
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
        Arc::new(Self { form: Form::Object(fields), max_size: 0, min_json_bytes })
    }

    /// How many such values one request can hold.
    pub fn max_per_request(&self) -> u64 {
        REQUEST_BYTES / (self.min_json_bytes + 1)
    }

    pub(crate) fn static_type(self: &Arc<Self>) -> Type {
        match &self.form {
            Form::Any => Type::Dyn,
            Form::Simple(name) => Type::Simple(name),
            Form::Date => Type::Simple("timestamp"),
            Form::List(items, _) => Type::generic("list", vec![items.static_type()]),
            Form::Map(values) => Type::generic("map", vec![Type::STRING, values.static_type()]),
            Form::Object(_) => Type::Object(self.clone()),
        }
    }

    pub(crate) fn field(&self, name: &str) -> Option<&(String, Arc<Shape>)> {
        match &self.form {
            Form::Object(fields) => fields.get(name),
            _ => None,
        }
    }

    /// The shape of a field, by its name in JSON.
    pub(crate) fn property(&self, name: &str) -> Option<&Shape> {
        self.field(&escaped(name)).map(|(_, shape)| &**shape)
    }

    pub(crate) fn element(&self) -> Option<&Arc<Shape>> {
        match &self.form {
            Form::List(element, _) | Form::Map(element) => Some(element),
            _ => None,
        }
    }
}

impl Order {
    fn of(schema: &Json) -> Self {
        match schema["x-kubernetes-list-type"].as_str() {
            Some("set") => Self::Value,
            // Kubernetes looks the escaped names up in the JSON, so a key such as `namespace` tells no items apart.
            Some("map") => {
                Self::Keys(texts(&schema["x-kubernetes-list-map-keys"]).map(|key| escaped(key).into()).collect())
            }
            _ => Self::Position,
        }
    }
}

/// A field's name as an expression writes it.
pub(crate) fn escaped(name: &str) -> Cow<'_, str> {
    if RESERVED.contains(&name) {
        return format!("__{name}__").into();
    } else if !name.contains(['_', '.', '-', '/']) {
        return name.into();
    }
    let escaped = name.replace("__", "__underscores__").replace('.', "__dot__").replace('-', "__dash__");
    escaped.replace('/', "__slash__").into()
}

fn texts(list: &Json) -> impl Iterator<Item = &str> {
    list.items().iter().filter_map(Json::as_str)
}
