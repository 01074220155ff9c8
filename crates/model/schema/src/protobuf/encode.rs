//! Converts JSON to Kubernetes' protobuf encoding. Each value is written as it is parsed, so no tree is built.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use coracle_api::DateTime;
use coracle_json::Text;
use prost::encoding::{WireType, double, encode_key, encode_varint, int64};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Error, JSON_SCHEMA, MAGIC};
use crate::{Scalar, Schema, Struct, builtin};

/// The `verbs` of this type are the only list that is wrapped in a message without being a map's value.
const API_RESOURCE: &str = "apimachinery.pkg.apis.meta.v1.APIResource";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TypeMeta {
    #[serde(default)]
    api_version: Text,
    kind: Text,
}

/// Encodes the JSON of a normalised object of a built-in kind in the `k8s\0` envelope. Fails for any other kind.
pub fn encode(object: &[u8]) -> Result<Vec<u8>, Error> {
    encode_list(object, &mut std::iter::empty())
}

/// Like [`encode`], for a list whose items are given apart from its other fields. The list's JSON is then never held
/// as a whole, and each item may nest as deeply as an object on its own.
pub fn encode_list(list: &[u8], items: &mut dyn Iterator<Item = Vec<u8>>) -> Result<Vec<u8>, Error> {
    let list = str::from_utf8(list).map_err(Error::new)?;
    let TypeMeta { api_version, kind } = serde_json::from_str(list).map_err(Error::new)?;
    let no_encoding = || Error::new(format_args!("{api_version} {kind} has no protobuf encoding"));
    let Some(Schema::Struct(structure)) = builtin::find_kind(&api_version, &kind) else { return Err(no_encoding()) };
    let mut out = Vec::with_capacity(list.len());
    out.extend_from_slice(MAGIC);
    write_message(1, &mut out, |out| {
        write_bytes(1, api_version.as_bytes(), out);
        write_bytes(2, kind.as_bytes(), out);
    });
    write_message(2, &mut out, |out| {
        serde_json::Deserializer::from_str(list)
            .deserialize_map(StructWriter { structure, out })
            .map_err(Error::new)?;
        for item in items {
            let (number, schema) = own_field(structure, "items").ok_or_else(no_encoding)?;
            let Schema::List(list) = schema else { return Err(no_encoding()) };
            let item = str::from_utf8(&item).map_err(Error::new)?;
            write_json(number, &list.items, item, out).map_err(Error::new)?;
        }
        Ok(())
    })?;
    Ok(out)
}

/// Appends a WatchEvent around an object that [`encode`] produced. The event itself has no envelope.
pub fn encode_event(event_type: &str, object: &[u8], out: &mut Vec<u8>) {
    write_bytes(1, event_type.as_bytes(), out);
    write_message(2, out, |out| write_bytes(1, object, out));
}

/// Returns the number and the type of a field, unless it belongs to an inlined type or has no protobuf form.
fn own_field<'a>(structure: &'a Struct, name: &str) -> Option<(u32, &'a Schema)> {
    structure.field(name).and_then(|field| Some((field.protobuf?, &*field.schema)))
}

fn write_json(number: u32, schema: &Schema, json: &str, out: &mut Vec<u8>) -> serde_json::Result<()> {
    FieldWriter { number, schema, out }.deserialize(&mut serde_json::Deserializer::from_str(json))
}

/// Writes the entries of a JSON object as the fields of a message.
struct StructWriter<'a> {
    structure: &'a Struct,
    out: &'a mut Vec<u8>,
}

impl<'de> Visitor<'de> for StructWriter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<(), A::Error> {
        while let Some(name) = source.next_key::<Text>()? {
            write_struct_field(self.structure, &name, &mut source, self.out)?;
        }
        Ok(())
    }
}

/// Writes the next value of `source` as the field `name`.
fn write_struct_field<'de, A: MapAccess<'de>>(
    structure: &Struct,
    name: &str,
    source: &mut A,
    out: &mut Vec<u8>,
) -> Result<(), A::Error> {
    match own_field(structure, name) {
        Some((number, schema)) if name == "verbs" && structure.name == Some(API_RESOURCE) => {
            write_wrapped_list(number, schema, source, out)
        }
        Some((number, schema)) => source.next_value_seed(FieldWriter { number, schema, out }),
        // JSON mixes an inlined type's fields with the others, so each gets a message of its own. Protobuf requires a
        // reader to merge those.
        None => match structure.inlined.iter().find(|(_, inlined)| inlined.field(name).is_some()) {
            Some((number, Schema::Struct(inlined))) => {
                write_message(*number, out, |out| write_struct_field(inlined, name, source, out))
            }
            _ => source.next_value::<IgnoredAny>().map(drop),
        },
    }
}

/// Writes the next value of `source` as a message whose only field is that list.
fn write_wrapped_list<'de, A: MapAccess<'de>>(
    number: u32,
    list: &Schema,
    source: &mut A,
    out: &mut Vec<u8>,
) -> Result<(), A::Error> {
    write_message(number, out, |out| source.next_value_seed(FieldWriter { number: 1, schema: list, out }))
}

/// Writes one JSON value as the field `number`. It writes nothing for null.
struct FieldWriter<'a> {
    number: u32,
    schema: &'a Schema,
    out: &'a mut Vec<u8>,
}

impl<'de> DeserializeSeed<'de> for FieldWriter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        let Schema::Any(name) = self.schema else { return source.deserialize_any(self) };
        let Some(json) = Option::<&RawValue>::deserialize(source)? else { return Ok(()) };
        write_message(self.number, self.out, |out| write_any(name.unwrap_or_default(), json.get(), out))
            .map_err(de::Error::custom)
    }
}

impl<'de> Visitor<'de> for FieldWriter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the type of protobuf field {}", self.number)
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<(), E> {
        match self.schema {
            Schema::Scalar(Scalar::Bool) => int64::encode(self.number, &flag.into(), self.out),
            _ => return Err(E::invalid_type(Unexpected::Bool(flag), &self)),
        }
        Ok(())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        match self.schema {
            Schema::Scalar(Scalar::Int32 | Scalar::Int64) => int64::encode(self.number, &value, self.out),
            Schema::Scalar(Scalar::IntOrString) => write_message(self.number, self.out, |out| {
                int64::encode(1, &0, out);
                int64::encode(2, &value, out);
            }),
            _ => return self.visit_f64(value as f64),
        }
        Ok(())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        match i64::try_from(value) {
            Ok(signed) => self.visit_i64(signed),
            Err(_) => self.visit_f64(value as f64),
        }
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        match self.schema {
            Schema::Scalar(Scalar::Double) => double::encode(self.number, &value, self.out),
            _ => return Err(E::invalid_type(Unexpected::Float(value), &self)),
        }
        Ok(())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        match self.schema {
            Schema::Scalar(Scalar::String) => write_bytes(self.number, text.as_bytes(), self.out),
            Schema::Scalar(Scalar::Bytes) => {
                write_message(self.number, self.out, |out| STANDARD.decode_vec(text, out)).map_err(E::custom)?
            }
            Schema::Scalar(Scalar::Time | Scalar::MicroTime) => {
                let time = DateTime::parse(text).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &"a time"))?;
                write_message(self.number, self.out, |out| {
                    int64::encode(1, &time.unix_seconds(), out);
                    int64::encode(2, &(time.unix_nanos().rem_euclid(1_000_000_000) as i64), out);
                });
            }
            Schema::Scalar(Scalar::Quantity) => {
                write_message(self.number, self.out, |out| write_bytes(1, text.as_bytes(), out))
            }
            Schema::Scalar(Scalar::IntOrString) => write_message(self.number, self.out, |out| {
                int64::encode(1, &1, out);
                write_bytes(3, text.as_bytes(), out);
            }),
            _ => return Err(E::invalid_type(Unexpected::Other("string"), &self)),
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<(), A::Error> {
        let Schema::List(list) = self.schema else { return Err(de::Error::invalid_type(Unexpected::Seq, &self)) };
        let Self { number, out, .. } = self;
        let mut start = out.len();
        while source.next_element_seed(FieldWriter { number, schema: &list.items, out })?.is_some() {
            // A null item, as an `enum` may have, must keep its place in the list.
            if out.len() == start {
                write_bytes(number, &[], out);
            }
            start = out.len();
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<(), A::Error> {
        match self.schema {
            Schema::Struct(structure) => {
                write_message(self.number, self.out, |out| StructWriter { structure, out }.visit_map(source))
            }
            Schema::Map(map) => {
                while let Some(key) = source.next_key::<Text>()? {
                    write_message(self.number, self.out, |out| {
                        write_bytes(1, key.as_bytes(), out);
                        match &*map.values {
                            list @ Schema::List(_) => write_wrapped_list(2, list, &mut source, out),
                            schema => source.next_value_seed(FieldWriter { number: 2, schema, out }),
                        }
                    })?;
                }
                Ok(())
            }
            _ => Err(de::Error::invalid_type(Unexpected::Map, &self)),
        }
    }
}

/// Writes the fields of a type that is free-form in JSON: a union in `JSONSchemaProps`, or a wrapper of raw JSON.
fn write_any(name: &str, json: &str, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let union = name.strip_prefix(JSON_SCHEMA).and_then(|union| Some((union, builtin::find(JSON_SCHEMA)?)));
    let Some((union, json_schema)) = union else {
        write_bytes(1, json.as_bytes(), out);
        return Ok(());
    };
    match (union, json.starts_with('{')) {
        ("OrBool", true) => {
            int64::encode(1, &1, out);
            write_json(2, json_schema, json, out)
        }
        ("OrBool", false) => write_json(1, &Schema::Scalar(Scalar::Bool), json, out),
        (_, true) => write_json(1, json_schema, json, out),
        (_, false) => {
            let schema = if union == "OrArray" { json_schema } else { &Schema::Scalar(Scalar::String) };
            let items: Vec<&RawValue> = serde_json::from_str(json)?;
            items.iter().try_for_each(|item| write_json(2, schema, item.get(), out))
        }
    }
}

fn write_bytes(number: u32, content: &[u8], out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(content.len() as u64, out);
    out.extend_from_slice(content);
}

/// Writes a field whose content `fill` appends. The length is known only afterwards, and is then moved in front of it.
fn write_message<T>(number: u32, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    encode_key(number, WireType::LengthDelimited, out);
    let start = out.len();
    let outcome = fill(out);
    let end = out.len();
    encode_varint((end - start) as u64, out);
    let prefix_length = out.len() - end;
    out[start..].rotate_right(prefix_length);
    outcome
}

#[cfg(test)]
mod tests {
    use coracle_json::{Value, json};

    use super::*;
    use crate::protobuf::decode;
    use crate::text::{MAX_DEPTH, depth};

    fn encoded(object: &Value) -> Result<Vec<u8>, Error> {
        encode(object.to_string().as_bytes())
    }

    fn read_back(object: &Value) -> Value {
        decode(builtin::type_of(object).unwrap(), &encoded(object).unwrap()).unwrap()
    }

    fn definition(schema: &Value) -> Value {
        let spec = json!({"versions": [{"schema": {"openAPIV3Schema": schema}}]});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec})
    }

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
            assert_eq!(decode(schema, &encoded(&object).unwrap()).unwrap(), object, "{name}");
            count += 1;
        }
        assert!(count > 100);
    }

    #[test]
    fn unions_null_items_and_whole_doubles_are_read_back_as_they_were() {
        for schema in [
            json!({"enum": [null, "a", {"b": null}], "default": false, "required": ["", "a"]}),
            json!({"additionalProperties": false, "items": [{"type": "string"}, {}]}),
            json!({"dependencies": {"a": ["b"], "c": {"additionalProperties": {}}}}),
        ] {
            assert_eq!(read_back(&definition(&schema)), definition(&schema));
        }
        let whole = definition(&json!({"minimum": -2, "maximum": u64::MAX}));
        assert_eq!(read_back(&whole), definition(&json!({"minimum": -2.0, "maximum": u64::MAX as f64})));
    }

    #[test]
    fn the_first_and_last_times_are_read_back_as_they_were() {
        let spec = json!({"acquireTime": "0001-01-01T00:00:00.000001Z", "renewTime": "9999-12-31T23:59:59.999999Z"});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec});
        assert_eq!(read_back(&lease), lease);
    }

    #[test]
    fn a_message_of_any_length_is_read_back_as_it_was() {
        for length in (110..135).chain(16_365..16_390) {
            let data = json!({"k": "x".repeat(length), "\"\n": "é\\"});
            let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": data});
            assert_eq!(read_back(&config_map), config_map);
        }
    }

    #[test]
    fn a_list_is_the_same_whether_or_not_its_items_are_given_apart() {
        let items = [json!({"metadata": {"name": "a"}}), json!({}), json!({"data": {"k": "v"}})];
        let mut list = json!({"apiVersion": "v1", "kind": "ConfigMapList"});
        let apart = encode_list(list.to_string().as_bytes(), &mut items.iter().map(|item| item.to_string().into()));
        list["items"] = json!(items);
        assert_eq!(apart, encoded(&list));
        assert_eq!(read_back(&list), list);
    }

    #[test]
    fn a_list_may_hold_an_object_that_is_at_the_nesting_limit() {
        let deepest = definition(&(6..MAX_DEPTH).fold(json!({}), |inner, _| json!({"not": inner})));
        assert_eq!(depth(&deepest), MAX_DEPTH);
        let list = br#"{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinitionList"}"#;
        assert!(encode_list(list, &mut std::iter::once(deepest.to_string().into())).is_ok());
    }

    #[test]
    fn a_custom_kind_or_a_value_of_the_wrong_type_has_no_encoding() {
        assert!(encoded(&json!({"apiVersion": "example.com/v1", "kind": "Status"})).is_err());
        for data in [json!([]), json!("a"), json!({"k": 1}), json!({"k": true}), json!({"k": {}}), json!({"k": "?"})] {
            assert!(encoded(&json!({"apiVersion": "v1", "kind": "Secret", "data": data})).is_err(), "{data}");
        }
    }
}
