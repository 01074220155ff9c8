//! Takes an object through a kind's strategy, in the order in which the registry calls it.

use coracle_api::{Profile, Time};
use coracle_json::{Value, json};
use coracle_kinds::{Kind, Subresource, Write, WriteTarget};
use coracle_schema::empty_fields;
use coracle_schema::text::{depth, from_json};

use crate::Generator;

/// The registry refuses a deeper object before a strategy sees it.
const MAX_OBJECT_DEPTH: usize = 100;

/// Splits the input into the JSON on its first line, and a generator that takes its choices from the rest.
pub fn json_and_choices(input: &[u8]) -> Option<(Value, Generator<'_>)> {
    let (line, rest) = input.split_at(input.iter().position(|byte| *byte == b'\n').unwrap_or(input.len()));
    Some((from_json(line).ok()?.value, Generator::new(rest)))
}

/// Creates the object, and then writes a corrupted copy over it, through each route. Returns the created object.
pub fn create_and_update(kind: &Kind, profile: Profile, sent: &Value, choices: &mut Generator) -> Option<Value> {
    let mut corrupted = sent.clone();
    choices.corrupt(&mut corrupted);
    let creation = Write { profile, ..Write::new(None, WriteTarget::Main, Time::default()) };
    write(kind, corrupted.clone(), creation);
    let created = write(kind, sent.clone(), creation)?;
    let subresources = kind.subresources.iter().filter(|each| matches!(each, Subresource::Fields(_)));
    for target in subresources.map(|each| WriteTarget::Subresource(each.name())).chain([WriteTarget::Main]) {
        write(kind, corrupted.clone(), Write { old: Some(&created), target, ..creation });
    }
    Some(created)
}

/// Returns the object as it would be stored, or `None` if the write is refused.
fn write(kind: &Kind, mut object: Value, write: Write) -> Option<Value> {
    let Kind { strategy, schema, .. } = kind;
    if !object.is_object() || depth(&object) > MAX_OBJECT_DEPTH {
        return None;
    }
    object["apiVersion"] = json!(kind.resource.api_version());
    object["kind"] = json!(*kind.name);
    let empty_fields = empty_fields(schema, &object);
    let write = Write { empty_fields: &empty_fields, ..write };
    strategy.normalise(schema, &mut object).ok()?;
    strategy.default(schema, &mut object);
    let mut again = object.clone();
    strategy.default(schema, &mut again);
    assert_eq!(again, object, "defaulting twice");

    object["metadata"]["uid"] = json!("uid");
    if kind.namespaced {
        object["metadata"]["namespace"] = json!("default");
    }
    strategy.warnings_before_prepare(&object, write);
    strategy.prepare(&mut object, write);
    if !strategy.validate(&object, write).is_empty() {
        return None;
    }
    strategy.canonicalize(&mut object);
    strategy.warnings(&object, write);
    strategy.fields(&object);
    assert_eq!(strategy.cells(&object, write.now).len(), strategy.columns().len(), "{object}");
    let mut converted = object.clone();
    strategy.to_stored(&mut converted);
    strategy.to_served(&mut converted);
    Some(object)
}
