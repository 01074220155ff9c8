//! A JSON value, and the ways into one.

use std::ops::{Index, IndexMut};

use crate::map::{Iter, IterMut};
use crate::{Map, Number, Text};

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
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_boolean(&self) -> bool {
        matches!(self, Self::Bool(_))
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Number(_))
    }

    pub fn is_string(&self) -> bool {
        matches!(self, Self::String(_))
    }

    pub fn is_array(&self) -> bool {
        matches!(self, Self::Array(_))
    }

    pub fn is_object(&self) -> bool {
        matches!(self, Self::Object(_))
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(*flag) } else { None }
    }

    pub fn as_number(&self) -> Option<&Number> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        self.as_number()?.as_i64()
    }

    pub fn as_u64(&self) -> Option<u64> {
        self.as_number()?.as_u64()
    }

    pub fn as_f64(&self) -> Option<f64> {
        self.as_number()?.as_f64()
    }

    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn as_array(&self) -> Option<&Vec<Self>> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    pub fn as_array_mut(&mut self) -> Option<&mut Vec<Self>> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    pub fn as_object(&self) -> Option<&Map> {
        if let Self::Object(entries) = self { Some(entries) } else { None }
    }

    pub fn as_object_mut(&mut self) -> Option<&mut Map> {
        if let Self::Object(entries) = self { Some(entries) } else { None }
    }

    /// Empty unless this is an object.
    #[inline]
    pub fn fields(&self) -> Iter<'_, Self> {
        self.as_object().map(Map::iter).unwrap_or_default()
    }

    pub fn fields_mut(&mut self) -> IterMut<'_, Self> {
        self.as_object_mut().map(Map::iter_mut).unwrap_or_default()
    }

    /// Empty unless this is a list.
    #[inline]
    pub fn items(&self) -> &[Self] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    /// Whether this is an object that [is as it was stored](Map::is_as_stored).
    pub fn is_as_stored(&self) -> bool {
        self.as_object().is_some_and(Map::is_as_stored)
    }

    pub fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    #[inline(never)]
    pub fn get(&self, name: &str) -> Option<&Self> {
        self.as_object()?.get(name)
    }

    #[inline(never)]
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Self> {
        self.as_object_mut()?.get_mut(name)
    }

    /// What is at a dotted path such as `spec.template`, or null. The empty path is the value itself.
    #[inline(never)]
    pub fn at(&self, mut path: &str) -> &Self {
        let mut value = self;
        while !path.is_empty() {
            let Some(entries) = value.as_object().filter(|entries| entries.may_have(path)) else { return &NULL };
            let end = path.bytes().position(|byte| byte == b'.').unwrap_or(path.len());
            value = entries.get(&path[..end]).unwrap_or(&NULL);
            path = path.get(end + 1..).unwrap_or_default();
        }
        value
    }

    /// At any depth. A null in a list stays.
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

    /// What is at a JSON pointer (RFC 6901).
    pub fn pointer(&self, pointer: &str) -> Option<&Self> {
        let mut steps = pointer.split('/');
        steps.next().filter(|first| first.is_empty())?;
        steps.try_fold(self, |value, step| match value {
            Self::Array(items) => items.get(step.parse::<usize>().ok().filter(|index| index.to_string() == step)?),
            _ => value.get(&step.replace("~1", "/").replace("~0", "~")),
        })
    }
}

/// Null if there is no such field.
impl Index<&str> for Value {
    type Output = Self;

    fn index(&self, name: &str) -> &Self {
        self.get(name).unwrap_or(&NULL)
    }
}

/// Makes the field if it is absent, and makes this an object if it is none.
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

/// Null if there is no such item.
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
