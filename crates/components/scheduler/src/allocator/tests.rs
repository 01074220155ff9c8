//! Tests of searches that are too large for a parity case.

use serde_json::{Value, json};

use super::*;
use crate::fixtures::{ObjectBuilder, node};

/// Searches a node with 128 devices, numbered by the attribute `n`, of which each 16 have the same attribute `group`.
fn search(claim: Value) -> Result<bool, SearchError> {
    let device = |n: usize| json!({"name": format!("d{n}"), "attributes": {"n": {"int": n}, "group": {"int": n / 16}}});
    let slice = json!({"driver": "a.io", "devices": (0..128).map(device).collect::<Value>()});
    let mut devices = Devices::default();
    devices.set_slice(&ObjectBuilder::new("slice").set(&["spec"], slice).build(), true);
    devices.classes.insert("any".to_owned(), ObjectBuilder::new("any").build());
    let claim = ObjectBuilder::new("claim").spec("devices", claim).build();
    Allocator::new(vec![&claim], &devices).unwrap().fits(&node("a").build())
}

fn request(count: usize, below: usize) -> Value {
    let selector = json!({"cel": {"expression": format!("device.attributes['a.io'].n < {below}")}});
    json!({"exactly": {"deviceClassName": "any", "count": count, "selectors": [selector]}})
}

#[test]
fn a_request_for_one_device_too_many_is_refused_without_trying_every_combination() {
    assert_eq!(search(json!({"requests": [request(32, 32)]})), Ok(true));
    assert_eq!(search(json!({"requests": [request(32, 31)]})), Ok(false));
    let same_group = json!([{"matchAttribute": "a.io/group"}]);
    assert_eq!(search(json!({"requests": [request(16, 128)], "constraints": same_group})), Ok(true));
    assert_eq!(search(json!({"requests": [request(17, 128)], "constraints": same_group})), Ok(false));
}

#[test]
fn a_search_that_would_take_too_long_ends() {
    assert_eq!(search(json!({"requests": vec![request(1, 20); 21]})), Err(SearchError::TooLong));
}
