//! The kind ConfigMap.

use coracle_api::Cause;
use coracle_json::Value;

use crate::column::{AGE, NAME, any};
use crate::row::Row;
use crate::validation::Cursor;
use crate::validation::syntax::data_key;
use crate::{ValueExt, Write};

const MAX_BYTES: usize = 1024 * 1024;

pub(super) const ROW: Row = Row {
    name: "ConfigMap",
    plural: "configmaps",
    short_names: &["cm"],
    validate,
    columns: &[
        NAME,
        any("Data", "How many keys it has.", |map| (map.map("data").count() + map.map("binaryData").count()).into()),
        AGE,
    ],
    ..Row::NAMESPACED
};

fn validate(map: Cursor, write: Write) {
    validate_immutable(map, write, &["immutable", "data"], "binaryData");
    let mut bytes = 0;
    for (key, entry) in map.field("data").entries() {
        entry.check_syntax_of(key, data_key);
        if map.value.at("binaryData").get(key).is_some() {
            entry.report(Cause::invalid(entry, key, "duplicate of key present in binaryData"));
        }
        bytes += entry.len();
    }
    for (key, entry) in map.field("binaryData").entries() {
        entry.check_syntax_of(key, data_key);
        bytes += decoded_length(entry.value);
    }
    validate_total_size(map.key(""), bytes);
}

pub(super) fn decoded_length(base64: &Value) -> usize {
    base64.text("").trim_end_matches('=').len() * 3 / 4
}

pub(super) fn validate_total_size(place: Cursor, bytes: usize) {
    if bytes > MAX_BYTES {
        place.report(Cause::too_long(place, MAX_BYTES));
    }
}

/// Validates that `fields` and the map `bytes` do not change once `immutable` is set. Kubernetes counts sending `{}`
/// for that map as a change.
pub(super) fn validate_immutable(object: Cursor, write: Write, fields: &[&'static str], bytes: &'static str) {
    let Some(old) = write.old.filter(|old| old.flag("immutable")) else { return };
    for field in fields.iter().copied().chain([bytes]) {
        let changed = object.value.differs(field, old) || (field == bytes && object.field(field).was_sent_empty());
        object.field(field).forbidden_if(changed, "field is immutable when `immutable` is set");
    }
}
