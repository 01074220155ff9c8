//! Encodes responses in Kubernetes' protobuf encoding.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use coracle_api::Time;
use coracle_json::Value;
use prost::encoding::{WireType, double, encode_key, encode_varint, int64};

use super::{JSON_SCHEMA, MAGIC};
use crate::{Scalar, Schema, Struct, builtin};

/// The `verbs` of this type are the only list that is wrapped in a message without being a map's value.
const API_RESOURCE: &str = "apimachinery.pkg.apis.meta.v1.APIResource";

/// Encodes a normalised object of a built-in kind in the `k8s\0` envelope. Returns `None` for any other kind.
pub fn encode(object: &Value) -> Option<Vec<u8>> {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let kind = object["kind"].as_str()?;
    let schema = builtin::type_of(object)?;
    let mut out = MAGIC.to_vec();
    write_message(1, &mut out, |type_meta| {
        write_bytes(1, api_version.as_bytes(), type_meta);
        write_bytes(2, kind.as_bytes(), type_meta);
    });
    write_field(2, schema, object, &mut out);
    Some(out)
}

/// Appends a WatchEvent around an object that [`encode`] produced. The event itself has no envelope.
pub fn encode_event(event_type: &str, object: &[u8], out: &mut Vec<u8>) {
    write_bytes(1, event_type.as_bytes(), out);
    write_message(2, out, |raw| write_bytes(1, object, raw));
}

fn write_fields(structure: &Struct, object: &Value, out: &mut Vec<u8>) {
    for (name, value) in object.fields().filter(|(_, value)| !value.is_null()) {
        let Some((number, schema)) = structure.field(name).and_then(|each| Some((each.protobuf?, &*each.schema)))
        else {
            continue;
        };
        if structure.name == Some(API_RESOURCE) && name == "verbs" {
            write_wrapped_list(number, schema, value, out);
        } else {
            write_field(number, schema, value, out);
        }
    }
    for (number, inlined) in structure.inlined {
        write_field(*number, inlined, object, out);
    }
}

fn write_field(number: u32, schema: &Schema, value: &Value, out: &mut Vec<u8>) {
    match schema {
        Schema::Scalar(kind) => write_scalar(number, *kind, value, out),
        Schema::Any(name) => write_message(number, out, |inner| write_any(name.unwrap_or_default(), value, inner)),
        Schema::Struct(structure) => write_message(number, out, |inner| write_fields(structure, value, inner)),
        Schema::List(list) => value.items().iter().for_each(|item| write_field(number, &list.items, item, out)),
        Schema::Map(map) => {
            for (key, entry_value) in value.fields() {
                write_message(number, out, |entry| {
                    write_bytes(1, key.as_bytes(), entry);
                    match &*map.values {
                        list @ Schema::List(_) => write_wrapped_list(2, list, entry_value, entry),
                        other => write_field(2, other, entry_value, entry),
                    }
                });
            }
        }
    }
}

fn write_wrapped_list(number: u32, list: &Schema, items: &Value, out: &mut Vec<u8>) {
    write_message(number, out, |inner| write_field(1, list, items, inner));
}

fn write_scalar(number: u32, kind: Scalar, value: &Value, out: &mut Vec<u8>) {
    let text = value.as_str().unwrap_or_default();
    match kind {
        Scalar::Bool => int64::encode(number, &i64::from(*value == true), out),
        Scalar::Int32 | Scalar::Int64 => int64::encode(number, &value.as_i64().unwrap_or_default(), out),
        Scalar::Double => double::encode(number, &value.as_f64().unwrap_or_default(), out),
        Scalar::String => write_bytes(number, text.as_bytes(), out),
        Scalar::Bytes => write_bytes(number, &STANDARD.decode(text).unwrap_or_default(), out),
        Scalar::Time | Scalar::MicroTime => write_message(number, out, |inner| {
            if let Ok(time) = text.parse::<Time>() {
                int64::encode(1, &time.whole_seconds().unix_seconds(), inner);
                int64::encode(2, &time.since(time.whole_seconds()).subsec_nanos().into(), inner);
            }
        }),
        Scalar::Quantity => write_message(number, out, |inner| write_bytes(1, text.as_bytes(), inner)),
        Scalar::IntOrString => write_message(number, out, |inner| {
            int64::encode(1, &value.is_string().into(), inner);
            write_scalar(2, Scalar::Int32, value, inner);
            write_bytes(3, text.as_bytes(), inner);
        }),
    }
}

/// Encodes a type that is free-form in JSON: a union in `JSONSchemaProps`, or a wrapper of raw JSON.
fn write_any(name: &str, value: &Value, out: &mut Vec<u8>) {
    let Some((union, json_schema)) = name.strip_prefix(JSON_SCHEMA).zip(builtin::find(JSON_SCHEMA)) else {
        if !value.is_null() {
            write_bytes(1, value.to_string().as_bytes(), out);
        }
        return;
    };
    match (union, value) {
        ("OrBool", Value::Object(_)) => {
            int64::encode(1, &1, out);
            write_field(2, json_schema, value, out);
        }
        ("OrBool", _) => write_scalar(1, Scalar::Bool, value, out),
        (_, Value::Object(_)) => write_field(1, json_schema, value, out),
        ("OrArray", _) => value.items().iter().for_each(|item| write_field(2, json_schema, item, out)),
        _ => value.items().iter().for_each(|item| write_scalar(2, Scalar::String, item, out)),
    }
}

fn write_bytes(number: u32, content: &[u8], out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(content.len() as u64, out);
    out.extend_from_slice(content);
}

fn write_message(number: u32, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let mut inner = Vec::new();
    fill(&mut inner);
    write_bytes(number, &inner, out);
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;
    use crate::protobuf::decode;

    /// Builds a value in which every field that protobuf carries is set, down to `depth` levels.
    fn filled(schema: &Schema, depth: usize) -> Value {
        match schema {
            Schema::Scalar(Scalar::Bool) => false.into(),
            Schema::Scalar(Scalar::Int32 | Scalar::Int64) => (-7).into(),
            Schema::Scalar(Scalar::Double) => 0.5.into(),
            Schema::Scalar(Scalar::String | Scalar::Quantity) => "1Gi".into(),
            Schema::Scalar(Scalar::Bytes) => "/wA=".into(),
            Schema::Scalar(Scalar::Time) => "1969-12-31T23:59:58Z".into(),
            Schema::Scalar(Scalar::MicroTime) => "2026-01-01T00:00:00.000005Z".into(),
            Schema::Scalar(Scalar::IntOrString) => {
                if depth.is_multiple_of(2) {
                    json!(0)
                } else {
                    json!("a")
                }
            }
            Schema::Any(_) => json!({"type": "string"}),
            Schema::List(list) => json!([filled(&list.items, depth)]),
            Schema::Map(map) => json!({"k": filled(&map.values, depth)}),
            Schema::Struct(structure) => {
                let depth = if structure.name == Some(JSON_SCHEMA) { depth.min(2) } else { depth };
                let own = structure.fields.iter().filter(|field| field.protobuf.is_some() && depth > 0);
                let mut object: Value = own.map(|field| (&*field.name, filled(&field.schema, depth - 1))).collect();
                for (_, inlined) in structure.inlined {
                    filled(inlined, depth).fields().for_each(|(name, value)| object[name.as_str()] = value.clone());
                }
                object
            }
        }
    }

    #[test]
    fn every_field_of_every_kind_is_read_back_as_it_was() {
        let mut count = 0;
        for (name, schema) in builtin::all().filter(|(_, schema)| schema.field("metadata").is_some()) {
            let [kind, version, package, ..] = name.rsplit('.').collect::<Vec<_>>()[..] else { panic!("{name}") };
            let mut object = filled(schema, 20);
            object["apiVersion"] = format!("{package}.k8s.io/{version}").into();
            object["kind"] = kind.into();
            assert_eq!(decode(schema, &encode(&object).unwrap()).unwrap(), object, "{name}");
            count += 1;
        }
        assert!(count > 100);
    }

    #[test]
    fn a_custom_kind_has_no_encoding() {
        assert_eq!(encode(&json!({"apiVersion": "example.com/v1", "kind": "Status"})), None);
    }
}
