//! The kind ReplicationController, which is like a ReplicaSet whose selector is a map of labels.

use coracle_json::Value;

use crate::ValueExt;
use crate::column::{self, AGE, NAME, text};
use crate::groups::apps::replica_set;
use crate::groups::apps::workload::{self, CONTAINERS, IMAGES};
use crate::row::{MetadataChecks, Row};
use crate::validation::Cursor;

pub(super) const ROW: Row = Row {
    name: "ReplicationController",
    plural: "replicationcontrollers",
    short_names: &["rc"],
    defaults: &[("ReplicationController", set_defaults)],
    metadata_checks: MetadataChecks::BOTH,
    validate: |controller, write| workload::validate_twice_on_update(controller.field("spec"), write, validate_spec),
    // On an update, Kubernetes warns about the old template and not the new one.
    warn: |controller, write| match write.old {
        None => workload::warn(controller, write),
        Some(old) if workload::has_new_spec(controller, write) => {
            controller
                .field("spec.template")
                .check_value(old.at("spec.template"), super::pod::warnings::warn_about_template);
        }
        Some(_) => {}
    },
    fields: &[("status.replicas", |controller| controller.int("status.replicas").to_string())],
    columns: &[
        NAME,
        replica_set::DESIRED,
        replica_set::CURRENT,
        replica_set::READY,
        AGE,
        CONTAINERS,
        IMAGES,
        text("Selector", "Which pods are its own.", |controller| column::labels(controller.at("spec.selector"))).wide(),
    ],
    ..replica_set::ROW
};

fn set_defaults(controller: &mut Value) {
    controller.set_default("spec.replicas", 1);
    for path in ["spec.selector", "metadata.labels"] {
        controller.set_default(path, controller.at("spec.template.metadata.labels").clone());
    }
}

fn validate_spec(spec: Cursor) {
    spec.field("replicas").non_negative();
    spec.field("minReadySeconds").non_negative();
    spec.field("selector").required();
    let Some(template) = spec.field("template").required() else { return };
    let labels = template.field("metadata.labels");
    let matches = spec.value.map("selector").all(|(key, value)| labels.value[key] == *value);
    labels.invalid_if(!matches, "`selector` does not match template `labels`");
    workload::validate_long_running_template(template);
}
