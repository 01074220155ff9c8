//! Values written out in source code.

use serde::Serialize;

use crate::{Map, Text, Value};

/// JSON, in which a value may be any expression that can be serialized, and a key a constant or `(expression)`.
#[macro_export]
macro_rules! json {
    (@items [$($done:expr,)*]) => { vec![$($done),*] };
    (@items [$($done:expr,)*] $item:tt $(, $($rest:tt)*)?) => {
        $crate::json!(@items [$($done,)* $crate::json!($item),] $($($rest)*)?)
    };
    (@items [$($done:expr,)*] $item:expr $(, $($rest:tt)*)?) => {
        $crate::json!(@items [$($done,)* $crate::json!($item),] $($($rest)*)?)
    };
    (@fields [$($done:expr,)*]) => { [$($done),*] };
    (@fields [$($done:expr,)*] $key:tt: $value:tt $(, $($rest:tt)*)?) => {
        $crate::json!(@fields [$($done,)* (&*$key, $crate::json!($value)),] $($($rest)*)?)
    };
    (@fields [$($done:expr,)*] $key:tt: $value:expr $(, $($rest:tt)*)?) => {
        $crate::json!(@fields [$($done,)* (&*$key, $crate::json!($value)),] $($($rest)*)?)
    };
    (null) => { $crate::Value::Null };
    ([$($items:tt)*]) => { $crate::Value::Array($crate::json!(@items [] $($items)*)) };
    ({$($fields:tt)*}) => { $crate::Value::object(&mut $crate::json!(@fields [] $($fields)*)) };
    ($value:expr) => {{
        #[allow(unused_imports, reason = "only some expressions need it")]
        use $crate::Serialized as _;
        $crate::Expression(&$value).into_value()
    }};
}

impl Value {
    /// Takes the values out of `fields`.
    #[inline(never)]
    pub fn object(fields: &mut [(&str, Self)]) -> Self {
        Map::from_iter(fields.iter_mut().map(|(name, value)| (Text::new(*name), value.take()))).into()
    }

    /// Null if it has no form in JSON.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        serde_json::to_value(value).unwrap_or_default().into()
    }
}

/// An expression inside [`json!`]. Its own method is found first, and that of [`Serialized`] where that does not apply.
pub struct Expression<'a, T: ?Sized>(pub &'a T);

impl<T: Clone + Into<Value>> Expression<'_, T> {
    pub fn into_value(self) -> Value {
        self.0.clone().into()
    }
}

pub trait Serialized {
    fn into_value(self) -> Value;
}

impl<T: Serialize + ?Sized> Serialized for Expression<'_, T> {
    fn into_value(self) -> Value {
        Value::of(self.0)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_literal_is_what_it_looks_like() {
        let (key, pair, inner) = ("k".to_owned(), (1, 'c'), json!([null, -1, 0.5, {}]));
        let value = json!({"z": key.len() + 1, key: &inner, "pair": pair, "none": None::<&str>, "list": [true, "a",],});
        assert_eq!(value.to_string(), r#"{"k":[null,-1,0.5,{}],"list":[true,"a"],"none":null,"pair":[1,"c"],"z":2}"#);
    }
}
