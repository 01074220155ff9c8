//! Serializes a [`Value`] as JSON text.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::{Map, Value};

pub(super) fn write(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::String(text) => write_string(text, out),
        Value::Array(items) => write_all(*b"[]", items, out, write),
        Value::Object(entries) => write_all(*b"{}", entries, out, |(name, value), out| {
            write_string(name, out);
            out.push(b':');
            write(value, out);
        }),
        _ => write_by_serde(value, out),
    }
}

/// Appends `text` as a quoted and escaped JSON string.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    if text.bytes().fold(false, |found, byte| found | NEEDS_ESCAPE[usize::from(byte)]) {
        return write_by_serde(text, out);
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

static NEEDS_ESCAPE: [bool; 256] = {
    let mut table = [false; 256];
    table.split_at_mut(0x20).0.copy_from_slice(&[true; 0x20]);
    table[b'"' as usize] = true;
    table[b'\\' as usize] = true;
    table
};

fn write_all<T>(
    [open, close]: [u8; 2],
    parts: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(open);
    for (index, part) in parts.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(part, out);
    }
    out.push(close);
}

/// Writes with `serde_json`. The result is ignored because writing JSON to memory cannot fail.
#[inline(never)]
fn write_by_serde(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    let _ = serde_json::to_writer(out, value);
}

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

/// Displays compact JSON, or indented JSON with `{:#}`.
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

#[cfg(test)]
mod tests {
    use crate::{Value, json};

    #[test]
    fn the_bytes_are_those_of_serde_json() {
        let strings = ('\0'..='\u{2030}').map(|each| json!({(format!("{each}")): format!("a{each}b")}));
        let value = json!([strings.collect::<Value>(), "", [], {}, null, true, -1, 0.5, {"a": [{}, []], "b": 1}]);
        let mut out = Vec::new();
        value.write(&mut out);
        assert_eq!(out, serde_json::to_vec(&value).unwrap());
    }
}
