//! Fuzzes the patch formats. A strategic merge patch must take effect, and repeating it must change nothing. No patch
//! may produce an object that is too deep to store.
#![no_main]

use coracle_fuzz::{Generator, contains, normalised, select_schema};
use coracle_json::Value;
use coracle_merge::{json_patch, merge_patch, strategic_patch};
use coracle_schema::Schema;
use coracle_schema::text::{MAX_DEPTH, depth, from_json};

fn merged(schema: &Schema, object: &Value, patch: &Value) -> Value {
    let mut merged = object.clone();
    strategic_patch(schema, &mut merged, patch.clone()).unwrap_or_else(|error| panic!("{patch} on {object}: {error}"));
    merged
}

fn try_each_format(schema: &Schema, object: &Value, patch: &Value) {
    let strategic = |object: &mut Value, patch| strategic_patch(schema, object, patch);
    for format in [&strategic as &dyn Fn(&mut Value, Value) -> _, &merge_patch, &json_patch] {
        let mut patched = object.clone();
        if format(&mut patched, patch.clone()).is_ok() {
            assert!(depth(&patched) <= MAX_DEPTH);
            normalised(schema, patched);
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((schema, rest)) = select_schema(input) else { return };
    if let Ok(written) = from_json(rest) {
        return try_each_format(schema, &written.value[0], &written.value[1]);
    }
    let mut generator = Generator::new(rest);
    let object = generator.object(schema, &Value::Null);
    let mut patch = generator.object(schema, &object);
    assert_eq!(merged(schema, &object, &object), object, "patching an object with itself");
    let once = merged(schema, &object, &patch);
    assert!(contains(&once, &patch), "{patch} on {object} gave {once}");
    assert_eq!(merged(schema, &once, &patch), once, "repeating {patch} on {object}");
    generator.corrupt(&mut patch);
    try_each_format(schema, &object, &patch);
});
