//! Reads JSON in one pass, noting repeated keys.

use std::fmt;

use coracle_json::{Map, Text, Value};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{Error, Parsed, note_duplicate, whole_as_integer};
use crate::Path;

#[derive(Clone, Copy)]
pub(super) enum Floats {
    Kept,
    WholeAsIntegers,
}

pub(super) fn parse(text: &str, floats: Floats) -> Result<Parsed, Error> {
    let mut duplicates = Vec::new();
    let mut source = serde_json::Deserializer::from_str(text);
    let reader = Reader { path: &Path::Root, duplicates: &mut duplicates, floats };
    let value = reader.deserialize(&mut source).map_err(Error::new)?;
    source.end().map_err(Error::new)?;
    Ok(Parsed { value, duplicates })
}

struct Reader<'a> {
    path: &'a Path<'a>,
    duplicates: &'a mut Vec<String>,
    floats: Floats,
}

impl Reader<'_> {
    fn at<'a>(&'a mut self, path: &'a Path<'a>) -> Reader<'a> {
        Reader { path, duplicates: self.duplicates, floats: self.floats }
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
        Ok(match self.floats {
            Floats::Kept => value.into(),
            Floats::WholeAsIntegers => whole_as_integer(value),
        })
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        let (mut items, parent) = (Vec::new(), self.path);
        while let Some(item) = source.next_element_seed(self.at(&Path::Index(parent, items.len())))? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        let (mut entries, parent) = (Map::new(), self.path);
        while let Some(key) = source.next_key::<Text>()? {
            let path = Path::Field(parent, &key);
            let value = source.next_value_seed(self.at(&path))?;
            if entries.contains_key(&key) {
                note_duplicate(self.duplicates, &path);
            }
            entries.insert(key, value);
        }
        Ok(entries.into())
    }
}
