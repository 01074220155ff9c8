//! The API group `node.k8s.io`, whose only kind is RuntimeClass.

use std::collections::HashSet;

use coracle_api::Version;

use super::core::pod::spec::validate_tolerations_with;
use super::core::resources;
use crate::column::{AGE, NAME, field};
use crate::row::{Group, Row};
use crate::validation::labels::validate_labels;
use crate::validation::syntax::dns_label;
use crate::validation::{Cursor, warnings};
use crate::{ValueExt, Write};

pub(super) const GROUP: Group =
    Group { name: "node.k8s.io", version: "v1", package: "api.node.v1", rows: &[RUNTIME_CLASS] };

const RUNTIME_CLASS: Row = Row {
    name: "RuntimeClass",
    plural: "runtimeclasses",
    creates_on_update: true,
    update_needs_version: true,
    allows_unqualified_finalizers: true,
    validate,
    warn: |class, _| class.if_set("scheduling.nodeSelector", warnings::node_labels),
    columns: &[NAME, field("Handler", "The runtime configuration that it names.", "handler"), AGE],
    ..Row::CLUSTER
};

fn validate(class: Cursor, write: Write) {
    class.field("handler").check_syntax(dns_label);
    let overhead = class.field("overhead");
    resources::validate_list(overhead.field_as("podFixed", "limits"), |name, at| {
        at.check_syntax_of(name, resources::container_name)
    });
    resources::validate_huge_pages(overhead, &["podFixed"]);
    validate_labels(class.field("scheduling.nodeSelector"));
    let tolerations = if write.profile.is_at_least(Version::V1_35) {
        class.field("scheduling.tolerations")
    } else {
        class.field_as("scheduling.tolerations", "scheduling.tolerations.tolerations")
    };
    validate_tolerations_with(tolerations, false);
    let mut seen = HashSet::new();
    for toleration in class.items_at("scheduling.tolerations") {
        let identity = ["key", "operator", "value", "effect"].map(|field| toleration.value.text(field));
        toleration.unique_by(identity, &mut seen);
    }
    if let Some(old) = write.old {
        class.check_immutable(old, &["handler"]);
    }
}
