//! Parses views from JSON with less generated code than `serde_json::from_str` needs.
//!
//! `serde_json` lets a struct be written as an array as well as an object, so it instantiates two parsers for every
//! struct and inlines both into the parent. The API only ever sends objects. The adapter here asks `serde_json` for a
//! map wherever a struct is wanted, so that the array parser is never compiled. With about a hundred views, that is a
//! noticeable part of a release build.

use std::fmt;

use serde::de::{Deserialize, DeserializeOwned, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// Parses a view. It differs from `serde_json::from_str` only in rejecting an array where a struct is expected.
pub fn from_json<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    let mut source = serde_json::Deserializer::from_str(json);
    let view = Deserialize::deserialize(StructsAsMaps(&mut source))?;
    source.end().map(|()| view)
}

/// Wraps a deserializer, and each of the serde objects through which it reaches the values nested in structs, lists and
/// options.
struct StructsAsMaps<T>(T);

/// Passes the methods for types that contain no struct straight to the wrapped deserializer.
macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.0.$method($($argument,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for StructsAsMaps<D> {
    type Error = D::Error;

    #[inline(never)]
    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(StructsAsMaps(visitor))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_seq(StructsAsMaps(visitor))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_option(StructsAsMaps(visitor))
    }

    forward! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128() deserialize_f32()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128() deserialize_f64()
        deserialize_bytes() deserialize_byte_buf() deserialize_unit() deserialize_map() deserialize_identifier()
        deserialize_ignored_any() deserialize_tuple(length: usize) deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str) deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for StructsAsMaps<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.0.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, source: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(StructsAsMaps(source))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(StructsAsMaps(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(StructsAsMaps(fields))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for StructsAsMaps<A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_element_seed(StructsAsMaps(seed))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for StructsAsMaps<A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_key_seed(seed)
    }

    /// This stays out of line so that all fields of one type, such as `String`, share one copy of its parser.
    #[inline(never)]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.0.next_value_seed(StructsAsMaps(seed))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for StructsAsMaps<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(StructsAsMaps(source))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pod;

    #[test]
    fn a_view_parses_as_it_does_with_serde_json() {
        let json = r#"{
            "metadata": {"name": "a\u00e9", "labels": {"k": "v"}, "deletionTimestamp": null, "unknown": [{"x": 1}]},
            "spec": {
                "containers": [{"name": "c", "restartPolicy": "Always", "resources": {"limits": {"cpu": "1"}}}],
                "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {}}},
                "volumes": [{"projected": {"sources": null}, "ephemeral": {"volumeClaimTemplate": {"spec": [1.5]}}}]
            }
        }"#;
        assert_eq!(from_json::<Pod>(json).unwrap(), serde_json::from_str::<Pod>(json).unwrap());
        for malformed in [r#"{"spec": 1}"#, r#"{"spec": {"containers": {}}}"#, "{} {}"] {
            let error = serde_json::from_str::<Pod>(malformed).unwrap_err();
            assert_eq!(from_json::<Pod>(malformed).unwrap_err().to_string(), error.to_string());
        }
    }
}
