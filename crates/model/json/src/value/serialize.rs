//! Serializes a [`Value`] as JSON text.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::{Map, Value};

pub(super) fn write(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(true) => out.extend_from_slice(b"true"),
        Value::Bool(false) => out.extend_from_slice(b"false"),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes()),
            None => write_by_serde(number, out),
        },
        Value::String(text) => write_string(text, out),
        Value::Array(items) => write_all(*b"[]", items, out, write),
        Value::Object(entries) => write_all(*b"{}", entries, out, |(name, value), out| {
            write_string(name, out);
            out.push(b':');
            write(value, out);
        }),
    }
}

/// Appends `text` as a quoted and escaped JSON string.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    let start = out.len();
    let mut rest = text.as_bytes();
    out.push(b'"');
    loop {
        let (plain, special) = rest.split_at(plain_length(rest));
        out.extend_from_slice(plain);
        match special {
            [] => return out.push(b'"'),
            [byte @ (b'"' | b'\\'), after @ ..] => {
                out.extend_from_slice(&[b'\\', *byte]);
                rest = after;
            }
            _ => {
                out.truncate(start);
                return write_by_serde(text, out);
            }
        }
    }
}

/// Returns how many bytes come before the first quote, backslash or control character. It tests eight at a time.
#[inline]
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    const EACH_BYTE: u64 = u64::MAX / 0xff;
    // The subtraction sets the high bit of the first byte that is below `limit`, and of no earlier ASCII byte.
    let below = |word: u64, limit: u64| word.wrapping_sub(limit * EACH_BYTE) & !word & (0x80 * EACH_BYTE);
    let equal = |word: u64, byte: u8| below(word ^ (u64::from(byte) * EACH_BYTE), 1);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let found = below(word, 0x20) | equal(word, b'"') | equal(word, b'\\');
        if found != 0 {
            return 8 * index + found.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + tail.iter().take_while(|byte| !matches!(byte, ..0x20 | b'"' | b'\\')).count()
}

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
        let strings = ('\0'..='\u{2030}')
            .map(|each| json!({(format!("{each}")): format!("a{each}b, ü {each} and a longer é{each}")}));
        let value = json!([strings.collect::<Value>(), "", [], {}, null, true, false, -1, u64::MAX, 0.5, {"a": [{}, []], "b": 1}]);
        let mut out = Vec::new();
        value.write(&mut out);
        assert_eq!(out, serde_json::to_vec(&value).unwrap());
    }
}
