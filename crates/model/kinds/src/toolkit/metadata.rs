//! The rules for every object's `metadata`.

use coracle_api::Cause;
use coracle_api::names::Check;
use coracle_json::Value;

use super::labels::{annotations, labels};
use super::syntax::{dns_label, path_segment, qualified_name};
use super::{At, ValueExt, causes};
use crate::{Write, WriteTarget};

/// What is wrong with the metadata of a custom resource, or of its definition.
pub fn validate_metadata(object: &Value, write: Write, namespaced: bool, name_check: Check) -> Vec<Cause> {
    causes(object, |object| {
        let metadata = object.field("metadata");
        let Some(old) = write.old else { return whole(metadata, namespaced, name_check) };
        of_any_update(metadata, old.at("metadata"), namespaced);
        if write.target == WriteTarget::Main {
            transition(metadata, old.at("metadata"));
        }
    })
}

/// What Kubernetes checks on an update before it asks the kind, which often checks the same again.
pub(crate) fn of_any_update(metadata: At, old: &Value, namespaced: bool) {
    whole(metadata, namespaced, path_segment);
    transition(metadata, old);
}

pub(crate) fn whole(metadata: At, namespaced: bool, name_check: Check) {
    metadata.when("generateName", |prefix| prefix.syntax_of(&completed(prefix.text()), name_check));
    let (name, namespace) = (metadata.field("name"), metadata.field("namespace"));
    name.missing_if(name.is_empty(), "name or generateName is required");
    name.may_be(name_check);
    if namespaced {
        namespace.needs(dns_label);
    } else {
        namespace.absent("not allowed on this type");
    }
    metadata.field("generation").non_negative();
    contents(metadata);
    let finalizers = metadata.field("finalizers");
    finalizers.items().for_each(|each| each.reported_at(finalizers).syntax(qualified_name));
    let has = |name| finalizers.value.texts("").any(|each| each == name);
    finalizers
        .invalid_if(has("orphan") && has("foregroundDeletion"), "orphan and foregroundDeletion exclude each other");
}

pub(crate) fn transition(metadata: At, old: &Value) {
    let is_new = |finalizer| !old.texts("finalizers").any(|each| each == finalizer);
    if old.has("deletionTimestamp") && metadata.value.texts("finalizers").any(is_new) {
        metadata.field("finalizers").forbidden("no new finalizers can be added if the object is being deleted");
    }
    let generation = metadata.field("generation");
    generation.invalid_if(generation.int() < old.int("generation"), "must not be decremented");
    metadata.keeps(
        old,
        &["name", "namespace", "uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"],
    );
    contents(metadata);
}

fn contents(metadata: At) {
    labels(metadata.field("labels"));
    annotations(metadata.field("annotations"));
    owners(metadata.field("ownerReferences"));
    for entry in metadata.each("managedFields") {
        let (operation, encoding) = (entry.field("operation"), entry.field("fieldsType"));
        operation.invalid_if(!matches!(operation.text(), "Apply" | "Update"), "must be `Apply` or `Update`");
        encoding.invalid_if(!matches!(encoding.text(), "" | "FieldsV1"), "must be `FieldsV1`");
        entry.field("manager").max_bytes(128);
        entry.field("subresource").max_bytes(256);
    }
}

pub(crate) fn owners(owners: At) {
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

/// Most built-in kinds want a domain on any finalizer but Kubernetes' own.
pub(crate) fn finalizer_domain(finalizer: At) {
    let name = finalizer.text();
    let known = name.contains('/') || matches!(name, "kubernetes" | "orphan" | "foregroundDeletion");
    finalizer.invalid_if(!known, "name is neither a standard finalizer name nor is it fully qualified");
}

/// A name that a prefix could grow into. Like Kubernetes, this trades a final dash and what precedes it for a letter.
pub(crate) fn completed(prefix: &str) -> String {
    let mut stem = prefix.strip_suffix('-').unwrap_or_default().chars();
    stem.next_back().map_or(prefix.to_owned(), |_| format!("{}a", stem.as_str()))
}

/// The metadata of a template for claims, which may have only labels and annotations.
pub(crate) fn of_claim_template(metadata: At) {
    labels(metadata.field("labels"));
    annotations(metadata.field("annotations"));
    for (field, _) in metadata.value.map("").filter(|(field, _)| !matches!(*field, "labels" | "annotations")) {
        // Kubernetes derives these paths from the names of Go fields.
        metadata.field(if field == "uid" { "uID" } else { field }).forbidden("cannot be set");
    }
    for list in ["finalizers", "managedFields", "ownerReferences"].map(|list| metadata.field(list)) {
        list.forbidden_if(list.was_sent_empty(), "cannot be set");
    }
}
