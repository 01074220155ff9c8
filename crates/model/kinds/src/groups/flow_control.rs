//! The API group `flowcontrol.apiserver.k8s.io`.

mod priority_level;
mod schema;

use std::collections::HashSet;

use coracle_json::Value;

use crate::row::{Group, MetadataChecks, Row, SPEC_AND_ALL_METADATA, STATUS};
use crate::validation::Cursor;
use crate::{ValueExt, Write, WriteTarget};

pub(super) const GROUP: Group = Group {
    name: "flowcontrol.apiserver.k8s.io",
    version: "v1",
    package: "api.flowcontrol.v1",
    rows: &[schema::ROW, priority_level::ROW],
};

/// The settings that both kinds share.
const ROW: Row = Row {
    subresources: &[STATUS],
    status_reset_fields: Some(SPEC_AND_ALL_METADATA),
    generation: &["spec"],
    prepare,
    metadata_checks: MetadataChecks::OBJECT_META,
    validate_subresource: validate_status,
    ..Row::CLUSTER
};

/// A status update changes nothing in the metadata except `managedFields`.
fn prepare(object: &mut Value, write: Write) {
    if let (Some(old), WriteTarget::STATUS) = (write.old, write.target) {
        let managers = object.remove_field("metadata.managedFields");
        object.restore("metadata", old);
        object.put("metadata.managedFields", managers);
    }
}

fn validate_status(object: Cursor, _: &Value, _: &str) {
    let mut types = HashSet::new();
    for r#type in object.items_at("status.conditions").map(|condition| condition.field("type")) {
        r#type.unique(&mut types);
        r#type.required();
    }
}
