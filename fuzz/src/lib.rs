//! Support for the fuzz targets: an object generator, a protobuf encoder, the path of a write, and the assertions
//! that they share.

mod encoder;
mod generator;
mod write;

use coracle_json::Value;
use coracle_schema::{Schema, builtin, normalise};

pub use self::encoder::encode;
pub use self::generator::Generator;
pub use self::write::{create_and_update, json_and_choices};

/// Together these types cover every sort of field, list and map.
const TYPES: [&str; 9] = [
    "api.core.v1.Pod",
    "api.core.v1.Service",
    "api.core.v1.Secret",
    "api.core.v1.Node",
    "api.apps.v1.Deployment",
    "api.apps.v1.ControllerRevision",
    "api.coordination.v1.Lease",
    "api.authorization.v1.SubjectAccessReview",
    "apiextensions-apiserver.pkg.apis.apiextensions.v1.CustomResourceDefinition",
];

/// Returns the schema that the first byte of the input selects, and the rest of the input. The digits `0` to `8` select
/// the types in order.
pub fn select_schema(input: &[u8]) -> Option<(&'static Schema, &[u8])> {
    let (first, rest) = input.split_first()?;
    let name = TYPES[usize::from(first.wrapping_sub(b'0')) % TYPES.len()];
    Some((builtin::find(name).expect("the type is built in"), rest))
}

/// Normalises the object, or returns `None` if it has a type error. Asserts that normalising again changes nothing.
pub fn normalised(schema: &Schema, mut object: Value) -> Option<Value> {
    normalise(schema, &mut object).ok()?;
    let mut again = object.clone();
    assert_eq!(normalise(schema, &mut again), Ok(Vec::new()), "{object}");
    assert_eq!(again, object, "normalising twice");
    Some(object)
}

/// Returns whether `whole` contains every value in `part`. Empty lists and maps in `part` are ignored.
pub fn contains(whole: &Value, part: &Value) -> bool {
    let held = whole.as_array().map_or(&[][..], Vec::as_slice);
    match part {
        Value::Object(part) => part.iter().all(|(key, part)| contains(&whole[key], part)),
        Value::Array(part) => part.iter().all(|part| held.iter().any(|item| contains(item, part))),
        _ => whole == part,
    }
}
