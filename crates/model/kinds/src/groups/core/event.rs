//! The core kind Event. Events of `events.k8s.io` are stored in this form too.

use coracle_api::Time;
use coracle_json::Value;

use crate::ValueExt;
use crate::column::{NAME, age_of, any, field, or, text, timed};
use crate::row::{MetadataChecks, Row};
use crate::validation::Cursor;
use crate::validation::syntax::{dns_subdomain, path_segment, qualified_name};

pub(crate) const ROW: Row = Row {
    name: "Event",
    plural: "events",
    short_names: &["ev"],
    creates_on_update: true,
    name_check: path_segment,
    allows_unqualified_finalizers: true,
    metadata_checks: MetadataChecks::NONE,
    validate: |event, _| validate(event, "involvedObject", "reportingComponent", "message"),
    fields: &[
        ("involvedObject.kind", |event| event.text("involvedObject.kind").into()),
        ("involvedObject.namespace", |event| event.text("involvedObject.namespace").into()),
        ("involvedObject.name", |event| event.text("involvedObject.name").into()),
        ("involvedObject.uid", |event| event.text("involvedObject.uid").into()),
        ("involvedObject.apiVersion", |event| event.text("involvedObject.apiVersion").into()),
        ("involvedObject.resourceVersion", |event| event.text("involvedObject.resourceVersion").into()),
        ("involvedObject.fieldPath", |event| event.text("involvedObject.fieldPath").into()),
        ("reason", |event| event.text("reason").into()),
        ("reportingComponent", |event| event.text("reportingComponent").into()),
        ("source", |event| or(event.text("source.component"), event.text("reportingComponent"))),
        ("type", |event| event.text("type").into()),
    ],
    columns: &[
        timed("Last Seen", "How long ago it last happened.", last_seen),
        field("Type", "Normal or Warning.", "type"),
        field("Reason", "Why it happened, in one word.", "reason"),
        text("Object", "What it is about.", object_column),
        text("Subobject", "The part of that object.", |event| {
            either_field(event, "involvedObject.fieldPath", "regarding.fieldPath")
        })
        .wide(),
        text("Source", "Who reported it.", source_column).wide(),
        text("Message", "What happened.", |event| either_field(event, "message", "note").trim().into()),
        timed("First Seen", "How long ago it first happened.", first_seen).wide(),
        any("Count", "How often it happened.", |event| {
            let count = ["series.count", "count", "deprecatedCount"].into_iter().find(|path| event.has(path));
            count.map_or(1, |path| event.int(path)).into()
        })
        .wide(),
        NAME.wide(),
    ],
    ..Row::NAMESPACED
};

/// Applies the core group's validation. The arguments name the three fields that the two groups call differently.
pub(crate) fn validate(event: Cursor, subject: &str, reporter: &'static str, message: &str) {
    let own = event.value.text("metadata.namespace");
    let of_subject = event.field_as(subject, "involvedObject").field("namespace");
    let detail = "does not match event.namespace";
    if !event.has("eventTime") {
        of_subject.invalid_if(own != or(of_subject.text(), "default"), detail);
    } else {
        of_subject.invalid_if(of_subject.is_empty() && !matches!(own, "default" | "kube-system"), detail);
        let reporter = event.field(reporter);
        reporter.required();
        reporter.check_syntax(qualified_name);
        for field in
            ["reportingInstance", "action", "reason"].into_iter().filter_map(|each| event.field(each).required())
        {
            field.invalid_if(field.len() > 128, "can have at most 128 characters");
        }
        let message = event.field_as(message, "message");
        message.invalid_if(message.len() > 1024, "can have at most 1024 characters");
    }
    event.field_as("metadata.namespace", "namespace").check_syntax(dns_subdomain);
}

/// Reads a field by its name in either group, because both groups use these columns.
fn either_field(event: &Value, core: &str, newer: &str) -> String {
    or(event.text(core), event.text(newer))
}

fn age_of_first(event: &Value, paths: &[&str], now: Time) -> Option<String> {
    paths.iter().find(|path| event.has(path)).map(|path| age_of(event, path, now))
}

fn first_seen(event: &Value, now: Time) -> String {
    age_of_first(event, &["firstTimestamp", "deprecatedFirstTimestamp"], now)
        .unwrap_or_else(|| age_of(event, "eventTime", now))
}

fn last_seen(event: &Value, now: Time) -> String {
    age_of_first(event, &["series.lastObservedTime", "lastTimestamp", "deprecatedLastTimestamp"], now)
        .unwrap_or_else(|| first_seen(event, now))
}

fn object_column(event: &Value) -> String {
    let kind = either_field(event, "involvedObject.kind", "regarding.kind").to_lowercase();
    match either_field(event, "involvedObject.name", "regarding.name").as_str() {
        "" => kind,
        name => format!("{kind}/{name}"),
    }
}

fn source_column(event: &Value) -> String {
    let component = either_field(event, "source.component", "deprecatedSource.component");
    let component = or(&component, &either_field(event, "reportingComponent", "reportingController"));
    match or(&either_field(event, "source.host", "deprecatedSource.host"), event.text("reportingInstance")).as_str() {
        "" => component,
        instance => format!("{component}, {instance}"),
    }
}
