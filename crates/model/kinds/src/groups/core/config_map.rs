//! ConfigMap.

use coracle_api::Cause;
use coracle_json::Value;

use crate::Write;
use crate::toolkit::column::{AGE, NAME, any};
use crate::toolkit::syntax::data_key;
use crate::toolkit::{At, Row, ValueExt};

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

fn validate(map: At, write: Write) {
    frozen(map, write, &["immutable", "data"], "binaryData");
    let mut bytes = 0;
    for (key, entry) in map.field("data").entries() {
        entry.syntax_of(key, data_key);
        if map.value.at("binaryData").get(key).is_some() {
            entry.report(Cause::invalid(entry, key, "duplicate of key present in binaryData"));
        }
        bytes += entry.len();
    }
    for (key, entry) in map.field("binaryData").entries() {
        entry.syntax_of(key, data_key);
        bytes += decoded_length(entry.value);
    }
    limit_size(map.key(""), bytes);
}

pub(super) fn decoded_length(base64: &Value) -> usize {
    base64.text("").trim_end_matches('=').len() * 3 / 4
}

pub(super) fn limit_size(place: At, bytes: usize) {
    if bytes > MAX_BYTES {
        place.report(Cause::too_long(place, MAX_BYTES));
    }
}

/// Once `immutable` is set, these fields and the map of `bytes` stay. To Kubernetes, `{}` for that map is a change.
pub(super) fn frozen(object: At, write: Write, fields: &[&'static str], bytes: &'static str) {
    let Some(old) = write.old.filter(|old| old.flag("immutable")) else { return };
    for field in fields.iter().copied().chain([bytes]) {
        let changed = object.value.differs(field, old) || (field == bytes && object.field(field).was_sent_empty());
        object.field(field).forbidden_if(changed, "field is immutable when `immutable` is set");
    }
}
