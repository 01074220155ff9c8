//! Normalises objects of built-in types. The normal form is the JSON that Kubernetes would write after decoding the
//! object into its Go struct. Objects are stored and served in that form.

use base64::Engine;
use base64::engine::{GeneralPurpose, general_purpose};
use coracle_api::{DateTime, Quantity};
use coracle_json::{Map, Value};

use crate::{Field, Path, Scalar, Schema, Struct};

/// Like Kubernetes, this decoder ignores the unused bits of the last character.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, general_purpose::PAD.with_decode_allow_trailing_bits(true));

/// The error for a value that has the wrong type for its field.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", if path.is_empty() { "the object" } else { path })]
pub struct TypeError {
    pub path: String,
    pub problem: String,
}

/// Brings `value` into normal form. It checks types, drops nulls and empty values, adds the zero values that Go always
/// writes, and canonicalises quantities and times. It removes unknown fields and returns their paths.
pub fn normalise(schema: &Schema, value: &mut Value) -> Result<Vec<String>, TypeError> {
    Normaliser::run(Skip::Nothing, schema, value)
}

/// Like [`normalise`], but skips the parts that are unchanged since they were stored, which are already normal.
pub fn normalise_changes(schema: &Schema, value: &mut Value) -> Result<Vec<String>, TypeError> {
    Normaliser::run(Skip::Stored, schema, value)
}

/// Restores the normal form after the server has edited a normal object. Scalars are not checked again.
pub fn renormalise(schema: &Schema, value: &mut Value) {
    let _ = Normaliser::run(Skip::StoredAndScalars, schema, value);
    debug_assert!(is_normal(schema, value), "{value}");
}

/// Returns what Go writes for the zero value of a struct. It is null for any other type.
pub fn zero_value(schema: &Schema) -> &Value {
    let Schema::Struct(structure) = schema else { return &Value::Null };
    structure.index.zero_value.get_or_init(|| {
        let mut value = Value::Null;
        let _ = normalise(schema, &mut value);
        Box::new(value)
    })
}

/// Returns whether every part that has changed since it was stored is normal. Later writes skip stored parts, so
/// storing an object that is not normal would leave it that way.
pub fn is_normal(schema: &Schema, value: &Value) -> bool {
    let mut checked = value.clone();
    normalise_changes(schema, &mut checked) == Ok(Vec::new()) && checked == *value
}

/// Which parts of a value are assumed to be normal already, and are skipped.
#[derive(Clone, Copy, PartialEq)]
enum Skip {
    Nothing,
    Stored,
    StoredAndScalars,
}

struct Normaliser {
    skip: Skip,
    unknown: Vec<String>,
}

impl Normaliser {
    fn run(skip: Skip, schema: &Schema, value: &mut Value) -> Result<Vec<String>, TypeError> {
        let mut normaliser = Self { skip, unknown: Vec::new() };
        normaliser.visit(schema, value, &Path::Root).map(|()| normaliser.unknown)
    }

    fn visit(&mut self, schema: &Schema, value: &mut Value, path: &Path) -> Result<(), TypeError> {
        if value.is_null() {
            *value = zero(schema);
        }
        let type_error = |problem| TypeError { path: path.to_string(), problem };
        match (schema, value) {
            (Schema::Any(_), _) | (_, Value::Null) => Ok(()),
            (Schema::Scalar(_), _) if self.skip == Skip::StoredAndScalars => Ok(()),
            (_, value) if self.skip != Skip::Nothing && value.is_as_stored() => Ok(()),
            (Schema::Scalar(scalar), value) => canonicalise(*scalar, value).map_err(type_error),
            (Schema::List(list), Value::Array(items)) => items
                .iter_mut()
                .enumerate()
                .try_for_each(|(index, item)| self.visit(&list.items, item, &Path::Index(path, index))),
            (Schema::Map(map), Value::Object(entries)) => {
                // Kubernetes stores a Secret as protobuf, which has no null, so a null entry reads back as empty bytes.
                if matches!(*map.values, Schema::Scalar(Scalar::Bytes)) {
                    entries.values_mut().filter(|bytes| bytes.is_null()).for_each(|bytes| *bytes = "".into());
                }
                entries.iter_mut().try_for_each(|(key, entry)| self.visit(&map.values, entry, &Path::Key(path, key)))
            }
            (Schema::Struct(structure), Value::Object(entries)) => self.visit_struct(structure, entries, path),
            (Schema::List(_), other) => Err(type_error(mismatch("a list", other))),
            (Schema::Map(_) | Schema::Struct(_), other) => Err(type_error(mismatch("an object", other))),
        }
    }

    fn visit_struct(&mut self, structure: &Struct, entries: &mut Map, path: &Path) -> Result<(), TypeError> {
        let mut outcome = Ok(());
        entries.retain(|name, value| {
            let Some(field) = structure.field(name) else {
                self.unknown.extend((!structure.open).then(|| Path::Field(path, name).to_string()));
                return structure.open;
            };
            if outcome.is_ok() {
                outcome = self.visit_field(field, value, path);
            }
            !is_empty(field, value) || field.is_always_written()
        });
        outcome?;
        for field in structure.always_written() {
            if !entries.contains_key(&field.name) {
                self.visit_field(field, entries.slot(&*field.name), path)?;
            }
        }
        Ok(())
    }

    fn visit_field(&mut self, field: &Field, value: &mut Value, parent: &Path) -> Result<(), TypeError> {
        if field.pointer && value.is_null() {
            return Ok(());
        }
        self.visit(&field.schema, value, &Path::Field(parent, &field.name))
    }
}

fn is_empty(field: &Field, value: &Value) -> bool {
    match value {
        Value::Null => true,
        _ if field.pointer => false,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
    }
}

fn zero(schema: &Schema) -> Value {
    match schema {
        Schema::Scalar(Scalar::Bool) => false.into(),
        Schema::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::Double | Scalar::IntOrString) => 0.into(),
        Schema::Scalar(Scalar::String) => "".into(),
        Schema::Scalar(Scalar::Quantity) => "0".into(),
        Schema::Struct(_) => Map::new().into(),
        _ => Value::Null,
    }
}

fn canonicalise(scalar: Scalar, value: &mut Value) -> Result<(), String> {
    let canonical: Value = match (scalar, &*value) {
        (Scalar::Bool, Value::Bool(_)) | (Scalar::String | Scalar::IntOrString, Value::String(_)) => return Ok(()),
        (Scalar::Int64, Value::Number(number)) if number.is_i64() => return Ok(()),
        (Scalar::Int32 | Scalar::IntOrString, Value::Number(number))
            if number.as_i64().is_some_and(|whole| i32::try_from(whole).is_ok()) =>
        {
            return Ok(());
        }
        (Scalar::Double, Value::Number(number)) => match number.as_f64() {
            Some(double) if double.fract() == 0.0 && double.abs() < 1e15 => (double as i64).into(),
            _ => return Ok(()),
        },
        (Scalar::Bytes, Value::String(text)) => {
            let bytes = BASE64.decode(text.replace(['\r', '\n'], ""));
            BASE64.encode(bytes.map_err(|error| format!("illegal base64 data: {error}"))?).into()
        }
        (Scalar::Time, Value::String(text)) => match DateTime::parse(text) {
            // The text is already in whole seconds and UTC.
            Some(time) if !time.is_zero() && text.get(19..) == Some("Z") => return Ok(()),
            Some(time) => time.to_time_field().into(),
            None => return Err(format!("{text:?} is not a time such as \"2026-01-02T03:04:05Z\"")),
        },
        (Scalar::MicroTime, Value::String(text)) => match DateTime::parse_micros(text) {
            Some(time) => time.to_micro_time_field().into(),
            None => return Err(format!("{text:?} is not a time such as \"2026-01-02T03:04:05.000000Z\"")),
        },
        (Scalar::Quantity, Value::String(text)) => quantity(text)?,
        (Scalar::Quantity, Value::Number(number)) => quantity(&number.to_string())?,
        _ => return Err(mismatch(description(scalar), value)),
    };
    *value = canonical;
    Ok(())
}

fn quantity(text: &str) -> Result<Value, String> {
    Quantity::stored_form(text).map(|stored| (*stored).into()).map_err(|error| error.to_string())
}

fn description(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::Bool => "true or false",
        Scalar::Int32 => "a 32-bit integer",
        Scalar::Int64 => "a 64-bit integer",
        Scalar::Double => "a number",
        Scalar::String => "a string",
        Scalar::Bytes => "a base64 string",
        Scalar::Time | Scalar::MicroTime => "a time",
        Scalar::Quantity => "a quantity",
        Scalar::IntOrString => "a 32-bit integer or a string",
    }
}

fn mismatch(expected: &str, found: &Value) -> String {
    let found = match found {
        Value::String(_) => "a string".to_owned(),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        short => short.to_string(),
    };
    format!("expected {expected}, found {found}")
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;
    use crate::builtin;

    fn normalised(type_name: &str, mut value: Value) -> Result<(Value, Vec<String>), TypeError> {
        normalise(builtin::find(type_name).unwrap(), &mut value).map(|unknown| (value, unknown))
    }

    #[test]
    fn zeros_are_kept_only_where_absent_means_something_else() {
        let given = json!({"replicas": 0, "paused": false, "strategy": null, "revisionHistoryLimit": null});
        let (spec, _) = normalised("api.apps.v1.DeploymentSpec", given).unwrap();
        let template = json!({"metadata": {}, "spec": {"containers": null}});
        assert_eq!(spec, json!({"replicas": 0, "selector": null, "strategy": {}, "template": template}));
    }

    #[test]
    fn unknown_fields_are_removed_and_named() {
        let given = json!({"volumes": [{"name": "v", "emptyDir": {"sizeLimit": "1024Mi", "size": 1}}]});
        let (spec, unknown) = normalised("api.core.v1.PodSpec", given).unwrap();
        assert_eq!(spec["volumes"], json!([{"name": "v", "emptyDir": {"sizeLimit": "1Gi"}}]));
        assert_eq!(unknown, ["volumes[0].emptyDir.size"]);
    }

    #[test]
    fn only_what_has_changed_since_it_was_stored_is_looked_at_again() {
        let stored = r#"{"containers": [{"name": "a", "odd": 1}, {"name": "b", "odd": 1}]}"#;
        let mut spec = Value::from_stored(stored).unwrap();
        spec["containers"][1]["image"] = "web".into();
        let schema = builtin::find("api.core.v1.PodSpec").unwrap();
        assert_eq!(normalise_changes(schema, &mut spec).unwrap(), ["containers[1].odd"]);
        assert_eq!(normalise(schema, &mut spec).unwrap(), ["containers[0].odd"]);
    }

    #[test]
    fn a_value_of_the_wrong_type_is_named_by_its_path() {
        for (given, path) in [
            (json!({"priority": 1_i64 << 31}), "priority"),
            (json!({"overhead": {"cpu": "lots"}}), "overhead[cpu]"),
            (json!({"containers": [{"args": "x"}]}), "containers[0].args"),
        ] {
            assert_eq!(normalised("api.core.v1.PodSpec", given).unwrap_err().path, path);
        }
    }
}
