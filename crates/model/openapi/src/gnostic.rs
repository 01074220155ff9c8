//! A version 2 document in the protobuf form that Go clients ask for: gnostic's `openapi.v2.Document`.

use coracle_json::Value;
use prost::encoding::{WireType, encode_key, encode_varint};

/// How a JSON value is written as a field.
#[derive(Clone, Copy)]
enum Form {
    /// A string, boolean or whole number. A list repeats the field, as it does for a message.
    Plain,
    Double,
    /// An `Any`, which holds its value as YAML.
    Yaml,
    Message(&'static Message),
    /// A message with this one field, which holds the value.
    Wrapped(u32, &'static Form),
    /// An object, as one name and value pair for each entry.
    Named(&'static Form),
    /// `additionalProperties`.
    SchemaOrBool,
    Parameter,
}

struct Message {
    fields: &'static [(&'static str, u32, Form)],
    /// The field for keys that start with `x-`.
    extensions: u32,
}

use Form::{Double, Named, Plain, Wrapped, Yaml};

static A_SCHEMA: Form = Form::Message(&SCHEMA);
static SCHEMAS: Form = Named(&A_SCHEMA);

static DOCUMENT: Message = Message {
    fields: &[
        ("swagger", 1, Plain),
        ("info", 2, Form::Message(&Message { fields: &[("title", 1, Plain), ("version", 2, Plain)], extensions: 7 })),
        ("paths", 8, Wrapped(2, &Named(&Form::Message(&PATH_ITEM)))),
        ("definitions", 9, Wrapped(1, &SCHEMAS)),
    ],
    extensions: 16,
};

static PATH_ITEM: Message = Message {
    fields: &[
        ("get", 2, Form::Message(&OPERATION)),
        ("put", 3, Form::Message(&OPERATION)),
        ("post", 4, Form::Message(&OPERATION)),
        ("delete", 5, Form::Message(&OPERATION)),
        ("patch", 8, Form::Message(&OPERATION)),
        ("parameters", 9, Form::Parameter),
    ],
    extensions: 10,
};

static OPERATION: Message = Message {
    fields: &[
        ("tags", 1, Plain),
        ("operationId", 5, Plain),
        ("produces", 6, Plain),
        ("consumes", 7, Plain),
        ("parameters", 8, Form::Parameter),
        ("responses", 9, Wrapped(1, &Named(&Wrapped(1, &Form::Message(&RESPONSE))))),
    ],
    extensions: 13,
};

static RESPONSE: Message =
    Message { fields: &[("description", 1, Plain), ("schema", 2, Wrapped(1, &A_SCHEMA))], extensions: 5 };

static BODY_PARAMETER: Message = Message {
    fields: &[("name", 2, Plain), ("in", 3, Plain), ("required", 4, Plain), ("schema", 5, Form::Message(&SCHEMA))],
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
        ("additionalProperties", 21, Form::SchemaOrBool),
        ("type", 22, Wrapped(1, &Plain)),
        ("items", 23, Wrapped(1, &A_SCHEMA)),
        ("properties", 25, Wrapped(1, &SCHEMAS)),
    ],
    extensions: 31,
};

/// Encodes what [`v2`](crate::v2) returns.
pub fn v2_protobuf(document: &Value) -> Vec<u8> {
    let mut encoded = Vec::new();
    write_fields(&DOCUMENT, document, &mut encoded);
    encoded
}

fn write_fields(message: &Message, value: &Value, out: &mut Vec<u8>) {
    for (key, held) in value.fields() {
        if let Some((_, number, form)) = message.fields.iter().find(|(name, ..)| name == key) {
            let repeats = held.as_array().map_or(std::slice::from_ref(held), Vec::as_slice);
            repeats.iter().for_each(|each| write(*number, *form, each, out));
        } else if key.starts_with("x-") {
            write_pair(message.extensions, key, Yaml, held, out);
        }
    }
}

fn write(number: u32, form: Form, value: &Value, out: &mut Vec<u8>) {
    match (form, value) {
        (Plain, Value::String(text)) => delimited(number, out, |inner| inner.extend(text.bytes())),
        (Plain, _) => {
            encode_key(number, WireType::Varint, out);
            encode_varint(value.as_u64().unwrap_or(u64::from(*value == true)), out);
        }
        (Double, _) => prost::encoding::double::encode(number, &value.as_f64().unwrap_or_default(), out),
        (Yaml, _) => write(number, Wrapped(2, &Plain), &value.to_string().into(), out),
        (Form::Message(message), _) => delimited(number, out, |inner| write_fields(message, value, inner)),
        (Wrapped(field, form), _) => delimited(number, out, |inner| write(field, *form, value, inner)),
        (Named(form), _) => {
            value.fields().for_each(|(name, held)| write_pair(number, name, *form, held, out));
        }
        (Form::SchemaOrBool, Value::Bool(_)) => write(number, Wrapped(2, &Plain), value, out),
        (Form::SchemaOrBool, _) => write(number, Wrapped(1, &A_SCHEMA), value, out),
        (Form::Parameter, _) => {
            static BODY: Form = Wrapped(1, &Form::Message(&BODY_PARAMETER));
            static QUERY: Form = Wrapped(2, &Wrapped(3, &Form::Message(&QUERY_PARAMETER)));
            static PATH: Form = Wrapped(2, &Wrapped(4, &Form::Message(&PATH_PARAMETER)));
            let form = match value["in"].as_str() {
                Some("body") => &BODY,
                Some("path") => &PATH,
                _ => &QUERY,
            };
            write(number, Wrapped(1, form), value, out);
        }
    }
}

fn write_pair(number: u32, name: &str, form: Form, value: &Value, out: &mut Vec<u8>) {
    delimited(number, out, |pair| {
        write(1, Plain, &name.into(), pair);
        write(2, form, value, pair);
    });
}

fn delimited(number: u32, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let mut inner = Vec::new();
    fill(&mut inner);
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(inner.len() as u64, out);
    out.append(&mut inner);
}
