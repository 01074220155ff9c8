//! `flowcontrol.apiserver.k8s.io`.

mod priority_level;
mod schema;

use std::collections::HashSet;

use coracle_json::Value;

use crate::toolkit::{At, Group, Rechecks, Row, SPEC_AND_ALL_METADATA, STATUS, ValueExt};
use crate::{Write, WriteTarget};

pub(super) const GROUP: Group = Group {
    name: "flowcontrol.apiserver.k8s.io",
    version: "v1",
    package: "api.flowcontrol.v1",
    rows: &[schema::ROW, priority_level::ROW],
};

/// What the two kinds share.
const ROW: Row = Row {
    subresources: &[STATUS],
    status_unowned: Some(SPEC_AND_ALL_METADATA),
    generation: &["spec"],
    prepare,
    rechecks: Rechecks::WHOLE,
    validate_part: status,
    ..Row::CLUSTER
};

/// A write to the status changes nothing in the metadata but the record of that write.
fn prepare(object: &mut Value, write: Write) {
    if let (Some(old), WriteTarget::STATUS) = (write.old, write.target) {
        let managers = object.remove_field("metadata.managedFields");
        object.restore("metadata", old);
        object.put("metadata.managedFields", managers);
    }
}

fn status(object: At, _: &Value, _: &str) {
    let mut types = HashSet::new();
    for r#type in object.each("status.conditions").map(|condition| condition.field("type")) {
        r#type.unique(&mut types);
        r#type.required();
    }
}
