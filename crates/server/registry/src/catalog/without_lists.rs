//! Parses an object while skipping its lists. Lists make up most of an object's bytes, and contain no label or
//! selectable field.

use std::fmt;

use coracle_api::Result;
use coracle_json::{Map, Text, Value};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// Parses `body` without its lists and nulls. Returns null if it is not JSON.
pub(super) fn parse_without_lists(body: &[u8]) -> Value {
    // Validating the UTF-8 once for the whole text is faster than letting the parser validate each string.
    let parsed = str::from_utf8(body).ok().and_then(|text| serde_json::from_str(text).ok());
    parsed.map_or(Value::Null, |ValueWithoutLists(value)| value)
}

struct ValueWithoutLists(Value);

impl<'de> Deserialize<'de> for ValueWithoutLists {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SkipListsVisitor).map(Self)
    }
}

struct SkipListsVisitor;

impl<'de> Visitor<'de> for SkipListsVisitor {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((name, ValueWithoutLists(value))) = entries.next_entry::<Text, _>()? {
            if !value.is_null() {
                map.insert(name, value);
            }
        }
        Ok(map.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| Value::Null)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;

    #[test]
    fn only_lists_are_left_out() {
        let kept = json!({"text": "a\"b", "flag": true, "numbers": {"small": -1, "large": u64::MAX, "part": 0.5}});
        let mut whole = kept.clone();
        whole["numbers"]["list"] = json!([{"a": [1]}, "]"]);
        assert_eq!(parse_without_lists(whole.to_string().as_bytes()), kept);
    }
}
