//! Parses JSON text into a [`Value`].

use std::fmt;
use std::str::FromStr;

use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::map::precedes;
use crate::{Map, Path, Text, Value};

pub(super) fn from_stored(text: &str) -> serde_json::Result<Value> {
    ParseState { is_stored: true, ..ParseState::new(&mut |_| {}) }.parse(text)
}

pub(super) fn from_sent(
    text: &str,
    float: fn(f64) -> Value,
    on_duplicate: &mut dyn FnMut(&Path),
) -> serde_json::Result<Value> {
    ParseState { float, ..ParseState::new(on_duplicate) }.parse(text)
}

impl FromStr for Value {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> serde_json::Result<Self> {
        ParseState::new(&mut |_| {}).parse(text)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        ParseState::new(&mut |_| {}).at(&Path::Root).deserialize(source)
    }
}

struct ParseState<'r> {
    /// A stack with the fields of all objects that are still being parsed. Collecting them here lets each object be
    /// allocated once, at its final size.
    fields: Vec<(Text, Value)>,
    is_stored: bool,
    float: fn(f64) -> Value,
    on_duplicate: &'r mut dyn FnMut(&Path),
}

impl<'r> ParseState<'r> {
    fn new(on_duplicate: &'r mut dyn FnMut(&Path)) -> Self {
        Self { fields: Vec::new(), is_stored: false, float: Value::from, on_duplicate }
    }

    fn parse(mut self, text: &str) -> serde_json::Result<Value> {
        self.fields.reserve(64);
        let mut source = serde_json::Deserializer::from_str(text);
        let value = self.at(&Path::Root).deserialize(&mut source)?;
        source.end().map(|()| value)
    }

    fn at<'a>(&'a mut self, path: &'a Path<'a>) -> ValueVisitor<'a, 'r> {
        ValueVisitor { state: self, path }
    }
}

struct ValueVisitor<'a, 'r> {
    state: &'a mut ParseState<'r>,
    path: &'a Path<'a>,
}

impl<'de> DeserializeSeed<'de> for ValueVisitor<'_, '_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueVisitor<'_, '_> {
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
        Ok((self.state.float)(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(self.state.at(&Path::Index(self.path, items.len())))? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let Self { state, path: parent } = self;
        let first = state.fields.len();
        let mut unordered = None;
        let take_ordered = |state: &mut ParseState| Map::from_ordered(state.fields.drain(first..));
        while let Some(name) = source.next_key::<Text>()? {
            let path = Path::Field(parent, &name);
            let value = source.next_value_seed(state.at(&path))?;
            if unordered.is_none() && state.fields[first..].last().is_none_or(|(last, _)| precedes(last, &name)) {
                state.fields.push((name, value));
                continue;
            }
            let entries = unordered.get_or_insert_with(|| take_ordered(state));
            if entries.contains_key(&name) {
                (state.on_duplicate)(&path);
            }
            entries.insert(name, value);
        }
        Ok(Value::Object(unordered.unwrap_or_else(|| take_ordered(state)).with_stored_flag(state.is_stored)))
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
            let ours = text.parse::<Value>().unwrap();
            let theirs = text.parse::<serde_json::Value>().unwrap();
            assert_eq!(format!("{ours} {ours:#}"), format!("{theirs} {theirs:#}"));
            assert_eq!(ours, Value::from(theirs));
        }
        assert!("{} {}".parse::<Value>().is_err());
    }

    #[test]
    fn a_repeated_key_is_reported_whether_or_not_the_keys_are_in_order() {
        let text = r#"{"a": [0, {"x": 1, "x": 2}], "c": 1, "b": 1, "c": 2}"#;
        let mut duplicates = Vec::new();
        let value = Value::from_sent(text, Value::from, |path| duplicates.push(path.to_string())).unwrap();
        assert_eq!(value.to_string(), r#"{"a":[0,{"x":2}],"b":1,"c":2}"#);
        assert_eq!(duplicates, ["a[1].x", "c"]);
    }

    #[test]
    fn an_object_is_as_stored_until_part_of_it_is_borrowed_mutably() {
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

    #[test]
    fn a_double_keeps_its_last_digit() {
        let text = "[0.9174132304716709,0.40332019712768435,0.11863337171732895]";
        assert_eq!(text.parse::<Value>().unwrap().to_string(), text);
    }
}
