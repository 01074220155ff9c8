//! The API group `events.k8s.io`. It serves the core group's events under other field names, with stricter validation.

use coracle_api::ResourceId;
use coracle_json::Value;

use super::core::event;
use crate::row::{Group, MetadataChecks, Row};
use crate::validation::Cursor;
use crate::validation::syntax::dns_subdomain;
use crate::{ValueExt, Write};

pub(super) const GROUP: Group =
    Group { name: "events.k8s.io", version: "v1", package: "api.events.v1", rows: &[EVENT] };

/// The name of each renamed field in this group and in the core group.
const RENAMED: [(&str, &str); 7] = [
    ("regarding", "involvedObject"),
    ("note", "message"),
    ("reportingController", "reportingComponent"),
    ("deprecatedSource", "source"),
    ("deprecatedFirstTimestamp", "firstTimestamp"),
    ("deprecatedLastTimestamp", "lastTimestamp"),
    ("deprecatedCount", "count"),
];

const EVENT: Row = Row {
    stored_as: Some(&ResourceId::of("", "v1", "events")),
    name_check: dns_subdomain,
    allows_unqualified_finalizers: false,
    metadata_checks: MetadataChecks::UPDATE,
    validate,
    to_stored: |event| convert(event, RENAMED, "api.core.v1.Event"),
    to_served: |event| convert(event, RENAMED.map(|(here, core)| (core, here)), "api.events.v1.Event"),
    // Selectable fields are computed from the stored core form, so this group's field labels are aliases of the core
    // ones.
    fields: &[],
    field_aliases: &[
        ("reason", "reason"),
        ("type", "type"),
        ("regarding.kind", "involvedObject.kind"),
        ("regarding.namespace", "involvedObject.namespace"),
        ("regarding.name", "involvedObject.name"),
        ("regarding.uid", "involvedObject.uid"),
        ("regarding.apiVersion", "involvedObject.apiVersion"),
        ("regarding.resourceVersion", "involvedObject.resourceVersion"),
        ("regarding.fieldPath", "involvedObject.fieldPath"),
        ("reportingController", "reportingComponent"),
    ],
    ..event::ROW
};

fn convert(event: &mut Value, names: [(&str, &str); 7], r#type: &str) {
    for (from, to) in names {
        let value = event.remove_field(from);
        event.put(to, value);
    }
    // The groups differ in which empty fields they write. Renaming cannot cause a type error, so the result is ignored.
    if let Some(schema) = coracle_schema::builtin::find(r#type) {
        coracle_schema::normalise(schema, event).ok();
    }
}

fn validate(event: Cursor, write: Write) {
    event::validate(event, "regarding", "reportingController", "note");
    if let Some(series) =
        event.field_if_set("series").filter(|_| write.old.is_none_or(|old| event.value.differs("series", old)))
    {
        series.field("count").invalid_if(series.value.int("count") < 2, "should be at least 2");
        series.field("lastObservedTime").required();
    }
    let Some(old) = write.old else {
        event.field("eventTime").required();
        let r#type = event.field("type");
        r#type.invalid_if(!matches!(r#type.text(), "Normal" | "Warning"), "must be Normal or Warning");
        for (here, core) in &RENAMED[3..] {
            let field = event.field_as(here, core);
            field.invalid_if(!field.is_empty(), "needs to be unset");
        }
        return;
    };
    // Kubernetes checks `reason` twice.
    event.check_immutable(
        old,
        &["reason", "reason", "type", "eventTime", "action", "related", "reportingInstance", "reportingController"],
    );
    for (here, core) in RENAMED.into_iter().filter(|(here, _)| *here != "reportingController") {
        event.field_as(here, core).check_immutable(old.at(here), &[""]);
    }
}
