//! Reads and edits JSON by dotted paths, such as `spec.template.metadata`. What is absent reads as zero.

use coracle_api::{Quantity, Time};
use coracle_json::Value;

pub trait ValueExt {
    /// Null if absent. The empty path is the value itself.
    fn at(&self, path: &str) -> &Value;

    fn at_mut(&mut self, path: &str) -> Option<&mut Value>;

    /// Sets a field, making the objects on the way to it.
    fn put(&mut self, path: &str, value: impl Into<Value>);

    /// Removes a field and returns it, or null.
    fn remove_field(&mut self, path: &str) -> Value;

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn int(&self, path: &str) -> i64 {
        self.at(path).as_i64().unwrap_or_default()
    }

    fn flag(&self, path: &str) -> bool {
        self.at(path).as_bool().unwrap_or_default()
    }

    fn time(&self, path: &str) -> Option<Time> {
        self.at(path).as_str()?.parse().ok()
    }

    fn quantity(&self, path: &str) -> Quantity {
        self.at(path).as_str().and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    fn list(&self, path: &str) -> &[Value] {
        self.at(path).items()
    }

    fn list_mut(&mut self, path: &str) -> &mut [Value] {
        self.at_mut(path).and_then(Value::as_array_mut).map(Vec::as_mut_slice).unwrap_or_default()
    }

    /// The items of a list of strings.
    fn texts(&self, path: &str) -> impl Iterator<Item = &str> {
        self.list(path).iter().filter_map(Value::as_str)
    }

    /// The entries of a map, ordered by key.
    fn map(&self, path: &str) -> impl Iterator<Item = (&str, &Value)> {
        self.at(path).fields().map(|(key, value)| (key.as_str(), value))
    }

    /// Sets a field that is absent.
    fn set_default(&mut self, path: &str, default: impl Into<Value>) {
        if !self.has(path) {
            self.put(path, default);
        }
    }

    fn drop_fields(&mut self, paths: &[&str]) {
        for path in paths {
            self.remove_field(path);
        }
    }

    /// Appends to a list, which may be absent.
    fn append(&mut self, path: &str, item: Value) {
        match self.at_mut(path) {
            Some(Value::Array(items)) => items.push(item),
            _ => self.put(path, vec![item]),
        }
    }

    /// Makes a field what it is in `source`, present or not.
    fn restore(&mut self, path: &str, source: &Value) {
        match source.at(path) {
            Value::Null => drop(self.remove_field(path)),
            value if value == self.at(path) => {}
            value => self.put(path, value.clone()),
        }
    }

    fn differs(&self, path: &str, other: &Value) -> bool {
        self.at(path) != other.at(path)
    }
}

/// The names in a path. These are too short for `str::split` to pay for its set-up.
fn names(mut path: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = path.bytes().position(|byte| byte == b'.').unwrap_or(path.len());
        let name = (!path.is_empty()).then(|| &path[..end]);
        path = path.get(end + 1..).unwrap_or_default();
        name
    })
}

impl ValueExt for Value {
    fn at(&self, path: &str) -> &Value {
        Value::at(self, path)
    }

    fn at_mut(&mut self, path: &str) -> Option<&mut Value> {
        names(path).try_fold(self, |value, name| value.get_mut(name))
    }

    fn put(&mut self, path: &str, value: impl Into<Value>) {
        *names(path).fold(self, |parent, name| &mut parent[name]) = value.into();
    }

    fn remove_field(&mut self, path: &str) -> Value {
        let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
        if self.at(parent).get(name).is_none() {
            return Value::Null;
        }
        self.at_mut(parent).and_then(|parent| parent.as_object_mut()?.remove(name)).unwrap_or_default()
    }
}
