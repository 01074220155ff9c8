//! Deserializes Rust types from a borrowed [`Value`].

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Result};

use crate::{Map, Value};

fn fields(entries: &Map) -> MapDeserializer<'_, impl Iterator<Item = (&str, &Value)>, Error> {
    MapDeserializer::new(entries.iter().map(|(name, value)| (name.as_str(), value)))
}

impl<'de> IntoDeserializer<'de, Error> for &'de Value {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for &'de Value {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => number.deserialize_any(visitor),
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => SeqDeserializer::new(items.iter()).deserialize_any(visitor),
            Value::Object(entries) => fields(entries).deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        match self {
            Value::String(variant) => visitor.visit_enum(variant.as_str().into_deserializer()),
            Value::Object(entries) => visitor.visit_enum(MapAccessDeserializer::new(fields(entries))),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct identifier
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use crate::json;

    #[derive(Debug, PartialEq, Deserialize)]
    enum Choice {
        Plain,
        Holding(u8),
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Sample {
        choices: Vec<Choice>,
        absent: Option<String>,
    }

    #[test]
    fn a_type_is_deserialized_and_a_mismatch_is_reported() {
        let read = Sample::deserialize(&json!({"choices": ["Plain", {"Holding": 1}], "absent": null, "other": [{}]}));
        assert_eq!(read.unwrap(), Sample { choices: vec![Choice::Plain, Choice::Holding(1)], absent: None });
        let mismatch = Sample::deserialize(&json!({"choices": 1})).unwrap_err();
        assert_eq!(mismatch.to_string(), "invalid type: integer `1`, expected a sequence");
    }
}
