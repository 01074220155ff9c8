//! Builds the type definitions of an OpenAPI document from the schema model.

use coracle_api::Version;
use coracle_json::{Map, Value, json};
use coracle_kinds::Kind;
use coracle_schema::{Field, Identity, Scalar, Schema, Struct, builtin};

use crate::{Dialect, custom};

pub(crate) const GVK: &str = "x-kubernetes-group-version-kind";
pub(crate) const META: &str = "apimachinery.pkg.apis.meta.v1";

/// The `$ref` and the group, version and kind of a defined kind.
pub(crate) struct KindReference {
    pub(crate) reference: Value,
    pub(crate) gvk: Value,
}

pub(crate) struct KindTypes {
    pub(crate) object: KindReference,
    /// The `$ref` of the kind's list. A kind that can only be created has none.
    pub(crate) list: Option<Value>,
}

pub(crate) struct Definitions {
    pub(crate) dialect: Dialect,
    version: Version,
    /// The API version of the kind that is being defined, such as `v1beta1`.
    api_version: String,
    named: Map,
}

/// Returns the definitions of a finished v2 or v3 document.
pub(crate) fn all_mut(document: &mut Value) -> Option<&mut Map> {
    let pointer = if document.get("components").is_some() { &["components", "schemas"][..] } else { &["definitions"] };
    pointer.iter().try_fold(document, |value, key| value.get_mut(key))?.as_object_mut()
}

/// Returns whether the kind is a review or a Binding, which is answered and never stored.
fn is_create_only(kind: &Kind) -> bool {
    !kind.custom && (kind.name.ends_with("Review") || kind.name == "Binding")
}

impl Definitions {
    pub(crate) fn new(dialect: Dialect, version: Version) -> Self {
        Self { dialect, version, api_version: String::new(), named: Map::new() }
    }

    pub(crate) fn finish(self) -> Value {
        self.named.into()
    }

    pub(crate) fn kind(&mut self, kind: &Kind, custom_schema: &dyn Fn(&Kind) -> Option<Value>) -> KindTypes {
        let group = &*kind.resource.group;
        let version = &*kind.resource.version;
        self.api_version = version.to_owned();
        if is_create_only(kind) {
            return KindTypes { object: self.payload(group, &kind.name), list: None };
        }
        let (package, definition) = match &*kind.schema {
            Schema::Struct(structure @ Struct { name: Some(name), .. }) if !kind.custom => {
                let name = self.published_name(name);
                let package = name.rsplit_once('.').map_or(&*name, |(package, _)| package);
                (format!("io.k8s.{package}"), self.structure(structure))
            }
            _ => {
                let package: Vec<&str> = group.rsplit('.').chain([version]).collect();
                let metadata = self.dialect.property(self.schema(builtin::object_meta()));
                (package.join("."), custom::definition(custom_schema(kind), &metadata, self.dialect, self.version))
            }
        };
        let gvk = |name: &str| json!({"group": group, "version": version, "kind": name});
        let selectable_fields = definition.get(custom::SELECTABLE_FIELDS).cloned();
        let object = self.define_kind(format!("{package}.{}", kind.name), definition, gvk(&kind.name));
        let mut list = json!({"type": "object", "required": ["items"], "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": self.dialect.property(self.builtin(&format!("{META}.ListMeta"))),
            "items": {"type": "array", "items": object.reference},
        }});
        if let Some(fields) = selectable_fields {
            list[custom::SELECTABLE_FIELDS] = fields;
        }
        let list = self.define_kind(format!("{package}.{}", kind.list_name), list, gvk(&kind.list_name));
        KindTypes { object, list: Some(list.reference) }
    }

    /// Defines a built-in kind that is only the body of a request, such as Scale. Its package must be named after its
    /// group.
    pub(crate) fn payload(&mut self, group: &str, kind: &str) -> KindReference {
        let package = group.split('.').next().filter(|first| !first.is_empty()).unwrap_or("core");
        let name = format!("api.{package}.v1.{kind}");
        let definition = match builtin::find_in(self.version, &name) {
            Some(Schema::Struct(structure)) => self.structure(structure),
            _ => json!({"type": "object"}),
        };
        self.define_kind(format!("io.k8s.{name}"), definition, json!({"group": group, "version": "v1", "kind": kind}))
    }

    /// Defines a type of the field table and returns a reference to it. A type that is not in the table is a free-form
    /// object.
    pub(crate) fn builtin(&mut self, name: &str) -> Value {
        match builtin::find_in(self.version, name) {
            Some(schema) => self.schema(schema),
            None => self.define(name, |_| json!({"type": "object"})),
        }
    }

    /// Gives a beta kind's types their own names back, where they share the stable types' schemas.
    fn published_name(&self, name: &str) -> String {
        let beta = self.api_version.contains("beta").then(|| name.replace(".v1.", &format!(".{}.", self.api_version)));
        beta.filter(|beta| builtin::find_in(self.version, beta).is_some()).unwrap_or_else(|| name.to_owned())
    }

    fn define_kind(&mut self, name: String, mut definition: Value, gvk: Value) -> KindReference {
        definition[GVK] = json!([gvk]);
        let reference = self.dialect.reference(&name);
        self.named.insert(name, definition);
        KindReference { reference, gvk }
    }

    fn define(&mut self, name: &str, write: impl FnOnce(&mut Self) -> Value) -> Value {
        let name = format!("io.k8s.{name}");
        if !self.named.contains_key(&name) {
            // Reserve the name first, because a type may contain itself.
            self.named.insert(name.clone(), Value::Null);
            let definition = write(self);
            self.named.insert(name.clone(), definition);
        }
        self.dialect.reference(&name)
    }

    fn schema(&mut self, schema: &Schema) -> Value {
        match schema {
            Schema::Any(None) => json!({}),
            Schema::Any(Some(name)) if name.contains(".JSON") => self.define(name, |_| json!({})),
            Schema::Any(Some(name)) => self.builtin(name),
            Schema::Scalar(scalar) => self.scalar(*scalar),
            Schema::Map(map) => json!({"type": "object", "additionalProperties": self.schema(&map.values)}),
            Schema::List(list) => {
                let mut written = json!({"type": "array", "items": self.schema(&list.items)});
                written["x-kubernetes-list-type"] = match &list.identity {
                    Identity::Atomic => "atomic".into(),
                    Identity::Value => "set".into(),
                    Identity::Keys(keys) => {
                        written["x-kubernetes-list-map-keys"] = keys.iter().map(|key| &**key).collect();
                        "map".into()
                    }
                };
                written
            }
            Schema::Struct(structure) => match structure.name {
                Some(name) => self.define(&self.published_name(name), |this| this.structure(structure)),
                None => self.structure(structure),
            },
        }
    }

    fn scalar(&mut self, scalar: Scalar) -> Value {
        let formatted = |kind: &str, format: &str| json!({"type": kind, "format": format});
        let v3 = self.dialect == Dialect::V3;
        match scalar {
            Scalar::Bool => json!({"type": "boolean"}),
            Scalar::String => json!({"type": "string"}),
            Scalar::Int32 => formatted("integer", "int32"),
            Scalar::Int64 => formatted("integer", "int64"),
            Scalar::Double => formatted("number", "double"),
            Scalar::Bytes => formatted("string", "byte"),
            Scalar::Time => self.define(&format!("{META}.Time"), |_| formatted("string", "date-time")),
            Scalar::MicroTime => self.define(&format!("{META}.MicroTime"), |_| formatted("string", "date-time")),
            Scalar::Quantity => self.define("apimachinery.pkg.api.resource.Quantity", |_| match v3 {
                true => json!({"oneOf": [{"type": "string"}, {"type": "number"}]}),
                false => json!({"type": "string"}),
            }),
            Scalar::IntOrString => self.define("apimachinery.pkg.util.intstr.IntOrString", |_| match v3 {
                true => json!({"format": "int-or-string", "oneOf": [{"type": "integer"}, {"type": "string"}]}),
                false => formatted("string", "int-or-string"),
            }),
        }
    }

    fn structure(&mut self, structure: &Struct) -> Value {
        let mut written = json!({"type": "object"});
        for field in structure.fields.iter() {
            written["properties"][&*field.name] = self.field(field);
        }
        let required: Vec<&str> =
            structure.fields.iter().filter(|each| each.required).map(|each| &*each.name).collect();
        if !required.is_empty() {
            written["required"] = required.into();
        }
        if structure.atomic {
            written["x-kubernetes-map-type"] = "atomic".into();
        }
        written
    }

    fn field(&mut self, field: &Field) -> Value {
        let mut written = self.dialect.property(self.schema(&field.schema));
        if let Some(default) = field.default().filter(|_| self.dialect == Dialect::V3) {
            written["default"] = default;
        }
        let rules = field.patch;
        let strategies = [("merge", rules.merge), ("retainKeys", rules.retain_keys), ("replace", rules.replace)];
        let strategies: Vec<&str> = strategies.into_iter().filter_map(|(name, used)| used.then_some(name)).collect();
        if !strategies.is_empty() {
            written["x-kubernetes-patch-strategy"] = strategies.join(",").into();
        }
        if let Some(key) = rules.merge_key {
            written["x-kubernetes-patch-merge-key"] = key.into();
        }
        if field.atomic {
            written["x-kubernetes-map-type"] = "atomic".into();
        }
        written
    }
}
