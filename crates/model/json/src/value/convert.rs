//! Conversions and comparisons between [`Value`] and Rust's own types.

use std::borrow::Cow;

use crate::{Map, Number, Text, Value};

macro_rules! from {
    ($($($source:ty),+ => $make:expr;)*) => {$($(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                ($make as fn($source) -> Self)(source)
            }
        }
    )+)*};
}

from! {
    bool => Value::Bool;
    Number => Value::Number;
    i32, i64, u8, u16, u32, u64, usize => |whole| Value::Number(Number::from(whole));
    f64 => |number| Number::from_f64(number).map_or(Value::Null, Value::Number);
    Text => Value::String;
    &str, String, &String, Cow<'_, str> => |text| Value::String(Text::from(text));
    &Text => |text| Value::String(text.clone());
    Map => Value::Object;
    &Value => Value::clone;
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Self>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        items.into_iter().collect()
    }
}

impl<T: Into<Self>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

impl<K: AsRef<str> + Into<Text>, V: Into<Self>> FromIterator<(K, V)> for Value {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self::Object(entries.into_iter().map(|(key, value)| (key, value.into())).collect())
    }
}

impl From<serde_json::Value> for Value {
    fn from(value: serde_json::Value) -> Self {
        match value {
            serde_json::Value::Null => Self::Null,
            serde_json::Value::Bool(flag) => flag.into(),
            serde_json::Value::Number(number) => number.into(),
            serde_json::Value::String(text) => text.into(),
            serde_json::Value::Array(items) => items.into(),
            serde_json::Value::Object(entries) => entries.into_iter().collect(),
        }
    }
}

macro_rules! equals {
    ($($($other:ty),+ => $is_equal:expr;)*) => {$($(
        impl PartialEq<$other> for Value {
            fn eq(&self, other: &$other) -> bool {
                ($is_equal as fn(&Self, &$other) -> bool)(self, other)
            }
        }
    )+)*};
}

equals! {
    str, &str, String => |value, text| value.as_str() == Some(AsRef::<str>::as_ref(text));
    bool => |value, flag| value.as_bool() == Some(*flag);
    i32 => |value, whole| value.as_i64() == Some(i64::from(*whole));
    i64 => |value, whole| value.as_i64() == Some(*whole);
}
