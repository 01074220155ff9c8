//! Reads and edits JSON by dotted paths, such as `spec.template.metadata`.

use coracle_api::{Quantity, Time};
use coracle_json::Value;

/// Accessors for the field at a dotted path. The empty path is the value itself. As in a Go struct, a field that is
/// absent reads as its zero value.
pub trait ValueExt {
    /// Returns the value, or null if it is absent.
    fn at(&self, path: &str) -> &Value;

    /// Returns the value for changing, if it is present.
    fn at_mut(&mut self, path: &str) -> Option<&mut Value>;

    /// Sets a field, creating its parent objects as needed.
    fn put(&mut self, path: &str, value: impl Into<Value>);

    /// Removes a field and returns its value, or null if it was absent.
    fn remove_field(&mut self, path: &str) -> Value;

    /// Returns whether the field is present and not null.
    fn has(&self, path: &str) -> bool;

    /// Reads a string.
    fn text(&self, path: &str) -> &str;

    /// Reads an integer.
    fn int(&self, path: &str) -> i64;

    /// Reads a boolean.
    fn flag(&self, path: &str) -> bool;

    /// Reads a timestamp, if the field holds one.
    fn time(&self, path: &str) -> Option<Time>;

    /// Reads a quantity.
    fn quantity(&self, path: &str) -> Quantity;

    /// Returns the items of a list.
    fn list(&self, path: &str) -> &[Value];

    /// Returns the items of a list for changing.
    fn list_mut(&mut self, path: &str) -> &mut [Value];

    /// Iterates over a list of strings.
    fn texts(&self, path: &str) -> impl Iterator<Item = &str>;

    /// Iterates over the entries of a map, ordered by key.
    fn map(&self, path: &str) -> impl Iterator<Item = (&str, &Value)>;

    /// Sets a field if it is absent.
    fn set_default(&mut self, path: &str, default: impl Into<Value>);

    /// Removes each of these fields.
    fn drop_fields(&mut self, paths: &[&str]);

    /// Appends to a list, creating it if it is absent.
    fn append(&mut self, path: &str, item: Value);

    /// Copies a field from `source`, or removes it if `source` lacks it.
    fn restore(&mut self, path: &str, source: &Value);

    /// Returns whether the field has a different value in `other`.
    fn differs(&self, path: &str, other: &Value) -> bool;
}

/// Splits a path at its dots. Paths are so short that this is faster than setting up `str::split`.
fn names(mut path: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = path.bytes().position(|byte| byte == b'.').unwrap_or(path.len());
        let name = (!path.is_empty()).then(|| &path[..end]);
        path = path.get(end + 1..).unwrap_or_default();
        name
    })
}

/// Returns the field at `path` for changing, after creating it and its parents if they are absent.
#[inline(never)]
fn slot<'a>(root: &'a mut Value, path: &str) -> &'a mut Value {
    root.check_path(path);
    names(path).fold(root, |parent, name| &mut parent[name])
}

// The longer methods stay out of line, because inlining them into their many callers makes release builds slower.
impl ValueExt for Value {
    fn at(&self, path: &str) -> &Value {
        Value::at(self, path)
    }

    #[inline(never)]
    fn at_mut(&mut self, path: &str) -> Option<&mut Value> {
        self.check_path(path);
        names(path).try_fold(self, |value, name| value.get_mut(name))
    }

    #[inline(never)]
    fn put(&mut self, path: &str, value: impl Into<Value>) {
        *slot(self, path) = value.into();
    }

    #[inline(never)]
    fn remove_field(&mut self, path: &str) -> Value {
        self.check_path(path);
        let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
        if self.at(parent).get(name).is_none() {
            return Value::Null;
        }
        self.at_mut(parent).and_then(|parent| parent.as_object_mut()?.remove(name)).unwrap_or_default()
    }

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    #[inline(never)]
    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn int(&self, path: &str) -> i64 {
        self.at(path).as_i64().unwrap_or_default()
    }

    fn flag(&self, path: &str) -> bool {
        self.at(path).as_bool().unwrap_or_default()
    }

    #[inline(never)]
    fn time(&self, path: &str) -> Option<Time> {
        self.at(path).as_str()?.parse().ok()
    }

    #[inline(never)]
    fn quantity(&self, path: &str) -> Quantity {
        self.at(path).as_str().and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    fn list(&self, path: &str) -> &[Value] {
        self.at(path).items()
    }

    #[inline(never)]
    fn list_mut(&mut self, path: &str) -> &mut [Value] {
        self.at_mut(path).and_then(Value::as_array_mut).map(Vec::as_mut_slice).unwrap_or_default()
    }

    fn texts(&self, path: &str) -> impl Iterator<Item = &str> {
        self.list(path).iter().filter_map(Value::as_str)
    }

    fn map(&self, path: &str) -> impl Iterator<Item = (&str, &Value)> {
        self.at(path).fields().map(|(key, value)| (key.as_str(), value))
    }

    #[inline(never)]
    fn set_default(&mut self, path: &str, default: impl Into<Value>) {
        if !self.has(path) {
            self.put(path, default);
        }
    }

    #[inline(never)]
    fn drop_fields(&mut self, paths: &[&str]) {
        for path in paths {
            self.remove_field(path);
        }
    }

    #[inline(never)]
    fn append(&mut self, path: &str, item: Value) {
        match self.at_mut(path) {
            Some(Value::Array(items)) => items.push(item),
            _ => self.put(path, vec![item]),
        }
    }

    #[inline(never)]
    fn restore(&mut self, path: &str, source: &Value) {
        match source.at(path) {
            Value::Null => drop(self.remove_field(path)),
            value if value == self.at(path) => {}
            value => self.put(path, value.clone()),
        }
    }

    #[inline(never)]
    fn differs(&self, path: &str, other: &Value) -> bool {
        self.at(path) != other.at(path)
    }
}
