//! The variable `device`, which the selectors of dynamic resource allocation read.

use std::sync::{Arc, LazyLock};

use coracle_json::{Value as Json, json};

use crate::shape::ShapeKind;
use crate::{Environment, Shape};

const MAX_PROPERTIES: u64 = 32;
const MAX_ATTRIBUTE_BYTES: u64 = 64;
const MAX_DRIVER_BYTES: u64 = 63;
const DOMAIN: &Shape = &Shape::new(ShapeKind::Simple("string"), 63);
const NAME: &Shape = &Shape::new(ShapeKind::Simple("string"), 32);

static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    let by_domain = |value: Shape| {
        let by_name = Shape { key: Some(NAME), ..Shape::new(ShapeKind::Map(value.into()), MAX_PROPERTIES) };
        Shape { has_every_key: true, key: Some(DOMAIN), ..Shape::new(ShapeKind::Map(by_name.into()), MAX_PROPERTIES) }
    };
    let fields = [
        ("driver", Shape::new(ShapeKind::Simple("string"), MAX_DRIVER_BYTES)),
        ("allowMultipleAllocations", Shape::new(ShapeKind::Simple("bool"), 0)),
        ("attributes", by_domain(Shape::new(ShapeKind::Attribute, MAX_ATTRIBUTE_BYTES))),
        ("capacity", by_domain(Shape::new(ShapeKind::Simple("Quantity"), 0))),
    ];
    let fields = fields.map(|(name, shape)| (name.to_owned(), (name.to_owned(), Arc::new(shape))));
    Environment::default().typed("device", &Arc::new(Shape::new(ShapeKind::Object(fields.into()), 0))).with_bind()
});

/// Returns the environment in which device selectors are compiled.
pub fn environment() -> &'static Environment {
    &ENVIRONMENT
}

/// Builds the value of `device` from the `attributes` and the `capacity` of a device in a ResourceSlice. Both are
/// grouped by domain, and a name without one belongs to the driver's.
pub fn variable(driver: &str, attributes: &Json, capacity: &Json) -> Json {
    let mut device = json!({"driver": driver, "allowMultipleAllocations": false, "attributes": {}, "capacity": {}});
    for (field, properties) in [("attributes", attributes), ("capacity", capacity)] {
        for (name, property) in properties.fields() {
            let (domain, name) = name.split_once('/').unwrap_or((driver, name));
            // A version keeps its wrapper, which tells it from a string.
            let plain = ["bool", "int", "string", "value"].into_iter().find_map(|field| property.get(field));
            device[field][domain][name] = plain.unwrap_or(property).clone();
        }
    }
    device
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Bindings, Budget};

    #[test]
    fn a_selector_sees_typed_properties_by_domain() {
        let attributes = json!({"n": {"int": 0}, "b.io/v": {"version": "1.10.0"}, "b.io/s": {"string": "1.10.0"}});
        let device = variable("a.io", &attributes, &json!({"memory": {"value": "2Gi"}}));
        for source in [
            "device.attributes['a.io'].n == 0",
            "cel.bind(b, device.attributes['b.io'], b.v.minor() == 10 && b.s == '1.10.0')",
            "device.capacity['a.io'].memory.isGreaterThan(quantity('2G'))",
            "!has(device.attributes['c.io'].n) && !('c.io' in device.attributes)",
            "cel.bind(unused, device.attributes['a.io'].missing, true)",
        ] {
            let program = environment().compile(source).unwrap();
            let result = program.evaluate(&Bindings::default().with("device", &device), &mut Budget::for_validation());
            assert_eq!(result, Ok(Json::Bool(true)), "{source}");
        }
    }

    #[test]
    fn only_a_selector_can_bind_a_variable() {
        assert!(Environment::admission().compile("cel.bind(a, true, a)").is_err());
    }
}
