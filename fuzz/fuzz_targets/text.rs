//! Fuzzes the JSON and YAML parsers. JSON must parse as it does in serde_json, and YAML must survive being written and
//! parsed again.
#![no_main]

use coracle_json::Value;
use coracle_schema::text::{MAX_DEPTH, depth, documents, from_json, from_yaml, to_yaml};

/// Compares two values, allowing for serde_json parsing a long fraction only to within a bit or two.
fn approximately_equal(one: &Value, other: &Value) -> bool {
    let is_fraction = |value: &Value| value.as_number().is_some_and(|number| number.is_f64());
    match (one, other) {
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| approximately_equal(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.keys().eq(other.keys())
                && one.values().zip(other.values()).all(|(one, other)| approximately_equal(one, other))
        }
        _ => match one.as_f64().zip(other.as_f64()).filter(|_| is_fraction(one) || is_fraction(other)) {
            Some((one, other)) => (one - other).abs() <= one.abs() * 1e-15 + f64::MIN_POSITIVE,
            None => one == other,
        },
    }
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let json = from_json(body);
    let text = String::from_utf8_lossy(body);
    if let Ok(expected) = serde_json::from_slice::<serde_json::Value>(body) {
        assert!(json.is_ok_and(|parsed| approximately_equal(&parsed.value, &expected.into())));
    }
    if let Ok(parsed) = from_yaml(body) {
        assert!(depth(&parsed.value) <= MAX_DEPTH);
        let written = to_yaml(&parsed.value);
        let again = from_yaml(written.as_bytes()).unwrap_or_else(|error| panic!("{written:?}: {error}"));
        assert!(
            approximately_equal(&again.value, &parsed.value),
            "{} became {written:?}, then {}",
            parsed.value,
            again.value
        );
    }
    match documents(&text) {
        Ok(found) => assert!(found.is_sorted_by_key(|document| document.line)),
        Err((line, _)) => assert!(line > 0),
    }
});
