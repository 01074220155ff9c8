//! Fuzzes the protobuf decoder. Whatever it decodes must be storable as JSON, and must survive being encoded and
//! decoded again.
#![no_main]

use coracle_fuzz::{Generator, contains, encode, normalised, select_schema};
use coracle_json::Value;
use coracle_schema::text::{MAX_DEPTH, depth, from_json};
use coracle_schema::{Schema, protobuf};

fn decoded(schema: &Schema, body: &[u8]) -> Option<Value> {
    let object = protobuf::decode(schema, body).ok()?;
    assert!(depth(&object) <= MAX_DEPTH);
    normalised(schema, object)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((schema, body)) = select_schema(input) else { return };
    if let Some(object) = decoded(schema, body) {
        assert!(from_json(object.to_string().as_bytes()).is_ok(), "{object}");
        if let Some(again) = encode(schema, &object) {
            assert_eq!(decoded(schema, &again), Some(object));
        }
    }
    let made = Generator::new(body).object(schema, &Value::Null);
    // This field is a Coracle extension, so it has no protobuf field number.
    let has_own_field = made.to_string().contains("RequiredDuringExecution");
    if let Some(body) = encode(schema, &made).filter(|_| !has_own_field) {
        let read = protobuf::decode(schema, &body).expect("a sound message decodes");
        assert!(contains(&read, &made), "{made} was read as {read}");
    }
});
