//! Namespace.

use coracle_json::Value;

use crate::toolkit::column::{AGE, NAME, field};
use crate::toolkit::metadata::finalizer_domain;
use crate::toolkit::syntax::{dns_label, qualified_name};
use crate::toolkit::{At, Row, STATUS, ValueExt};
use crate::{Subresource, Write, WriteTarget};

pub(super) const ROW: Row = Row {
    name: "Namespace",
    plural: "namespaces",
    short_names: &["ns"],
    subresources: &[Subresource::Fields("finalize"), STATUS],
    returns_deleted: true,
    deletes_collection: false,
    defaults: &[("Namespace", default)],
    prepare,
    name_check: dns_label,
    validate: |namespace, _| {
        let finalizers = namespace.field("spec.finalizers");
        finalizers.items().for_each(|each| finalizer(each.reported_at(finalizers)));
    },
    validate_part,
    selects_by_namespace: false,
    fields: &[("status.phase", |namespace| namespace.text("status.phase").into())],
    columns: &[NAME, field("Status", "Active, or Terminating.", "status.phase"), AGE],
    ..Row::CLUSTER
};

fn default(namespace: &mut Value) {
    namespace.set_default("status.phase", "Active");
    if let Some(name) = namespace.at("metadata.name").as_str().map(Value::from) {
        namespace["metadata"]["labels"]["kubernetes.io/metadata.name"] = name;
    }
}

fn prepare(namespace: &mut Value, write: Write) {
    match write.old {
        None if namespace.texts("spec.finalizers").all(|each| each != "kubernetes") => {
            namespace.append("spec.finalizers", "kubernetes".into());
        }
        Some(old) if write.target == WriteTarget::Main => namespace.restore("spec.finalizers", old),
        _ => {}
    }
    // By now a generated name is known.
    default(namespace);
}

fn finalizer(name: At) {
    name.syntax(qualified_name);
    finalizer_domain(name);
}

fn validate_part(namespace: At, _: &Value, part: &str) {
    if part == "finalize" {
        return namespace.each("spec.finalizers").for_each(finalizer);
    }
    let phase = namespace.field_as("status.phase", "status.Phase");
    let expected = if namespace.has("metadata.deletionTimestamp") { "Terminating" } else { "Active" };
    phase.invalid_if(phase.text() != expected, "must be Terminating once the namespace is deleted, and Active before");
}
