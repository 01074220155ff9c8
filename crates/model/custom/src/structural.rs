//! The structural schema of a CRD version: its OpenAPI schema, parsed once into the form that pruning, defaulting and
//! validation use.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use coracle_cel::{Environment, Program, Shape, formats};
use coracle_json::{Map, Value};
use coracle_kinds::ValueExt;
use coracle_schema::Path;
use coracle_schema::text::whole_as_integer;

pub(crate) const EMBEDDED_RESOURCE: &str = "x-kubernetes-embedded-resource";
pub(crate) const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
pub(crate) const LIST_MAP_KEYS: &str = "x-kubernetes-list-map-keys";
pub(crate) const LIST_TYPE: &str = "x-kubernetes-list-type";
pub(crate) const MAP_TYPE: &str = "x-kubernetes-map-type";
pub(crate) const PRESERVE_UNKNOWN_FIELDS: &str = "x-kubernetes-preserve-unknown-fields";
pub(crate) const VALIDATIONS: &str = "x-kubernetes-validations";

/// The fields that every resource has, whatever its schema declares.
pub(crate) const RESOURCE_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// One node of a structural schema.
#[derive(Default)]
pub(crate) struct Structural {
    /// The OpenAPI type, which is empty if any type is allowed.
    pub r#type: String,
    pub int_or_string: bool,
    pub nullable: bool,
    pub default: Option<Value>,
    pub preserves_unknown: bool,
    /// Whether the value is a resource, either the top-level object or an embedded one.
    pub resource: bool,
    pub atomic: bool,

    pub properties: BTreeMap<String, Structural>,
    pub additional: Additional,
    pub items: Option<Box<Structural>>,
    pub list: ListType,

    pub required: Vec<String>,
    pub allowed: Vec<Value>,
    pub format: Option<Format>,
    /// The format, if it limits the range of the schema's numeric type.
    pub numeric_format: Option<&'static str>,
    pub pattern: Option<Pattern>,
    /// The numeric and size limits, such as `minimum` and `maxItems`, by keyword.
    pub bounds: Map,
    pub all_of: Vec<Structural>,
    pub any_of: Vec<Structural>,
    pub one_of: Vec<Structural>,
    pub not: Option<Box<Structural>>,

    pub rules: Vec<Rule>,
    /// Whether this node or a descendant has CEL rules. It is false for a value without a CEL type, because Kubernetes
    /// runs no rules inside one.
    pub has_rules_in_subtree: bool,
}

#[derive(Default)]
pub(crate) enum Additional {
    #[default]
    Unspecified,
    Allowed(bool),
    Values(Box<Structural>),
}

#[derive(Default)]
pub(crate) enum ListType {
    #[default]
    Atomic,
    Set,
    Map(Vec<String>),
}

/// The names along a field path, each with whether it is a map key.
type Steps = Vec<(String, bool)>;

pub(crate) struct Format {
    pub name: String,
    pub is_valid: fn(&str) -> bool,
    /// Whether Kubernetes 1.34 checks the format only in the schema's defaults, and not in objects.
    pub only_in_defaults: bool,
}

/// Returns `format` if it is one of those that the type `integer` or `number` has.
pub(crate) fn numeric_format(type_name: &str, format: &str) -> Option<&'static str> {
    let formats = [("integer", "int32"), ("integer", "int64"), ("number", "float"), ("number", "double")];
    formats.into_iter().find(|known| *known == (type_name, format)).map(|(_, format)| format)
}

pub(crate) struct Pattern {
    pub source: String,
    compiled: OnceLock<Option<Arc<coracle_cel::Pattern>>>,
}

pub(crate) struct Rule {
    /// The entry of `x-kubernetes-validations`.
    pub declared: Value,
    shape: Option<Arc<Shape>>,
    compiled: OnceLock<Compiled>,
}

pub(crate) struct Compiled {
    pub test: Result<Program, String>,
    pub message: Option<Result<Program, String>>,
}

const BOUNDS: [&str; 11] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];

impl Structural {
    pub(crate) fn root(schema: &Value) -> Self {
        // Only CRDs that predate structural schemas have no schema, and their objects are not pruned.
        Self { preserves_unknown: schema.is_null() || schema.flag(PRESERVE_UNKNOWN_FIELDS), ..Self::new(schema, true) }
    }

    fn nested(schema: &Value) -> Self {
        Self::new(schema, schema.flag(EMBEDDED_RESOURCE))
    }

    fn new(schema: &Value, resource: bool) -> Self {
        let mut node = Self { resource, ..Self::default() };
        for (keyword, value) in schema.map("") {
            let each = || value.list("").iter().map(Self::nested).collect();
            let texts = || value.texts("").map(str::to_owned);
            match keyword {
                "type" => node.r#type = value.text("").to_owned(),
                "nullable" => node.nullable = value.flag(""),
                "default" => drop_zero_fractions(node.default.insert(value.clone())),
                "properties" => {
                    node.properties = value.map("").map(|(name, each)| (name.to_owned(), Self::nested(each))).collect()
                }
                "additionalProperties" => {
                    node.additional = value
                        .as_bool()
                        .map_or_else(|| Additional::Values(Self::nested(value).into()), Additional::Allowed);
                }
                "items" => node.items = Some(Self::nested(value).into()),
                "required" => node.required = texts().collect(),
                "enum" => node.allowed = value.list("").to_vec(),
                "format" => {
                    let name = value.text("").to_owned();
                    node.numeric_format = numeric_format(schema.text("type"), &name);
                    let only_in_defaults = formats::check(&name).is_none();
                    node.format =
                        formats::check_for_defaults(&name).map(|is_valid| Format { name, is_valid, only_in_defaults });
                }
                "pattern" => {
                    node.pattern = Some(Pattern { source: value.text("").to_owned(), compiled: OnceLock::new() })
                }
                "allOf" => node.all_of = each(),
                "anyOf" => node.any_of = each(),
                "oneOf" => node.one_of = each(),
                "not" => node.not = Some(Self::nested(value).into()),
                INT_OR_STRING => node.int_or_string = value.flag(""),
                PRESERVE_UNKNOWN_FIELDS => node.preserves_unknown = value.flag(""),
                MAP_TYPE => node.atomic = value == "atomic",
                LIST_TYPE if value == "set" => node.list = ListType::Set,
                LIST_TYPE if value == "map" => {
                    node.list = ListType::Map(schema.texts(LIST_MAP_KEYS).map(str::to_owned).collect())
                }
                VALIDATIONS => {
                    let shape = Shape::of(schema, resource);
                    let rule = |declared: &Value| Rule {
                        declared: declared.clone(),
                        shape: shape.clone(),
                        compiled: OnceLock::new(),
                    };
                    node.rules = value.list("").iter().map(rule).collect();
                }
                bound if BOUNDS.contains(&bound) => node.bounds.insert(bound, value.clone()),
                _ => {}
            }
        }
        let children = node.properties.values().chain(node.items.as_deref()).chain(node.values());
        let has_rules_in_subtree = !node.rules.is_empty() || { children }.any(|child| child.has_rules_in_subtree);
        Self { has_rules_in_subtree: has_rules_in_subtree && node.has_type(), ..node }
    }

    fn has_type(&self) -> bool {
        self.int_or_string
            || (!self.r#type.is_empty() && self.items.as_deref().or(self.values()).is_none_or(Self::has_type))
    }

    /// Returns the schema of a map's values.
    pub(crate) fn values(&self) -> Option<&Structural> {
        if let Additional::Values(values) = &self.additional { Some(values) } else { None }
    }

    /// Returns the schema of a property, or of the values if this is a map.
    pub(crate) fn member(&self, name: &str) -> Option<&Structural> {
        self.properties.get(name).or(self.values())
    }

    /// Extends `path` by a member of this value, as a map key or as a field.
    pub(crate) fn child_path<'a>(&self, path: &'a Path<'a>, name: &'a str) -> Path<'a> {
        if self.values().is_some() { Path::Key(path, name) } else { Path::Field(path, name) }
    }

    /// Returns the key of an item in this list, or `None` if the list is atomic.
    pub(crate) fn identity(&self, item: &Value) -> Option<Value> {
        match &self.list {
            ListType::Atomic => None,
            ListType::Set => Some(item.clone()),
            ListType::Map(keys) => Some(keys.iter().filter_map(|key| Some((key, item.get(key)?.clone()))).collect()),
        }
    }

    /// Returns the old item that corresponds to each of `items`. Only the items of a map list can be correlated.
    pub(crate) fn correlate_items<'a>(&self, items: &[Value], old: Option<&'a Value>) -> Vec<Option<&'a Value>> {
        let Some(old) = old.and_then(Value::as_array).filter(|_| matches!(self.list, ListType::Map(_))) else {
            return vec![None; items.len()];
        };
        let key = |item| self.identity(item).unwrap_or_default().to_string();
        let old: HashMap<String, &Value> = old.iter().rev().map(|item| (key(item), item)).collect();
        items.iter().map(|item| old.get(&key(item)).copied()).collect()
    }

    /// Returns whether an update leaves a value unchanged, in which case ratcheting lets it stay invalid. The items of
    /// a map list may have been reordered. An object with a field that its schema does not declare always counts as
    /// changed. That includes the top-level object, because of its metadata.
    pub(crate) fn is_unchanged(&self, value: &Value, old: Option<&Value>) -> bool {
        match (value, old, self.items.as_deref()) {
            (Value::Object(fields), Some(Value::Object(before)), _) => {
                let is_kept =
                    |(name, value)| self.member(name).is_some_and(|node| node.is_unchanged(value, before.get(name)));
                fields.len() == before.len() && value.map("").all(is_kept)
            }
            (Value::Array(items), Some(Value::Array(before)), Some(each)) if matches!(self.list, ListType::Map(_)) => {
                let mut pairs = items.iter().zip(self.correlate_items(items, old));
                items.len() == before.len() && pairs.all(|(item, old)| each.is_unchanged(item, old))
            }
            _ => old == Some(value),
        }
    }

    /// Resolves a path such as `.spec.labels['a.b']`, and returns the schema there and the names along the path.
    pub(crate) fn resolve_path(&self, mut path: &str, brackets: bool) -> Result<(&Structural, Steps), &'static str> {
        let mut node = self;
        let mut steps = Vec::new();
        while !path.is_empty() {
            let (name, rest) = match (path.strip_prefix('.'), path.strip_prefix("['")) {
                (Some(rest), _) => rest.split_at(rest.find(['.', '[', ']']).unwrap_or(rest.len())),
                (_, Some(rest)) if brackets => rest.split_once("']").ok_or("a bracket is not closed")?,
                _ => return Err("expected a field after a dot"),
            };
            let name = name.replace("\\'", "'").replace("\\\\", "\\");
            let is_key = node.properties.is_empty();
            node = node.member(&name).filter(|_| !name.is_empty()).ok_or("does not refer to a valid field")?;
            steps.push((name, is_key));
            path = rest;
        }
        Ok((node, steps))
    }
}

/// Turns numbers such as `2.0` into integers. Kubernetes validates them as doubles, but stores them as `2`.
pub(crate) fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(fields) => fields.values_mut().for_each(drop_zero_fractions),
        Value::Number(number) if !number.is_i64() => *value = whole_as_integer(number.as_f64().unwrap_or_default()),
        _ => {}
    }
}

impl Pattern {
    pub(crate) fn is_match(&self, text: &str) -> bool {
        let compiled = self.compiled.get_or_init(|| coracle_cel::Pattern::new(&self.source).ok());
        compiled.as_ref().is_some_and(|compiled| compiled.is_match(text))
    }
}

impl Rule {
    pub(crate) fn shape(&self) -> Option<&Shape> {
        self.shape.as_deref()
    }

    pub(crate) fn has_optional_old_self(&self) -> bool {
        self.declared.flag("optionalOldSelf")
    }

    pub(crate) fn reads_old_self(&self) -> bool {
        self.compiled().test.as_ref().is_ok_and(|test| test.uses("oldSelf"))
    }

    pub(crate) fn compiled(&self) -> &Compiled {
        self.compiled.get_or_init(|| {
            let expression = Some(self.declared.text("messageExpression")).filter(|source| !source.is_empty());
            let message = expression.map(|source| self.compile(source, "string"));
            Compiled { test: self.compile(self.declared.text("rule"), "bool"), message }
        })
    }

    fn compile(&self, source: &str, result: &str) -> Result<Program, String> {
        let shape = self.shape.as_ref().ok_or("rules need a schema that gives a type")?;
        let declared = Environment::default().typed("self", shape);
        let declared = if self.has_optional_old_self() {
            declared.optional("oldSelf", shape)
        } else {
            declared.typed("oldSelf", shape)
        };
        let program = declared.compile(source).map_err(|error| format!("compilation failed: {error}"))?;
        match program.result_type() {
            found if found == result => Ok(program),
            found => Err(format!("cel expression must evaluate to a {result}, and this gives {found}")),
        }
    }
}
