//! A protobuf encoder for any built-in type, written separately from the server's so that it can check the decoder.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::Time;
use coracle_json::Value;
use coracle_schema::{Scalar, Schema, Struct};
use prost::encoding::{bytes, double, int64};

/// Encodes an object in the `k8s\0` envelope. Returns `None` if it contains one of the unions in `JSONSchemaProps`.
pub fn encode(schema: &Schema, object: &Value) -> Option<Vec<u8>> {
    let mut type_meta = Vec::new();
    let mut out = b"k8s\0".to_vec();
    for (number, name) in [(1, "apiVersion"), (2, "kind")] {
        scalar(number, Scalar::String, &object.get(name).cloned().unwrap_or("".into()), &mut type_meta)?;
    }
    bytes::encode(1, &type_meta, &mut out);
    field(2, schema, object, &mut out)?;
    Some(out)
}

fn message(number: u32, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Option<()> {
    let mut inner = Vec::new();
    fill(&mut inner)?;
    bytes::encode(number, &inner, out);
    Some(())
}

fn field(number: u32, schema: &Schema, value: &Value, out: &mut Vec<u8>) -> Option<()> {
    match schema {
        Schema::Any(Some(name)) if name.contains("JSONSchemaProps") => None,
        Schema::Any(_) => message(number, out, |out| scalar(1, Scalar::String, &value.to_string().into(), out)),
        Schema::Scalar(kind) => scalar(number, *kind, value, out),
        Schema::List(list) => value.as_array()?.iter().try_for_each(|item| field(number, &list.items, item, out)),
        Schema::Map(map) => value.as_object()?.iter().try_for_each(|(key, entry_value)| {
            message(number, out, |out| {
                bytes::encode(1, &key.as_bytes().to_vec(), out);
                match *map.values {
                    Schema::List(_) => message(2, out, |out| field(1, &map.values, entry_value, out)),
                    _ => field(2, &map.values, entry_value, out),
                }
            })
        }),
        Schema::Struct(structure) => message(number, out, |out| fields(structure, value, out)),
    }
}

fn fields(structure: &Struct, object: &Value, out: &mut Vec<u8>) -> Option<()> {
    for each in structure.fields.iter() {
        if let Some((number, value)) = each.protobuf.zip(object.get(&each.name).filter(|value| !value.is_null())) {
            field(number, &each.schema, value, out)?;
        }
    }
    structure.inlined.iter().try_for_each(|(number, inlined)| field(*number, inlined, object, out))
}

fn scalar(number: u32, kind: Scalar, value: &Value, out: &mut Vec<u8>) -> Option<()> {
    match kind {
        Scalar::Bool => int64::encode(number, &value.as_bool()?.into(), out),
        Scalar::Int32 | Scalar::Int64 => int64::encode(number, &value.as_i64()?, out),
        Scalar::Double => double::encode(number, &value.as_f64()?, out),
        Scalar::String => bytes::encode(number, &value.as_str()?.as_bytes().to_vec(), out),
        Scalar::Bytes => bytes::encode(number, &BASE64_STANDARD.decode(value.as_str()?).ok()?, out),
        Scalar::Quantity => message(number, out, |out| scalar(1, Scalar::String, value, out))?,
        Scalar::IntOrString => message(number, out, |out| {
            int64::encode(1, &value.is_string().into(), out);
            if value.is_string() { scalar(3, Scalar::String, value, out) } else { scalar(2, Scalar::Int32, value, out) }
        })?,
        Scalar::Time | Scalar::MicroTime => message(number, out, |out| {
            let time = value.as_str()?.parse::<Time>().ok().filter(|time| *time >= Time::default())?;
            let since = time.since(Time::default());
            int64::encode(1, &since.as_secs().try_into().ok()?, out);
            int64::encode(2, &since.subsec_nanos().into(), out);
            Some(())
        })?,
    }
    Some(())
}
