//! The kind Namespace.

use coracle_json::Value;

use crate::column::{AGE, NAME, field};
use crate::row::{Row, STATUS};
use crate::validation::Cursor;
use crate::validation::metadata::validate_finalizer_domain;
use crate::validation::syntax::{dns_label, qualified_name};
use crate::{Subresource, ValueExt, Write, WriteTarget};

pub(super) const ROW: Row = Row {
    name: "Namespace",
    plural: "namespaces",
    short_names: &["ns"],
    subresources: &[Subresource::Fields("finalize"), STATUS],
    returns_deleted: true,
    deletes_collection: false,
    defaults: &[("Namespace", set_defaults)],
    prepare,
    name_check: dns_label,
    validate: |namespace, _| {
        let finalizers = namespace.field("spec.finalizers");
        finalizers.items().for_each(|each| validate_finalizer(each.reported_at(finalizers)));
    },
    validate_subresource,
    selects_by_namespace: false,
    fields: &[("status.phase", |namespace| namespace.text("status.phase").into())],
    columns: &[NAME, field("Status", "Active, or Terminating.", "status.phase"), AGE],
    ..Row::CLUSTER
};

fn set_defaults(namespace: &mut Value) {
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
    // Default again, because a generated name was not known the first time and the name label needs it.
    set_defaults(namespace);
}

fn validate_finalizer(name: Cursor) {
    name.check_syntax(qualified_name);
    validate_finalizer_domain(name);
}

fn validate_subresource(namespace: Cursor, _: &Value, subresource: &str) {
    if subresource == "finalize" {
        return namespace.items_at("spec.finalizers").for_each(validate_finalizer);
    }
    let phase = namespace.field_as("status.phase", "status.Phase");
    let expected = if namespace.has("metadata.deletionTimestamp") { "Terminating" } else { "Active" };
    phase.invalid_if(phase.text() != expected, "must be Terminating once the namespace is deleted, and Active before");
}
