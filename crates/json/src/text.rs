//! Between values and JSON text.

use std::fmt;
use std::str::FromStr;

use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::map::precedes;
use crate::{Map, Text, Value};

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => out.serialize_unit(),
            Self::Bool(flag) => out.serialize_bool(*flag),
            Self::Number(number) => number.serialize(out),
            Self::String(text) => out.serialize_str(text),
            Self::Array(items) => out.collect_seq(items),
            Self::Object(entries) => entries.serialize(out),
        }
    }
}

impl Serialize for Map {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self)
    }
}

/// `{:#}` indents.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = if f.alternate() { serde_json::to_string_pretty(self) } else { serde_json::to_string(self) };
        f.write_str(&text.map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Value {
    /// Parses what has been through a whole write. Each of its objects says so until it is changed.
    pub fn from_stored(text: &str) -> serde_json::Result<Self> {
        parse(text, true)
    }
}

impl FromStr for Value {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> serde_json::Result<Self> {
        parse(text, false)
    }
}

fn parse(text: &str, is_stored: bool) -> serde_json::Result<Value> {
    let mut source = serde_json::Deserializer::from_str(text);
    let value = Reader { fields: &mut Vec::with_capacity(64), is_stored }.deserialize(&mut source)?;
    source.end().map(|()| value)
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        Reader { fields: &mut Vec::new(), is_stored: false }.deserialize(source)
    }
}

struct Reader<'a> {
    /// Those of every object that is still open, so that each takes one allocation of the right size.
    fields: &'a mut Vec<(Text, Value)>,
    is_stored: bool,
}

impl Reader<'_> {
    fn inner(&mut self) -> Reader<'_> {
        Reader { fields: self.fields, is_stored: self.is_stored }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(self.inner())? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        let first = self.fields.len();
        while let Some(name) = source.next_key()? {
            let value = source.next_value_seed(self.inner())?;
            self.fields.push((name, value));
        }
        let is_ordered = self.fields[first..].is_sorted_by(|(one, _), (other, _)| precedes(one, other));
        let fields = self.fields.drain(first..);
        let entries = if is_ordered { Map::from_ordered(fields) } else { fields.collect() };
        Ok(Value::Object(entries.stored(self.is_stored)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_and_written_as_serde_json_does_it() {
        let many = (0..100).map(|number| format!("\"{number:03}\": {number}")).collect::<Vec<_>>().join(",");
        for text in [r#"{"b": [1, -2, 1e3, "\n\u00e9"], "a": {}, "b": {"y": null, "x": true}}"#, &format!("{{{many}}}")]
        {
            let (ours, theirs) = (text.parse::<Value>().unwrap(), text.parse::<serde_json::Value>().unwrap());
            assert_eq!(format!("{ours} {ours:#}"), format!("{theirs} {theirs:#}"));
            assert_eq!(ours, Value::from(theirs));
        }
        assert!("{} {}".parse::<Value>().is_err());
    }

    #[test]
    fn an_object_is_as_stored_until_something_in_it_is_open_to_change() {
        let stored = Value::from_stored(r#"{"a": {"b": [{"c": 1}, {}]}, "d": {"e": 1}}"#).unwrap();
        let mut edited = stored.clone();
        edited["a"]["b"][0]["c"] = 2.into();
        assert!(edited["d"].get_mut("absent").is_none());
        let marks = |value: &Value| {
            [value, &value["a"], &value["a"]["b"][0], &value["a"]["b"][1], &value["d"]].map(Value::is_as_stored)
        };
        assert_eq!([marks(&stored), marks(&edited)], [[true; 5], [false, false, false, true, true]]);
        assert!(!"{}".parse::<Value>().unwrap().is_as_stored());
    }
}
