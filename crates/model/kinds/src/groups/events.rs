//! `events.k8s.io`: a second view of the core group's events, with stricter rules.

use coracle_api::ResourceId;
use coracle_json::Value;

use super::core::event;
use crate::Write;
use crate::toolkit::syntax::dns_subdomain;
use crate::toolkit::{At, Group, Rechecks, Row, ValueExt};

pub(super) const GROUP: Group =
    Group { name: "events.k8s.io", version: "v1", package: "api.events.v1", rows: &[EVENT] };

/// Each field's name here, and in the core group.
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
    bare_finalizers: false,
    rechecks: Rechecks::TRANSITION,
    validate,
    to_stored: |event| convert(event, RENAMED, "api.core.v1.Event"),
    to_served: |event| convert(event, RENAMED.map(|(here, core)| (core, here)), "api.events.v1.Event"),
    // The core group's labels are not this group's, and it is the core group's fields that are stored for selectors.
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
    // The groups differ in which empty fields they show. Renaming leaves no type wrong.
    if let Some(schema) = coracle_schema::builtin::find(r#type) {
        coracle_schema::normalise(schema, event).ok();
    }
}

fn validate(event: At, write: Write) {
    event::validate(event, "regarding", "reportingController", "note");
    if let Some(series) =
        event.given("series").filter(|_| write.old.is_none_or(|old| event.value.differs("series", old)))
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
    // Kubernetes checks the reason twice.
    event.keeps(
        old,
        &["reason", "reason", "type", "eventTime", "action", "related", "reportingInstance", "reportingController"],
    );
    for (here, core) in RENAMED.into_iter().filter(|(here, _)| *here != "reportingController") {
        event.field_as(here, core).keeps(old.at(here), &[""]);
    }
}
