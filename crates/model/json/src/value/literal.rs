//! The [`json!`](crate::json) macro.

use serde::Serialize;

use crate::Value;

/// Builds a [`Value`] from JSON syntax. A value may be any serializable expression, and a key may be a literal, a name
/// or a parenthesised expression.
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

/// Wraps an expression inside `json!` to choose how it is converted. Method resolution prefers the inherent
/// `into_value`, which converts directly, and falls back on [`Serialized`] for types without `Into<Value>`.
pub struct Expression<'a, T: ?Sized>(pub &'a T);

impl<T: Clone + Into<Value>> Expression<'_, T> {
    /// Converts the expression directly, without going through serde.
    pub fn into_value(self) -> Value {
        self.0.clone().into()
    }
}

/// The fallback conversion for an [`Expression`], which goes through serde.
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
    fn the_macro_accepts_literals_and_expressions() {
        let key = "k".to_owned();
        let pair = (1, 'c');
        let inner = json!([null, -1, 0.5, {}]);
        let value = json!({"z": key.len() + 1, key: &inner, "pair": pair, "none": None::<&str>, "list": [true, "a",],});
        assert_eq!(value.to_string(), r#"{"k":[null,-1,0.5,{}],"list":[true,"a"],"none":null,"pair":[1,"c"],"z":2}"#);
    }
}
