//! A short parser for the JSON that nearly all objects are written in.
//!
//! Every write parses a body or a stored object, and this takes about half the instructions of `serde_json`. It gives up
//! on anything rare, such as a float, a `\u` escape, a repeated key or an error. The caller then parses the text again
//! with `serde_json`, which alone decides what is invalid.

use super::serialize::plain_length;
use crate::map::{MAX_VECTOR_LEN, precedes};
use crate::{Map, Text, Value};

/// This is below the limit of `serde_json`.
const MAX_DEPTH: usize = 64;
/// An integer with this many digits always fits in an `i64`.
const MAX_DIGITS: usize = 18;

/// Returns `None` if the text is invalid, or if it has anything that this parser leaves to `serde_json`.
pub(super) fn parse(text: &str, is_stored: bool) -> Option<Value> {
    let mut parser = Parser { text, position: 0, fields: Vec::with_capacity(32), is_stored };
    let value = parser.value(MAX_DEPTH)?;
    parser.peek().is_none().then_some(value)
}

struct Parser<'a> {
    text: &'a str,
    position: usize,
    /// A stack with the fields of all unfinished objects, so that each object is allocated once, at its final size.
    fields: Vec<(Text, Value)>,
    is_stored: bool,
}

impl Parser<'_> {
    /// Skips whitespace, and returns the next byte without consuming it.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.position)? {
                b' ' | b'\n' | b'\t' | b'\r' => self.position += 1,
                byte => return Some(byte),
            }
        }
    }

    /// Consumes the next byte if it is `expected`.
    #[inline]
    fn take(&mut self, expected: u8) -> bool {
        let is_next = self.peek() == Some(expected);
        self.position += usize::from(is_next);
        is_next
    }

    fn value(&mut self, remaining_depth: usize) -> Option<Value> {
        match self.peek()? {
            b'"' => self.string().map(Value::String),
            b'{' => self.object(remaining_depth.checked_sub(1)?),
            b'[' => self.array(remaining_depth.checked_sub(1)?),
            b't' => self.word("true", Value::Bool(true)),
            b'f' => self.word("false", Value::Bool(false)),
            b'n' => self.word("null", Value::Null),
            _ => self.integer(),
        }
    }

    fn word(&mut self, word: &str, value: Value) -> Option<Value> {
        let is_next = self.text.get(self.position..)?.starts_with(word);
        self.position += word.len();
        is_next.then_some(value)
    }

    /// Reads the digits of a number. If a fraction or an exponent follows them, the caller finds no separator.
    fn integer(&mut self) -> Option<Value> {
        let is_negative = self.take(b'-');
        let rest = self.text.as_bytes().get(self.position..)?;
        let digits = &rest[..rest.iter().take_while(|byte| byte.is_ascii_digit()).count()];
        // `serde_json` refuses a leading zero, and reads `-0` as a float.
        if digits.len() > MAX_DIGITS || (*digits.first()? == b'0' && (digits.len() > 1 || is_negative)) {
            return None;
        }
        self.position += digits.len();
        let magnitude = digits.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
        Some(Value::from(if is_negative { -magnitude } else { magnitude }))
    }

    fn string(&mut self) -> Option<Text> {
        self.take(b'"').then_some(())?;
        let mut string = Text::new(self.unescaped_part()?);
        loop {
            let character = match *self.text.as_bytes().get(self.position..)? {
                [b'"', ..] => break,
                [b'\\', byte @ (b'"' | b'\\' | b'/'), ..] => char::from(byte),
                [b'\\', b'n', ..] => '\n',
                [b'\\', b't', ..] => '\t',
                _ => return None,
            };
            self.position += 2;
            string.push(character);
            string.push_str(self.unescaped_part()?);
        }
        self.position += 1;
        Some(string)
    }

    /// Consumes the text up to the next quote, backslash or control character.
    #[inline]
    fn unescaped_part(&mut self) -> Option<&str> {
        let start = self.position;
        self.position += plain_length(self.text.as_bytes().get(start..)?);
        self.text.get(start..self.position)
    }

    fn array(&mut self, remaining_depth: usize) -> Option<Value> {
        self.position += 1;
        let mut items = Vec::new();
        while !self.take(b']') {
            (items.is_empty() || self.take(b',')).then_some(())?;
            items.push(self.value(remaining_depth)?);
        }
        Some(Value::Array(items))
    }

    fn object(&mut self, remaining_depth: usize) -> Option<Value> {
        self.position += 1;
        let first = self.fields.len();
        while !self.take(b'}') {
            (self.fields.len() == first || self.take(b',')).then_some(())?;
            let name = self.string()?;
            self.take(b':').then_some(())?;
            let value = self.value(remaining_depth)?;
            let own = &self.fields[first..];
            let index = own.iter().rposition(|(each, _)| precedes(each, &name)).map_or(0, |previous| previous + 1);
            match own.get(index) {
                None => self.fields.push((name, value)),
                // Sorting a large object by insertion would take quadratic time.
                Some((next, _)) if *next == name || own.len() > MAX_VECTOR_LEN => return None,
                Some(_) => self.fields.insert(first + index, (name, value)),
            }
        }
        let fields =
            if self.fields.len() == first { Map::new() } else { Map::from_ordered(self.fields.drain(first..)) };
        Some(Value::Object(fields.with_stored_flag(self.is_stored)))
    }
}

#[cfg(test)]
mod tests {
    use super::super::parse::from_sent;
    use super::*;

    const SAMPLE: &str = r#"{"kind": "Pod", "a": [1, -20, 0, true, false, null, [], {}], "é": "x\"\\\/\n\tü and more",
        "b": {"z": {"y": 10}, "": "", "m": [{"k": 999999999999999999}]}}"#;

    #[test]
    fn whatever_it_accepts_serde_json_reads_the_same_and_without_a_repeated_key() {
        assert!(parse(SAMPLE, false).is_some());
        let mut random = fastrand::Rng::with_seed(7);
        let alphabet: Vec<char> = "{}[]\",:\\-+.0019eEubzmn \n\u{1}é".chars().collect();
        let mut accepted = 0;
        for _ in 0..50_000 {
            let mut characters: Vec<char> = SAMPLE.chars().collect();
            for _ in 0..random.usize(1..4) {
                let index = random.usize(..characters.len());
                let character = alphabet[random.usize(..alphabet.len())];
                match random.u8(..3) {
                    0 => characters[index] = character,
                    1 => characters.insert(index, character),
                    _ => drop(characters.remove(index)),
                }
            }
            let text = String::from_iter(characters);
            if let Some(value) = parse(&text, false) {
                let expected = from_sent(&text, Value::from, &mut |path| panic!("{path} is repeated in {text}"));
                assert_eq!(Some(value), expected.ok(), "{text}");
                accepted += 1;
            }
        }
        assert!(accepted > 1000);
    }

    #[test]
    fn deep_nesting_and_large_unordered_objects_are_left_to_serde_json() {
        let deep = "[".repeat(100_000);
        let unordered = Vec::from_iter((1000..2000).rev().map(|number| format!("\"{number}\":0"))).join(",");
        assert_eq!([parse(&deep, false), parse(&format!("{{{unordered}}}"), false)], [None, None]);
    }
}
