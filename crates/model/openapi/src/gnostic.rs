//! Encodes an OpenAPI v2 document as gnostic's `openapi.v2.Document`, the protobuf form that Go clients request.

use coracle_json::Value;
use prost::encoding::{WireType, encode_key, encode_varint};

/// How a JSON value is encoded as a protobuf field.
#[derive(Clone, Copy)]
enum Encoding {
    /// A string, boolean or integer. As with messages, a list is encoded as a repeated field.
    Plain,
    Double,
    /// An `Any`, which holds its value as YAML.
    Yaml,
    Message(&'static Message),
    /// A message with a single field of this number, which holds the value.
    Wrapped(u32, &'static Encoding),
    /// An object, encoded as one name and value pair for each entry.
    Named(&'static Encoding),
    /// The value of `additionalProperties`.
    SchemaOrBool,
    Parameter,
}

struct Message {
    fields: &'static [(&'static str, u32, Encoding)],
    /// The number of the field that holds the keys which start with `x-`.
    extensions: u32,
}

use Encoding::{Double, Named, Plain, Wrapped, Yaml};

static A_SCHEMA: Encoding = Encoding::Message(&SCHEMA);
static SCHEMAS: Encoding = Named(&A_SCHEMA);

static DOCUMENT: Message = Message {
    fields: &[
        ("swagger", 1, Plain),
        (
            "info",
            2,
            Encoding::Message(&Message { fields: &[("title", 1, Plain), ("version", 2, Plain)], extensions: 7 }),
        ),
        ("paths", 8, Wrapped(2, &Named(&Encoding::Message(&PATH_ITEM)))),
        ("definitions", 9, Wrapped(1, &SCHEMAS)),
    ],
    extensions: 16,
};

static PATH_ITEM: Message = Message {
    fields: &[
        ("get", 2, Encoding::Message(&OPERATION)),
        ("put", 3, Encoding::Message(&OPERATION)),
        ("post", 4, Encoding::Message(&OPERATION)),
        ("delete", 5, Encoding::Message(&OPERATION)),
        ("patch", 8, Encoding::Message(&OPERATION)),
        ("parameters", 9, Encoding::Parameter),
    ],
    extensions: 10,
};

static OPERATION: Message = Message {
    fields: &[
        ("tags", 1, Plain),
        ("operationId", 5, Plain),
        ("produces", 6, Plain),
        ("consumes", 7, Plain),
        ("parameters", 8, Encoding::Parameter),
        ("responses", 9, Wrapped(1, &Named(&Wrapped(1, &Encoding::Message(&RESPONSE))))),
    ],
    extensions: 13,
};

static RESPONSE: Message =
    Message { fields: &[("description", 1, Plain), ("schema", 2, Wrapped(1, &A_SCHEMA))], extensions: 5 };

static BODY_PARAMETER: Message = Message {
    fields: &[("name", 2, Plain), ("in", 3, Plain), ("required", 4, Plain), ("schema", 5, Encoding::Message(&SCHEMA))],
    extensions: 6,
};

static QUERY_PARAMETER: Message = Message {
    fields: &[("required", 1, Plain), ("in", 2, Plain), ("name", 4, Plain), ("type", 6, Plain)],
    extensions: 23,
};

static PATH_PARAMETER: Message = Message {
    fields: &[("required", 1, Plain), ("in", 2, Plain), ("name", 4, Plain), ("type", 5, Plain)],
    extensions: 22,
};

static SCHEMA: Message = Message {
    fields: &[
        ("$ref", 1, Plain),
        ("format", 2, Plain),
        ("title", 3, Plain),
        ("description", 4, Plain),
        ("multipleOf", 6, Double),
        ("maximum", 7, Double),
        ("exclusiveMaximum", 8, Plain),
        ("minimum", 9, Double),
        ("exclusiveMinimum", 10, Plain),
        ("maxLength", 11, Plain),
        ("minLength", 12, Plain),
        ("pattern", 13, Plain),
        ("maxItems", 14, Plain),
        ("minItems", 15, Plain),
        ("uniqueItems", 16, Plain),
        ("maxProperties", 17, Plain),
        ("minProperties", 18, Plain),
        ("required", 19, Plain),
        ("enum", 20, Yaml),
        ("additionalProperties", 21, Encoding::SchemaOrBool),
        ("type", 22, Wrapped(1, &Plain)),
        ("items", 23, Wrapped(1, &A_SCHEMA)),
        ("properties", 25, Wrapped(1, &SCHEMAS)),
    ],
    extensions: 31,
};

/// Encodes a document that [`v2`](crate::v2) returned.
pub fn v2_protobuf(document: &Value) -> Vec<u8> {
    let mut encoded = Vec::new();
    write_fields(&DOCUMENT, document, &mut encoded);
    encoded
}

fn write_fields(message: &Message, value: &Value, out: &mut Vec<u8>) {
    for (key, field_value) in value.fields() {
        if let Some((_, number, encoding)) = message.fields.iter().find(|(name, ..)| name == key) {
            let repeats = field_value.as_array().map_or(std::slice::from_ref(field_value), Vec::as_slice);
            repeats.iter().for_each(|each| write(*number, *encoding, each, out));
        } else if key.starts_with("x-") {
            write_pair(message.extensions, key, Yaml, field_value, out);
        }
    }
}

fn write(number: u32, encoding: Encoding, value: &Value, out: &mut Vec<u8>) {
    match (encoding, value) {
        (Plain, Value::String(text)) => delimited(number, out, |inner| inner.extend(text.bytes())),
        (Plain, _) => {
            encode_key(number, WireType::Varint, out);
            encode_varint(value.as_u64().unwrap_or(u64::from(*value == true)), out);
        }
        (Double, _) => prost::encoding::double::encode(number, &value.as_f64().unwrap_or_default(), out),
        (Yaml, _) => write(number, Wrapped(2, &Plain), &value.to_string().into(), out),
        (Encoding::Message(message), _) => delimited(number, out, |inner| write_fields(message, value, inner)),
        (Wrapped(field, encoding), _) => delimited(number, out, |inner| write(field, *encoding, value, inner)),
        (Named(encoding), _) => {
            value.fields().for_each(|(name, field_value)| write_pair(number, name, *encoding, field_value, out));
        }
        (Encoding::SchemaOrBool, Value::Bool(_)) => write(number, Wrapped(2, &Plain), value, out),
        (Encoding::SchemaOrBool, _) => write(number, Wrapped(1, &A_SCHEMA), value, out),
        (Encoding::Parameter, _) => {
            static BODY: Encoding = Wrapped(1, &Encoding::Message(&BODY_PARAMETER));
            static QUERY: Encoding = Wrapped(2, &Wrapped(3, &Encoding::Message(&QUERY_PARAMETER)));
            static PATH: Encoding = Wrapped(2, &Wrapped(4, &Encoding::Message(&PATH_PARAMETER)));
            let encoding = match value["in"].as_str() {
                Some("body") => &BODY,
                Some("path") => &PATH,
                _ => &QUERY,
            };
            write(number, Wrapped(1, encoding), value, out);
        }
    }
}

fn write_pair(number: u32, name: &str, encoding: Encoding, value: &Value, out: &mut Vec<u8>) {
    delimited(number, out, |pair| {
        write(1, Plain, &name.into(), pair);
        write(2, encoding, value, pair);
    });
}

fn delimited(number: u32, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let mut inner = Vec::new();
    fill(&mut inner);
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(inner.len() as u64, out);
    out.append(&mut inner);
}
