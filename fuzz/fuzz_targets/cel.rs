//! Fuzzes CEL. An expression must end within its budget, give the same result twice, and give a value of its checked
//! type. It is compiled as a mutation, which can use the most types, and as a device selector.
#![no_main]

use coracle_cel::{Bindings, Budget, Environment, device};
use coracle_json::{Value, json};

fn check(environment: &Environment, source: &str, variable: &'static str, value: &Value) {
    let Ok(program) = environment.compile(source) else { return };
    let evaluate = || program.evaluate(&Bindings::default().with(variable, value), &mut Budget::for_validation());
    let answer = evaluate();
    assert_eq!(answer, evaluate());
    match (&*program.result_type(), answer) {
        ("bool", Ok(value)) => assert!(value.is_boolean(), "{value}"),
        ("string", Ok(value)) => assert!(value.is_string(), "{value}"),
        ("int", Ok(value)) => assert!(value.as_i64().is_some(), "{value}"),
        _ => {}
    }
}

libfuzzer_sys::fuzz_target!(|source: &str| {
    let object = json!({"n": i64::MAX, "x": 0.5, "s": "é a", "l": [1, "2", null], "m": {"k": [true]}});
    check(&Environment::default().untyped("self").with_patch_types(), source, "self", &object);
    let attributes = json!({"n": {"int": 1}, "v": {"version": "1.2.3"}});
    let gpu = device::variable("a.io", &attributes, &json!({"memory": {"value": "2Gi"}}));
    check(device::environment(), source, "device", &gpu);
});
