//! Validates the `metadata` of objects.

use coracle_api::Cause;
use coracle_api::names::Check;
use coracle_json::Value;

use super::labels::{validate_annotations, validate_labels};
use super::syntax::{dns_label, path_segment, qualified_name};
use super::{Cursor, causes};
use crate::{ValueExt, Write, WriteTarget};

/// Validates the metadata of a custom resource or a CRD.
pub fn validate_metadata(object: &Value, write: Write, namespaced: bool, name_check: Check) -> Vec<Cause> {
    causes(object, |object| {
        let metadata = object.field("metadata");
        let Some(old) = write.old else { return validate_object_meta(metadata, namespaced, name_check) };
        validate_before_update(metadata, old.at("metadata"), namespaced);
        if write.target == WriteTarget::Main {
            validate_update(metadata, old.at("metadata"));
        }
    })
}

/// Runs the generic checks that Kubernetes makes on every update before it calls the kind's own validation, which often
/// repeats them.
pub(crate) fn validate_before_update(metadata: Cursor, old: &Value, namespaced: bool) {
    validate_object_meta(metadata, namespaced, path_segment);
    validate_update(metadata, old);
}

/// Validates the metadata on its own, like `ValidateObjectMeta`.
pub(crate) fn validate_object_meta(metadata: Cursor, namespaced: bool, name_check: Check) {
    metadata.if_set("generateName", |prefix| prefix.check_syntax_of(&mask_trailing_dash(prefix.text()), name_check));
    let name = metadata.field("name");
    let namespace = metadata.field("namespace");
    name.missing_if(name.is_empty(), "name or generateName is required");
    name.check_syntax_if_set(name_check);
    if namespaced {
        namespace.require_syntax(dns_label);
    } else {
        namespace.forbid_if_set("not allowed on this type");
    }
    metadata.field("generation").non_negative();
    validate_contents(metadata);
    let finalizers = metadata.field("finalizers");
    finalizers.items().for_each(|each| each.reported_at(finalizers).check_syntax(qualified_name));
    let has = |name| finalizers.value.texts("").any(|each| each == name);
    finalizers
        .invalid_if(has("orphan") && has("foregroundDeletion"), "orphan and foregroundDeletion exclude each other");
}

/// Validates the metadata against the old metadata, like `ValidateObjectMetaUpdate`.
pub(crate) fn validate_update(metadata: Cursor, old: &Value) {
    let is_new = |finalizer| !old.texts("finalizers").any(|each| each == finalizer);
    if old.has("deletionTimestamp") && metadata.value.texts("finalizers").any(is_new) {
        metadata.field("finalizers").forbidden("no new finalizers can be added if the object is being deleted");
    }
    let generation = metadata.field("generation");
    generation.invalid_if(generation.int() < old.int("generation"), "must not be decremented");
    metadata.check_immutable(
        old,
        &["name", "namespace", "uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"],
    );
    validate_contents(metadata);
}

fn validate_contents(metadata: Cursor) {
    validate_labels(metadata.field("labels"));
    validate_annotations(metadata.field("annotations"));
    validate_owners(metadata.field("ownerReferences"));
    for entry in metadata.items_at("managedFields") {
        let operation = entry.field("operation");
        let encoding = entry.field("fieldsType");
        operation.invalid_if(!matches!(operation.text(), "Apply" | "Update"), "must be `Apply` or `Update`");
        encoding.invalid_if(!matches!(encoding.text(), "" | "FieldsV1"), "must be `FieldsV1`");
        entry.field("manager").max_bytes(128);
        entry.field("subresource").max_bytes(256);
    }
}

pub(crate) fn validate_owners(owners: Cursor) {
    let mut controlled = false;
    for owner in owners.value.list("") {
        let api_version = owner.text("apiVersion");
        let version = api_version.split_once('/').map_or(api_version, |(_, version)| version);
        owners.field("apiVersion").invalid_if(version.is_empty() || version.contains('/'), "version must not be empty");
        for field in ["kind", "name", "uid"] {
            owners.field(field).invalid_if(owner.text(field).is_empty(), "must not be empty");
        }
        owners.invalid_if(matches!(api_version, "v1" | "/v1") && owner.text("kind") == "Event", "an Event cannot own");
        if owner.flag("controller") {
            owners.invalid_if(controlled, "Only one reference can have Controller set to true");
            controlled = true;
        }
    }
}

/// Validates that a finalizer has a domain or is a standard one, as most built-in kinds require.
pub(crate) fn validate_finalizer_domain(finalizer: Cursor) {
    let name = finalizer.text();
    let known = name.contains('/') || matches!(name, "kubernetes" | "orphan" | "foregroundDeletion");
    finalizer.invalid_if(!known, "name is neither a standard finalizer name nor is it fully qualified");
}

/// Turns a name prefix into a name that can be validated. Like Kubernetes, it replaces a final dash and the character
/// before it with a letter.
pub(crate) fn mask_trailing_dash(prefix: &str) -> String {
    let mut stem = prefix.strip_suffix('-').unwrap_or_default().chars();
    stem.next_back().map_or(prefix.to_owned(), |_| format!("{}a", stem.as_str()))
}

/// Validates the metadata of a claim template, which may have only labels and annotations.
pub(crate) fn validate_claim_template(metadata: Cursor) {
    validate_labels(metadata.field("labels"));
    validate_annotations(metadata.field("annotations"));
    for (field, _) in metadata.value.map("").filter(|(field, _)| !matches!(*field, "labels" | "annotations")) {
        // Kubernetes derives these paths from the Go field names, which turns `UID` into `uID`.
        metadata.pseudo_field(if field == "uid" { "uID" } else { field }).forbidden("cannot be set");
    }
    for list in ["finalizers", "managedFields", "ownerReferences"].map(|list| metadata.field(list)) {
        list.forbidden_if(list.was_sent_empty(), "cannot be set");
    }
}
