//! Fuzzes CEL. An expression must end within its budget, give the same result twice, and give a value of its checked
//! type.
#![no_main]

use coracle_cel::{Bindings, Budget, Environment};
use coracle_json::json;

libfuzzer_sys::fuzz_target!(|source: &str| {
    let Ok(program) = Environment::default().untyped("self").compile(source) else { return };
    let object = json!({"n": i64::MAX, "x": 0.5, "s": "é a", "l": [1, "2", null], "m": {"k": [true]}});
    let evaluate = || program.evaluate(&Bindings::default().with("self", &object), &mut Budget::for_validation());
    let answer = evaluate();
    assert_eq!(answer, evaluate());
    match (&*program.result_type(), answer) {
        ("bool", Ok(value)) => assert!(value.is_boolean(), "{value}"),
        ("string", Ok(value)) => assert!(value.is_string(), "{value}"),
        ("int", Ok(value)) => assert!(value.as_i64().is_some(), "{value}"),
        _ => {}
    }
});
