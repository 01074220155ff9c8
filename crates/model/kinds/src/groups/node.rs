//! `node.k8s.io`.

use std::collections::HashSet;

use super::core::pod::spec::tolerations;
use super::core::resources;
use crate::Write;
use crate::toolkit::column::{AGE, NAME, field};
use crate::toolkit::labels::labels;
use crate::toolkit::syntax::dns_label;
use crate::toolkit::{At, Group, Row, ValueExt, warnings};

pub(super) const GROUP: Group =
    Group { name: "node.k8s.io", version: "v1", package: "api.node.v1", rows: &[RUNTIME_CLASS] };

const RUNTIME_CLASS: Row = Row {
    name: "RuntimeClass",
    plural: "runtimeclasses",
    creates_on_update: true,
    update_needs_version: true,
    bare_finalizers: true,
    validate,
    warn: |class, _| class.when("scheduling.nodeSelector", warnings::node_labels),
    columns: &[NAME, field("Handler", "The runtime configuration that it names.", "handler"), AGE],
    ..Row::CLUSTER
};

fn validate(class: At, write: Write) {
    class.field("handler").syntax(dns_label);
    let overhead = class.field("overhead");
    resources::list(overhead.field_as("podFixed", "limits"), |name, at| at.syntax_of(name, resources::container_name));
    resources::huge_pages_need_more(overhead, &["podFixed"]);
    labels(class.field("scheduling.nodeSelector"));
    tolerations(class.field_as("scheduling.tolerations", "scheduling.tolerations.tolerations"));
    let mut seen = HashSet::new();
    for toleration in class.each("scheduling.tolerations") {
        let identity = ["key", "operator", "value", "effect"].map(|field| toleration.value.text(field));
        toleration.unique_by(identity, &mut seen);
    }
    if let Some(old) = write.old {
        class.keeps(old, &["handler"]);
    }
}
