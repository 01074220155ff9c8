//! The JSON value type and its accessors.

mod convert;
mod deserialize;
mod literal;
mod parse;
mod serialize;

use std::ops::{Index, IndexMut};

use serde::Serialize;

pub use self::literal::{Expression, Serialized};
pub use self::serialize::write_string;
use crate::map::{Iter, IterMut};
use crate::{Number, OrderedMap, Path, Text};

/// The fields of a JSON object.
pub type Map = OrderedMap<Value>;

/// A JSON value.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(Text),
    Array(Vec<Value>),
    Object(Map),
}

static NULL: Value = Value::Null;

impl Value {
    /// Parses an object that was read from storage. Every object in the result reports [`Value::is_as_stored`] until it
    /// is changed.
    pub fn from_stored(text: &str) -> serde_json::Result<Self> {
        parse::from_stored(text)
    }

    /// Parses a request body. `float` converts each number that is not written as an integer. `on_duplicate` is called
    /// with the path of each repeated key, whose last value wins.
    pub fn from_sent(
        text: &str,
        float: fn(f64) -> Self,
        mut on_duplicate: impl FnMut(&Path),
    ) -> serde_json::Result<Self> {
        parse::from_sent(text, float, &mut on_duplicate)
    }

    /// Builds an object by taking the values out of `fields`. The `json!` macro calls this, and keeping it out of line
    /// keeps each use of the macro small.
    #[inline(never)]
    pub fn object(fields: &mut [(&str, Self)]) -> Self {
        Map::from_iter(fields.iter_mut().map(|(name, value)| (Text::new(*name), value.take()))).into()
    }

    /// Serializes a Rust value. The result is null if the value cannot be represented in JSON.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        serde_json::to_value(value).unwrap_or_default().into()
    }

    /// Appends the value as compact JSON. The bytes are those that `serde_json` writes, but strings that need no
    /// escapes are copied whole, which is faster.
    pub fn write(&self, out: &mut Vec<u8>) {
        serialize::write(self, out);
    }

    /// Returns whether this is null.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Returns whether this is a boolean.
    pub fn is_boolean(&self) -> bool {
        matches!(self, Self::Bool(_))
    }

    /// Returns whether this is a number.
    pub fn is_number(&self) -> bool {
        matches!(self, Self::Number(_))
    }

    /// Returns whether this is a string.
    pub fn is_string(&self) -> bool {
        matches!(self, Self::String(_))
    }

    /// Returns whether this is an array.
    pub fn is_array(&self) -> bool {
        matches!(self, Self::Array(_))
    }

    /// Returns whether this is an object.
    pub fn is_object(&self) -> bool {
        matches!(self, Self::Object(_))
    }

    /// Returns the boolean, if this is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(*flag) } else { None }
    }

    /// Returns the number, if this is one.
    pub fn as_number(&self) -> Option<&Number> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    /// Returns the number, if it is an integer that fits in an `i64`.
    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        self.as_number()?.as_i64()
    }

    /// Returns the number, if it is an integer that fits in a `u64`.
    pub fn as_u64(&self) -> Option<u64> {
        self.as_number()?.as_u64()
    }

    /// Returns any number as a float.
    pub fn as_f64(&self) -> Option<f64> {
        self.as_number()?.as_f64()
    }

    /// Returns the string, if this is one.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// Returns the array, if this is one.
    pub fn as_array(&self) -> Option<&Vec<Self>> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    /// Returns the array for changing, if this is one.
    pub fn as_array_mut(&mut self) -> Option<&mut Vec<Self>> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    /// Returns the object, if this is one.
    pub fn as_object(&self) -> Option<&Map> {
        if let Self::Object(entries) = self { Some(entries) } else { None }
    }

    /// Returns the object for changing, if this is one.
    pub fn as_object_mut(&mut self) -> Option<&mut Map> {
        if let Self::Object(entries) = self { Some(entries) } else { None }
    }

    /// Iterates over the fields of an object. Any other value has none.
    #[inline]
    pub fn fields(&self) -> Iter<'_, Self> {
        self.as_object().map(Map::iter).unwrap_or_default()
    }

    /// Iterates mutably over the fields of an object. Any other value has none.
    pub fn fields_mut(&mut self) -> IterMut<'_, Self> {
        self.as_object_mut().map(Map::iter_mut).unwrap_or_default()
    }

    /// Returns the items of an array. Any other value has none.
    #[inline]
    pub fn items(&self) -> &[Self] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    /// Returns whether this is an object that is unchanged since it was read from storage.
    pub fn is_as_stored(&self) -> bool {
        self.as_object().is_some_and(Map::is_as_stored)
    }

    /// Takes the value and leaves null in its place.
    pub fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    /// Returns the field `name`, if this is an object that has it.
    #[inline(never)]
    pub fn get(&self, name: &str) -> Option<&Self> {
        self.as_object()?.get(name)
    }

    /// Returns the field `name` for changing, if this is an object that has it.
    #[inline(never)]
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Self> {
        self.as_object_mut()?.get_mut(name)
    }

    /// Returns the value at a dotted path such as `spec.template`, or null if there is none. The empty path gives the
    /// value itself.
    #[inline(never)]
    pub fn at(&self, path: &str) -> &Self {
        let found = self.lookup(path);
        if cfg!(debug_assertions) && found.is_null() {
            self.check_path(path);
        }
        found
    }

    /// Runs the [`PathCheck`](crate::PathCheck) that is attached to this object, if there is one. Code that follows a
    /// dotted path without [`Self::at`] calls this.
    #[inline]
    pub fn check_path(&self, path: &str) {
        if let Self::Object(entries) = self {
            entries.check_path(path);
        }
    }

    #[inline]
    fn lookup(&self, mut path: &str) -> &Self {
        let mut value = self;
        while !path.is_empty() {
            let Some(entries) = value.as_object().filter(|entries| entries.may_have(path)) else { return &NULL };
            let end = path.bytes().position(|byte| byte == b'.').unwrap_or(path.len());
            value = entries.get(&path[..end]).unwrap_or(&NULL);
            path = path.get(end + 1..).unwrap_or_default();
        }
        value
    }

    /// Removes null fields at every depth. Null items of arrays are kept.
    pub fn drop_null_fields(&mut self) {
        match self {
            Self::Array(items) => items.iter_mut().for_each(Self::drop_null_fields),
            Self::Object(entries) => entries.retain(|_, entry| {
                entry.drop_null_fields();
                !entry.is_null()
            }),
            _ => {}
        }
    }

    /// Returns the value at a JSON pointer (RFC 6901).
    pub fn pointer(&self, pointer: &str) -> Option<&Self> {
        let mut steps = pointer.split('/');
        steps.next().filter(|first| first.is_empty())?;
        steps.try_fold(self, |value, step| match value {
            Self::Array(items) => items.get(step.parse::<usize>().ok().filter(|index| index.to_string() == step)?),
            _ if step.contains('~') => value.get(&step.replace("~1", "/").replace("~0", "~")),
            _ => value.get(step),
        })
    }
}

/// Gives null if there is no such field.
impl Index<&str> for Value {
    type Output = Self;

    fn index(&self, name: &str) -> &Self {
        self.get(name).unwrap_or(&NULL)
    }
}

/// Inserts a null field if it is absent. A value that is not an object is first replaced with an empty one.
impl IndexMut<&str> for Value {
    #[inline(never)]
    fn index_mut(&mut self, name: &str) -> &mut Self {
        match self {
            Self::Object(entries) => entries.slot(name),
            other => {
                *other = Self::Object(Map::new());
                &mut other[name]
            }
        }
    }
}

/// Gives null if there is no such item.
impl Index<usize> for Value {
    type Output = Self;

    fn index(&self, index: usize) -> &Self {
        self.as_array().and_then(|items| items.get(index)).unwrap_or(&NULL)
    }
}

/// Panics if there is no such item.
impl IndexMut<usize> for Value {
    fn index_mut(&mut self, index: usize) -> &mut Self {
        &mut self.as_array_mut().map(Vec::as_mut_slice).unwrap_or_default()[index]
    }
}

macro_rules! index_by {
    ($($name:ty),*) => {$(
        impl Index<&$name> for Value {
            type Output = Self;

            fn index(&self, name: &$name) -> &Self {
                &self[&name[..]]
            }
        }

        impl IndexMut<&$name> for Value {
            fn index_mut(&mut self, name: &$name) -> &mut Self {
                &mut self[&name[..]]
            }
        }
    )*};
}

index_by!(String, Text, &str);

#[cfg(test)]
mod tests {
    use crate::json;

    #[test]
    fn paths_and_pointers_find_only_what_they_name() {
        let value = json!({"a": {"b": [1, {"c/~": 2}]}, "a.b": 3, "x.y": 4});
        assert_eq!([value.at(""), value.at("a.b")], [&value, &value["a"]["b"]]);
        assert!(["x.y", "a.b.c", "a.bb", "b"].iter().all(|path| value.at(path).is_null()));
        assert_eq!([value.pointer(""), value.pointer("/a/b/1/c~1~0")], [Some(&value), Some(&json!(2))]);
        assert!(["a", "/a/b/01", "/a/b/2", "/a/c"].iter().all(|pointer| value.pointer(pointer).is_none()));
    }
}
