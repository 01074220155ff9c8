//! `flowcontrol.apiserver.k8s.io`.

mod priority_level;
mod schema;

use std::collections::HashSet;

use coracle_json::Value;

use crate::toolkit::{At, Group};

pub(super) const GROUP: Group = Group {
    name: "flowcontrol.apiserver.k8s.io",
    version: "v1",
    package: "api.flowcontrol.v1",
    rows: &[schema::ROW, priority_level::ROW],
};

fn status(object: At, _: &Value, _: &str) {
    let mut types = HashSet::new();
    for r#type in object.each("status.conditions").map(|condition| condition.field("type")) {
        r#type.unique(&mut types);
        r#type.required();
    }
}
