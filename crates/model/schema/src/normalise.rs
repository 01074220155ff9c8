//! Brings an object of a built-in type to the one form in which it is stored and served.

use base64::Engine;
use base64::engine::{GeneralPurpose, general_purpose};
use coracle_api::{DateTime, Quantity};
use coracle_json::{Map, Value, precedes};

use crate::{Field, Path, Scalar, Schema, Struct};

/// Like Kubernetes, this ignores the unused bits of the last character.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, general_purpose::PAD.with_decode_allow_trailing_bits(true));

/// A value that its field cannot hold.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", if path.is_empty() { "the object" } else { path })]
pub struct TypeError {
    pub path: String,
    pub problem: String,
}

/// Checks types, drops nulls and empty values, writes the zeros that are always shown, and makes quantities and
/// times canonical. Removes unknown fields and returns their paths.
pub fn normalise(schema: &Schema, value: &mut Value) -> Result<Vec<String>, TypeError> {
    Pass::run(Trust::Nothing, schema, value)
}

/// The same, passing over the parts that are as they were stored under this schema.
pub fn normalise_changes(schema: &Schema, value: &mut Value) -> Result<Vec<String>, TypeError> {
    Pass::run(Trust::Stored, schema, value)
}

/// The same for a normal object that the server has edited, whose scalars need no second look.
pub fn renormalise(schema: &Schema, value: &mut Value) {
    let _ = Pass::run(Trust::StoredAndScalars, schema, value);
    debug_assert!(is_normal(schema, value), "{value}");
}

/// Whether all that has changed since it was stored is normal. Later writes count on that.
pub fn is_normal(schema: &Schema, value: &Value) -> bool {
    let mut checked = value.clone();
    normalise_changes(schema, &mut checked) == Ok(Vec::new()) && checked == *value
}

#[derive(Clone, Copy, PartialEq)]
enum Trust {
    Nothing,
    Stored,
    StoredAndScalars,
}

struct Pass {
    trust: Trust,
    unknown: Vec<String>,
}

impl Pass {
    fn run(trust: Trust, schema: &Schema, value: &mut Value) -> Result<Vec<String>, TypeError> {
        let mut pass = Self { trust, unknown: Vec::new() };
        pass.visit(schema, value, &Path::Root).map(|()| pass.unknown)
    }

    fn visit(&mut self, schema: &Schema, value: &mut Value, path: &Path) -> Result<(), TypeError> {
        if value.is_null() {
            *value = zero(schema);
        }
        let fault = |problem| TypeError { path: path.to_string(), problem };
        match (schema, value) {
            (Schema::Any(_), _) | (_, Value::Null) => Ok(()),
            (Schema::Scalar(_), _) if self.trust == Trust::StoredAndScalars => Ok(()),
            (_, value) if self.trust != Trust::Nothing && value.is_as_stored() => Ok(()),
            (Schema::Scalar(scalar), value) => canonicalise(*scalar, value).map_err(fault),
            (Schema::List(list), Value::Array(items)) => items
                .iter_mut()
                .enumerate()
                .try_for_each(|(index, item)| self.visit(&list.items, item, &Path::Index(path, index))),
            (Schema::Map(map), Value::Object(entries)) => {
                // Protobuf, in which Kubernetes stores a Secret, has no null for a key's bytes.
                if matches!(*map.values, Schema::Scalar(Scalar::Bytes)) {
                    entries.values_mut().filter(|bytes| bytes.is_null()).for_each(|bytes| *bytes = "".into());
                }
                entries.iter_mut().try_for_each(|(key, entry)| self.visit(&map.values, entry, &Path::Key(path, key)))
            }
            (Schema::Struct(structure), Value::Object(entries)) => self.visit_struct(structure, entries, path),
            (Schema::List(_), other) => Err(fault(mismatch("a list", other))),
            (Schema::Map(_) | Schema::Struct(_), other) => Err(fault(mismatch("an object", other))),
        }
    }

    fn visit_struct(&mut self, structure: &Struct, entries: &mut Map, path: &Path) -> Result<(), TypeError> {
        // The fields and the entries are in the same order, so one walk pairs them.
        let (mut fields, mut lacking, mut outcome) = (structure.fields.iter().peekable(), Vec::new(), Ok(()));
        entries.retain(|name, value| {
            while let Some(absent) = fields.next_if(|field| precedes(&field.name, name)) {
                if is_always_written(absent) {
                    lacking.push(absent);
                }
            }
            let Some(field) = fields.next_if(|field| name.as_str() == &*field.name) else {
                self.unknown.extend((!structure.open).then(|| Path::Field(path, name).to_string()));
                return structure.open;
            };
            if outcome.is_ok() {
                outcome = self.visit_field(field, value, path);
            }
            !is_empty(field, value) || is_always_written(field)
        });
        outcome?;
        let mut lacking = lacking.into_iter().chain(fields.filter(|field| is_always_written(field)));
        lacking.try_for_each(|field| self.visit_field(field, entries.slot(&*field.name), path))
    }

    fn visit_field(&mut self, field: &Field, value: &mut Value, parent: &Path) -> Result<(), TypeError> {
        if field.pointer && value.is_null() {
            return Ok(());
        }
        self.visit(&field.schema, value, &Path::Field(parent, &field.name))
    }
}

/// Go omits only what it calls empty, and a struct held by value never is.
fn is_always_written(field: &Field) -> bool {
    let is_struct = || match *field.schema {
        Schema::Struct(_) | Schema::Any(_) => true,
        Schema::Scalar(scalar) => {
            matches!(scalar, Scalar::Time | Scalar::MicroTime | Scalar::Quantity | Scalar::IntOrString)
        }
        Schema::List(_) | Schema::Map(_) => false,
    };
    !field.omit_empty || (!field.pointer && !field.omit_zero && is_struct())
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
