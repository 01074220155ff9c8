//! Kubernetes' protobuf encoding. This file decodes request bodies, and `encode` writes responses.

mod encode;
mod wire;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use coracle_api::DateTime;
use coracle_json::{Map, Value};
use prost::encoding::WireType;

pub use self::encode::{encode, encode_event, encode_list};
use self::wire::Wire;
pub use crate::text::Error;
use crate::text::{self, MAX_DEPTH};
use crate::{Scalar, Schema, Struct, builtin};

const MAGIC: &[u8] = b"k8s\0";
const JSON_SCHEMA: &str = "apiextensions-apiserver.pkg.apis.apiextensions.v1.JSONSchemaProps";
const EMPTY: Wire = Wire::Bytes(&[]);
const ZERO: Wire = Wire::Varint(0);

/// Decodes a message in the `k8s\0` envelope to JSON. Go encodes zero values too, so the result must still be
/// normalised.
pub fn decode(schema: &Schema, body: &[u8]) -> Result<Value, Error> {
    let envelope =
        body.strip_prefix(MAGIC).ok_or_else(|| Error::new("the body lacks the protobuf prefix \"k8s\\0\""))?;
    let [type_meta, message] = Wire::Bytes(envelope).first_fields()?;
    let mut object = decode_value(schema, message.unwrap_or(EMPTY), MAX_DEPTH)?;
    let type_meta: [_; 2] = type_meta.unwrap_or(EMPTY).first_fields()?;
    for (name, given) in ["apiVersion", "kind"].into_iter().zip(type_meta) {
        if let (Some(entries), Some(given)) = (object.as_object_mut(), given) {
            entries.insert(name.to_owned(), given.text()?.into());
        }
    }
    Ok(object)
}

fn decode_value(schema: &Schema, wire: Wire, remaining_depth: usize) -> Result<Value, Error> {
    let mut slot = Value::Null;
    match schema {
        // Protobuf cannot have a repeated field as a map's value, so Kubernetes wraps such a list in a message.
        Schema::List(_) => {
            slot = Value::Array(Vec::new());
            wire.each_field(
                |number, item| if number == 1 { merge(schema, item, &mut slot, remaining_depth) } else { Ok(()) },
            )?;
        }
        _ => merge(schema, wire, &mut slot, remaining_depth)?,
    }
    Ok(slot)
}

/// Merges one occurrence of a field into `slot`, which holds its earlier occurrences. `remaining_depth` limits further
/// nesting.
fn merge(schema: &Schema, wire: Wire, slot: &mut Value, remaining_depth: usize) -> Result<(), Error> {
    let inner_depth = || remaining_depth.checked_sub(1).ok_or_else(Error::too_deep);
    *slot = match schema {
        Schema::Scalar(kind) => decode_scalar(*kind, wire)?,
        Schema::Any(name) => decode_any(name.unwrap_or_default(), wire, remaining_depth)?,
        Schema::List(list) => {
            let mut items = if let Value::Array(items) = slot.take() { items } else { Vec::new() };
            push_items(&list.items, wire, &mut items, inner_depth()?)?;
            items.into()
        }
        Schema::Map(map) => {
            let [key, entry_value] = wire.first_fields()?;
            let entry_value = decode_value(&map.values, entry_value.unwrap_or(EMPTY), inner_depth()?)?;
            let mut entries = take_entries(slot);
            entries.insert(key.unwrap_or(EMPTY).text()?, entry_value);
            entries.into()
        }
        Schema::Struct(structure) => {
            let mut entries = take_entries(slot);
            merge_fields(structure, wire, &mut entries, inner_depth()?)?;
            entries.into()
        }
    };
    Ok(())
}

fn take_entries(slot: &mut Value) -> Map {
    if let Value::Object(entries) = slot.take() { entries } else { Map::new() }
}

fn merge_fields(structure: &Struct, wire: Wire, entries: &mut Map, remaining_depth: usize) -> Result<(), Error> {
    wire.each_field(|number, wire| {
        if let Some(field) = structure.fields.iter().find(|field| field.protobuf == Some(number)) {
            return merge(&field.schema, wire, entries.slot(&*field.name), remaining_depth);
        }
        match structure.inlined.iter().find(|(each, _)| *each == number) {
            Some((_, Schema::Struct(inlined))) => merge_fields(inlined, wire, entries, remaining_depth),
            _ => Ok(()),
        }
    })
}

fn push_items(schema: &Schema, wire: Wire, items: &mut Vec<Value>, remaining_depth: usize) -> Result<(), Error> {
    match (schema, wire) {
        (Schema::Scalar(kind @ (Scalar::Bool | Scalar::Int32 | Scalar::Int64)), Wire::Bytes(mut packed)) => {
            while !packed.is_empty() {
                items.push(decode_scalar(*kind, wire::read(WireType::Varint, &mut packed)?)?);
            }
        }
        _ => items.push(decode_value(schema, wire, remaining_depth)?),
    }
    Ok(())
}

fn decode_scalar(kind: Scalar, wire: Wire) -> Result<Value, Error> {
    Ok(match kind {
        Scalar::Bool => (wire.integer()? != 0).into(),
        Scalar::Int32 => (wire.integer()? as i32).into(),
        Scalar::Int64 => wire.integer()?.into(),
        Scalar::Double => wire.double()?.into(),
        Scalar::String => wire.text()?.into(),
        Scalar::Bytes => STANDARD.encode(wire.bytes()?).into(),
        Scalar::Time => decode_time(wire)?.and_then(DateTime::to_time_field).into(),
        Scalar::MicroTime => decode_time(wire)?.and_then(DateTime::to_micro_time_field).into(),
        Scalar::Quantity => {
            let [text] = wire.first_fields()?;
            text.map(Wire::text).transpose()?.into()
        }
        Scalar::IntOrString => match wire.first_fields()? {
            [Some(Wire::Varint(1)), _, text] => decode_scalar(Scalar::String, text.unwrap_or(EMPTY))?,
            [_, number, _] => decode_scalar(Scalar::Int32, number.unwrap_or(ZERO))?,
        },
    })
}

fn decode_time(wire: Wire) -> Result<Option<DateTime>, Error> {
    let [seconds, nanoseconds] = wire.first_fields()?;
    if seconds.is_none() && nanoseconds.is_none() {
        return Ok(None);
    }
    let nanoseconds = u32::try_from(nanoseconds.unwrap_or(ZERO).integer()?).unwrap_or(0);
    Ok(Some(DateTime::from_unix(seconds.unwrap_or(ZERO).integer()?, nanoseconds)))
}

/// Decodes a type that is free-form in JSON: one of the three unions in `JSONSchemaProps`, or a wrapper of raw JSON.
fn decode_any(name: &str, wire: Wire, remaining_depth: usize) -> Result<Value, Error> {
    let [first, second] = wire.first_fields()?;
    let Some(union) = name.strip_prefix(JSON_SCHEMA) else {
        let raw = first.unwrap_or(EMPTY).bytes()?;
        let parsed = if raw.is_empty() { Value::Null } else { text::from_json(raw)?.value };
        return if text::depth(&parsed) > remaining_depth { Err(Error::too_deep()) } else { Ok(parsed) };
    };
    let json_schema = builtin::find(JSON_SCHEMA).ok_or_else(|| Error::new("JSON schemas are unknown"))?;
    match (union, first, second) {
        ("OrBool", allows, None) => decode_scalar(Scalar::Bool, allows.unwrap_or(ZERO)),
        ("OrBool", _, Some(one)) | (_, Some(one), None) => decode_value(json_schema, one, remaining_depth),
        (_, None, None) => Ok(Value::Null),
        _ => {
            let schema = if union == "OrArray" { json_schema } else { &Schema::Scalar(Scalar::String) };
            let mut items = Vec::new();
            let remaining_depth = remaining_depth.checked_sub(1).ok_or_else(Error::too_deep)?;
            wire.each_field(
                |number, item| if number == 2 { push_items(schema, item, &mut items, remaining_depth) } else { Ok(()) },
            )?;
            Ok(items.into())
        }
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;
    use prost::encoding::{bytes, int64};

    use super::*;

    fn nested(number: u32, parts: &[&[u8]]) -> Vec<u8> {
        let mut encoded = Vec::new();
        bytes::encode(number, &parts.concat(), &mut encoded);
        encoded
    }

    fn varint(number: u32, value: i64) -> Vec<u8> {
        let mut encoded = Vec::new();
        int64::encode(number, &value, &mut encoded);
        encoded
    }

    fn decoded(type_name: &str, fields: &[Vec<u8>]) -> Result<Value, Error> {
        decode(builtin::find(type_name).unwrap(), &[MAGIC, &nested(2, &[&fields.concat()])].concat())
    }

    #[test]
    fn the_envelope_names_the_kind() {
        let type_meta = nested(1, &[&nested(1, &[b"v1"]), &nested(2, &[b"Secret"])]);
        let data = nested(2, &[&nested(2, &[&nested(1, &[b"k"]), &nested(2, &[b"hi"])]), &varint(99, 1)]);
        let secret = decode(builtin::find("api.core.v1.Secret").unwrap(), &[MAGIC, &type_meta, &data].concat());
        assert_eq!(secret.unwrap(), json!({"apiVersion": "v1", "kind": "Secret", "data": {"k": "aGk="}}));
    }

    #[test]
    fn types_with_encodings_of_their_own_become_their_json() {
        let named_port = nested(1, &[&nested(3, &[&nested(1, &[&varint(1, 1), &nested(3, &[b"web"])])])]);
        let entry = |number, entry_value: &[u8]| {
            nested(number, &[&nested(1, &[b"k"]), &nested(2, &[&nested(1, &[entry_value])])])
        };
        for (type_name, fields, expected) in [
            (
                "api.core.v1.Probe",
                vec![named_port, varint(2, -1)],
                json!({"tcpSocket": {"port": "web"}, "initialDelaySeconds": -1}),
            ),
            ("api.core.v1.ResourceRequirements", vec![entry(1, b"1Gi")], json!({"limits": {"k": "1Gi"}})),
            ("api.authentication.v1.UserInfo", vec![entry(4, b"v")], json!({"extra": {"k": ["v"]}})),
            (
                "api.core.v1.PodSecurityContext",
                vec![varint(4, 1), nested(4, &[&[2, 3]])],
                json!({"supplementalGroups": [1, 2, 3]}),
            ),
            (
                "api.apps.v1.ControllerRevision",
                vec![nested(2, &[&nested(1, &[b"{\"a\":1}"])])],
                json!({"data": {"a": 1}}),
            ),
            (
                "api.coordination.v1.LeaseSpec",
                vec![nested(3, &[]), nested(4, &[&varint(1, 60), &varint(2, 5000)])],
                json!({"acquireTime": null, "renewTime": "1970-01-01T00:01:00.000005Z"}),
            ),
            (
                JSON_SCHEMA,
                vec![nested(24, &[&nested(1, &[&nested(5, &[b"string"])])]), nested(30, &[&varint(1, 1)])],
                json!({"items": {"type": "string"}, "additionalProperties": true}),
            ),
        ] {
            assert_eq!(decoded(type_name, &fields).unwrap(), expected);
        }
    }

    #[test]
    fn damaged_or_endless_messages_are_refused() {
        let endless = (0..200).fold(Vec::new(), |inner, _| nested(28, &[&inner]));
        assert_eq!(decoded(JSON_SCHEMA, &[endless]), Err(Error::too_deep()));
        assert!(decoded("api.core.v1.Pod", &[vec![0x0a, 0x7f]]).is_err());
        assert!(decoded("api.core.v1.Pod", &[varint(1, 1)]).is_err());
        assert!(decode(builtin::object_meta(), b"{}").is_err());
    }
}
