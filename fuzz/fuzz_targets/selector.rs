//! Fuzzes selectors. A selector that is displayed and parsed again must match the same objects.
#![no_main]

use coracle_api::Labels;
use coracle_api::selector::{FieldSelector, FieldTerm, LabelSelector};

fn check_labels(selector: &LabelSelector) {
    let written = selector.to_string();
    let again: LabelSelector = written.parse().unwrap_or_else(|error| panic!("{written}: {error}"));
    assert_eq!(again.to_string(), written);
    let mut labels = Labels::new();
    for requirement in &selector.match_expressions {
        assert_eq!(again.matches(&labels), selector.matches(&labels), "{written} on {labels:?}");
        labels.insert(requirement.key.clone(), requirement.values.first().cloned().unwrap_or_default());
    }
    assert_eq!(again.matches(&labels), selector.matches(&labels), "{written} on {labels:?}");
    let stored = serde_json::to_value(selector).and_then(serde_json::from_value::<LabelSelector>);
    assert_eq!(stored.ok().as_ref(), Some(selector));
}

fn escaped(value: &str) -> String {
    value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(selector) = text.parse() {
        check_labels(&selector);
    }
    if let Ok(FieldSelector(terms)) = text.parse() {
        let written = |term: &FieldTerm| {
            format!("{}{}{}", term.field, if term.equal { "==" } else { "!=" }, escaped(&term.value))
        };
        assert_eq!(Vec::from_iter(terms.iter().map(written)).join(",").parse(), Ok(FieldSelector(terms)));
    }
    let any_value: FieldSelector = format!("f!={}", escaped(text)).parse().expect("any value can be escaped");
    assert_eq!(any_value.0[0].value, text);
});
