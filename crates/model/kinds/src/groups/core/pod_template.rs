//! The kind PodTemplate.

use super::pod;
use crate::column::{self, NAME, text};
use crate::groups::apps::workload::{CONTAINERS, IMAGES, has_new_spec};
use crate::row::{MetadataChecks, Row};

pub(super) const ROW: Row = Row {
    name: "PodTemplate",
    plural: "podtemplates",
    returns_deleted: true,
    generation: &["template"],
    keep_extensions: |object, old| pod::keep_extensions(object, old, "template.spec"),
    metadata_checks: MetadataChecks::UPDATE,
    validate: |object, _| pod::spec::validate_template(object.field("template")),
    warn: |object, write| {
        if has_new_spec(object, write) {
            pod::warnings::warn_about_template(object.field("template"));
        }
    },
    columns: &[
        NAME,
        CONTAINERS.narrow(),
        IMAGES.narrow(),
        text("Pod Labels", "The labels that its pods get.", |object| {
            column::labels(object.at("template.metadata.labels"))
        }),
    ],
    ..Row::NAMESPACED
};
