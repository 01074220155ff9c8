//! Parses request bodies and manifest files in JSON and YAML.

mod yaml;
mod yaml_dialect;
mod yaml_scalar;

use coracle_json::Value;

use crate::Path;

/// The maximum nesting depth of lists and objects. `serde_json` cannot parse anything deeper.
pub const MAX_DEPTH: usize = 127;

const MAX_DUPLICATES: usize = 100;

/// A parsed request body.
#[derive(Debug, PartialEq)]
pub struct Parsed {
    pub value: Value,
    /// The paths of keys that were given twice. The last value wins.
    pub duplicates: Vec<String>,
}

/// The error for a body that cannot be parsed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl Error {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }

    pub(crate) fn too_deep() -> Self {
        Self(format!("exceeded max depth: lists and objects may nest {MAX_DEPTH} deep"))
    }
}

/// Parses a JSON body. As in Kubernetes, invalid UTF-8 and unpaired surrogates become U+FFFD.
pub fn from_json(body: &[u8]) -> Result<Parsed, Error> {
    let text = String::from_utf8_lossy(body);
    parse_json(&text, Value::from).or_else(|_| parse_json(&replace_lone_surrogates(&text), Value::from))
}

/// Replaces escapes of unpaired surrogates, which `serde_json` rejects. JavaScript and Python clients send them when
/// they have truncated a string.
fn replace_lone_surrogates(mut text: &str) -> String {
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut replaced = String::with_capacity(text.len());
    while let Some(start) = text.find('\\') {
        let (before, escape) = text.split_at(start);
        let (kept, length) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (&escape[..12], 12),
            (Some(0xd800..0xe000), _) => ("\\ufffd", 6),
            _ if escape.starts_with("\\\\") => ("\\\\", 2),
            _ => ("\\", 1),
        };
        replaced.extend([before, kept]);
        text = &escape[length..];
    }
    replaced + text
}

fn parse_json(text: &str, float: fn(f64) -> Value) -> Result<Parsed, Error> {
    let mut duplicates = Vec::new();
    let value = Value::from_sent(text, float, |path| note_duplicate(&mut duplicates, path)).map_err(Error::new)?;
    Ok(Parsed { value, duplicates })
}

/// Reads the first document that is not empty, by the rules of YAML 1.1.
pub fn from_yaml(body: &[u8]) -> Result<Parsed, Error> {
    let text = str::from_utf8(body).map_err(|error| Error(format!("the body is not UTF-8: {error}")))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    parse_json(text, whole_as_integer).or_else(|_| yaml::parse(text))
}

/// One document of a manifest file, with the line on which it starts.
#[derive(Debug)]
pub struct Document {
    pub line: usize,
    /// The line on which each item of a List starts, if known.
    pub item_lines: Vec<usize>,
    /// The paths of keys that were given twice. The last value wins.
    pub duplicates: Vec<String>,
    pub value: Value,
}

/// Parses the non-empty documents of a YAML or JSON file, as kubectl does. Errors come with their line number.
///
/// A document that repeats its `kind` and its `metadata` is an error. It is two objects without a `---` between them,
/// and the first would be lost.
pub fn documents(text: &str) -> Result<Vec<Document>, (usize, Error)> {
    yaml::documents(text).or_else(|error| json_documents(text).ok_or(error))
}

/// Parses a stream of concatenated JSON objects, such as `jq` prints, which is not valid YAML.
fn json_documents(text: &str) -> Option<Vec<Document>> {
    let mut documents = Vec::new();
    let mut rest = text;
    let mut line = 1;
    while !rest.trim_start().is_empty() {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<serde::de::IgnoredAny>();
        values.next()?.ok()?;
        let (own, after) = rest.split_at_checked(values.byte_offset())?;
        let Parsed { value, duplicates } = parse_json(own, whole_as_integer).ok()?;
        (!yaml::is_two_objects(&duplicates)).then_some(())?;
        line += own.matches('\n').count();
        let first_line = line - own.trim_start().matches('\n').count();
        documents.push(Document { line: first_line, item_lines: Vec::new(), duplicates, value });
        rest = after;
    }
    Some(documents)
}

/// Serializes the value as YAML.
pub fn to_yaml(value: &Value) -> String {
    // JSON is valid YAML, so it serves as a fallback.
    serde_saphyr::to_string(value).unwrap_or_else(|_| value.to_string())
}

/// Returns the nesting depth of lists and objects. A scalar has depth 0.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(entries) => 1 + entries.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn note_duplicate(duplicates: &mut Vec<String>, path: &Path) {
    if duplicates.len() < MAX_DUPLICATES {
        let path = path.to_string();
        if !duplicates.contains(&path) {
            duplicates.push(path);
        }
    }
}

/// Converts a float without a fraction to an integer. Kubernetes converts YAML through Go's JSON, which writes 2.0 as
/// 2.
pub fn whole_as_integer(number: f64) -> Value {
    if number.fract() == 0.0 && number.abs() < i64::MAX as f64 { (number as i64).into() } else { number.into() }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;

    #[test]
    fn the_last_of_a_repeated_key_wins_and_its_path_is_named() {
        let expected = Parsed { value: json!({"a": [{"b": 3}]}), duplicates: vec!["a[0].b".into()] };
        assert_eq!(from_json(br#"{"a": [{"b": 1, "b": 2, "b": 3}]}"#).unwrap(), expected);
        assert_eq!(from_yaml(b"a:\n- b: 1\n  b: 3\n").unwrap(), expected);
    }

    #[test]
    fn yaml_is_read_by_the_rules_of_version_1_1() {
        for (text, expected) in [
            ("[yes, No, on, y, 'yes', yEs, ~, !!str 1]", json!([true, false, true, true, "yes", "yEs", null, "1"])),
            ("[0644, 0o17, -0x1F, 0b11, 1_000, 08, 2.0, 1e3, .5]", json!([420, 15, -31, 3, 1000, 8, 2, 1000, 0.5])),
            (
                "[1.2.3, 2026-01-02, 1:30, inf, +, 0x, _1]",
                json!(["1.2.3", "2026-01-02", "1:30", "inf", "+", "0x", "_1"]),
            ),
            ("{1: a, on: b, 1.5: c}", json!({"1": "a", "true": "b", "1.5": "c"})),
            ("a: !!binary aGk=\nb: !!int '3'\nc:\n", json!({"a": "hi", "b": 3, "c": null})),
            ("\u{feff}# note\r\n---\r\n---\r\na: |\r\n  x\r\n  z\r\n---\r\nb: 1", json!({"a": "x\nz\n"})),
            ("- &a {p: 1, q: 1}\n- {<<: [*a, {p: 3}], q: 2}", json!([{"p": 1, "q": 1}, {"p": 1, "q": 2}])),
            (r#"{"a": 2.0}"#, json!({"a": 2})),
            ("", Value::Null),
        ] {
            assert_eq!(from_yaml(text.as_bytes()), Ok(Parsed { value: expected, duplicates: vec![] }), "{text}");
        }
    }

    /// The expected values are those of kubectl 1.34.
    #[test]
    fn what_only_the_parser_of_kubernetes_allows_is_read_as_there() {
        for (text, expected) in [
            ("- \"é\"# c\n- 'x'# c\n- [1]# c\n- {b: 1}# c\n- x#y", json!(["é", "x", [1], {"b": 1}, "x#y"])),
            ("[# c\n 1,# c\n {# c\n \"b\":# c\n 2}]", json!([1, {"b": 2}])),
            ("- |# c\n  \"x\"# y\n- >-# c\n  x\n", json!(["\"x\"# y\n", "x"])),
            ("[-, {b: -}, -]", json!(["-", {"b": "-"}, "-"])),
            ("[it's:, {b:}, c:]", json!(["it's:", {"b:": null}, "c:"])),
            (r#"["\\'", "é\\\'s\'"]"#, json!(["\\'", "é\\'s'"])),
            ("a: &x k\n*x: 1\nb: {*x: 2}", json!({"a": "k", "k": 1, "b": {"k": 2}})),
            ("a:\n  b: [\n\t1,\n\t{\n\t\t\"c\": \"d\"\n\t}\n\t]", json!({"a": {"b": [1, {"c": "d"}]}})),
            ("a:\n  b:\n  |\n    x\n", json!({"a": {"b": "x\n"}})),
            ("[!int '1', !str 1, ! 1]", json!(["1", "1", "1"])),
        ] {
            assert_eq!(from_yaml(text.as_bytes()).map(|parsed| parsed.value), Ok(expected), "{text}");
        }
        let found = documents("a: 1\na: 2\n---# c\nb: 'x'# c\n---\n\u{feff}c: 3").unwrap();
        let found = Vec::from_iter(found.into_iter().map(|each| (each.line, each.value, each.duplicates.len())));
        assert_eq!(found, [(1, json!({"a": 2}), 1), (4, json!({"b": "x"}), 0), (6, json!({"c": 3}), 0)]);
    }

    #[test]
    fn what_json_cannot_hold_is_refused() {
        for text in ["a: .inf", "~: 1", "[1]: 1", "a: *none", "&a [*a]", "<<: 1", "a: [", "a: !!int x"] {
            assert!(from_yaml(text.as_bytes()).is_err(), "{text}");
        }
    }

    #[test]
    fn an_alias_bomb_is_refused() {
        let level = |n: usize| format!("l{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 9].join(","));
        let bomb = format!("l0: &l0 x\n{}", (1..30).map(level).collect::<String>());
        assert!(from_yaml(bomb.as_bytes()).unwrap_err().0.contains("excessive aliasing"));
    }

    #[test]
    fn nesting_stops_at_the_same_depth_in_both_formats() {
        let nested = |depth: usize, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
        for (depth, fits) in [(MAX_DEPTH, true), (MAX_DEPTH + 1, false), (1_000_000, false)] {
            assert_eq!(from_json(nested(depth, "1").as_bytes()).is_ok(), fits);
            assert_eq!(from_yaml(nested(depth, "a").as_bytes()).is_ok(), fits);
        }
        let by_alias = format!("- &a {}\n- {}", nested(100, "x"), nested(100, "*a"));
        assert_eq!(from_yaml(by_alias.as_bytes()), Err(Error::too_deep()));
    }

    #[test]
    fn strings_that_look_like_something_else_survive_being_written() {
        let texts =
            ["y", "No", "on", "0644", "0x1f", "1_000", "1e3", "08", "~", "", " a", "a: b", "a\n b\n\n", "<<", "#"];
        let value = json!({"list": texts, "keys": Value::from_iter(texts.map(|text| (text, json!({}))))});
        assert_eq!(from_yaml(to_yaml(&value).as_bytes()).unwrap().value, value);
    }
}
