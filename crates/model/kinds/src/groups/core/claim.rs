//! The kind PersistentVolumeClaim.

use coracle_api::{Cause, Gate, Version};
use coracle_json::Value;

use super::resources;
use crate::column::{AGE, NAME, field, field_or, joined, or, text};
use crate::row::{MetadataChecks, Row, STATUS};
use crate::validation::labels::validate_selector;
use crate::validation::syntax::{dns_label, dns_subdomain, qualified_name};
use crate::validation::{Cursor, warnings};
use crate::{ValueExt, Write};

pub(super) const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
pub(super) const ATTRIBUTES_ARE_OFF: &str = "may not change while the VolumeAttributesClass feature gate is off";

pub(super) const ROW: Row = Row {
    name: "PersistentVolumeClaim",
    plural: "persistentvolumeclaims",
    short_names: &["pvc"],
    subresources: &[STATUS],
    returns_deleted: true,
    defaults: &[
        ("PersistentVolumeClaimSpec", |spec| {
            spec.set_default("volumeMode", "Filesystem");
            resources::round(spec, &["resources.limits", "resources.requests"]);
        }),
        ("PersistentVolumeClaim", |claim| {
            claim.set_default("status.phase", "Pending");
            resources::round(claim, &["status.capacity", "status.allocatedResources"]);
        }),
    ],
    prepare,
    metadata_checks: MetadataChecks::OBJECT_META_TWICE,
    adjust: Row::validate_once_since_1_35,
    validate,
    validate_subresource: validate_status,
    warn: |claim, _| {
        warnings::deprecated_annotation(claim, CLASS_ANNOTATION, "spec.storageClassName");
        warn_about_spec(claim.field("spec"));
    },
    columns: &[
        NAME,
        text("Status", "Its phase.", phase),
        field("Volume", "The volume that it is bound to.", "spec.volumeName"),
        text("Capacity", "How much its volume holds.", |claim| {
            or(claim.text("status.capacity.storage"), if claim.has("spec.volumeName") { "0" } else { "" })
        }),
        text("Access Modes", "How its volume can be mounted.", |claim| access_modes(claim.at("status"))),
        text("StorageClass", "Its storage class.", storage_class),
        field_or("VolumeAttributesClass", "Its attributes class.", "spec.volumeAttributesClassName", "<unset>"),
        AGE,
        field_or("VolumeMode", "Whether it is a file system or a device.", "spec.volumeMode", "<unset>").wide(),
    ],
    ..Row::NAMESPACED
};

/// Makes `dataSource` and `dataSourceRef` mirror each other. On its own, `dataSource` may name only a claim or a
/// snapshot.
fn prepare(claim: &mut Value, write: Write) {
    claim.set_default("status.phase", "Pending");
    drop_disabled_attributes_class(claim, write);
    let had_source = write.old.is_some_and(|old| old.has("spec.dataSourceRef"));
    let may_cross_namespaces = had_source || write.profile.has(Gate::CrossNamespaceVolumeDataSource);
    if !claim.text("spec.dataSourceRef.namespace").is_empty() && !may_cross_namespaces {
        claim.remove_field("spec.dataSourceRef");
    }
    let source = claim.at("spec.dataSource");
    let known = matches!(
        (source.text("apiGroup"), source.text("kind")),
        ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot")
    );
    if !known && !claim.has("spec.dataSourceRef") && !had_source {
        claim.remove_field("spec.dataSource");
    }
    claim.set_default("spec.dataSourceRef", claim.at("spec.dataSource").clone());
    if claim.text("spec.dataSourceRef.namespace").is_empty() {
        claim.set_default("spec.dataSource", claim.at("spec.dataSourceRef").clone());
    }
}

/// Drops the attributes class of a claim or a volume if its gate is off. The field table cannot say so, because claim
/// templates and inline volumes have the same types and keep the field.
pub(super) fn drop_disabled_attributes_class(object: &mut Value, write: Write) {
    const CLASS: &str = "spec.volumeAttributesClassName";
    if !write.profile.has(Gate::VolumeAttributesClass) && write.old.is_none_or(|old| !old.has(CLASS)) {
        object.remove_field(CLASS);
    }
}

pub(super) fn phase(object: &Value) -> String {
    if object.has("metadata.deletionTimestamp") { "Terminating" } else { object.text("status.phase") }.to_owned()
}

pub(super) fn access_modes(holder: &Value) -> String {
    let modes =
        [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];
    let held = modes.into_iter().filter(|(mode, _)| holder.texts("accessModes").any(|each| each == *mode));
    joined(held.map(|(_, short)| short), "")
}

pub(super) fn storage_class(object: &Value) -> String {
    let annotated = object.at("metadata.annotations")[CLASS_ANNOTATION].as_str();
    annotated.unwrap_or(object.text("spec.storageClassName")).to_owned()
}

fn validate(claim: Cursor, write: Write) {
    let Some(old) = write.old else { return validate_spec(claim.field("spec")) };
    // On an update Kubernetes 1.34 validates the spec twice. Any `apiGroup` passes if the old source had one.
    let runs = if write.profile.is_at_least(Version::V1_35) { 1 } else { 2 };
    (0..runs).for_each(|_| validate_spec_with(claim.field("spec"), !old.has("spec.dataSourceRef.apiGroup")));
    validate_update(claim, old);
}

/// Reports the warnings for the spec of a claim or of a claim template.
pub(crate) fn warn_about_spec(spec: Cursor) {
    for list in ["resources.requests", "resources.limits"] {
        warnings::whole_bytes(spec.field(list).key("storage"));
    }
}

/// Validates the spec of a claim or of a claim template.
pub(crate) fn validate_spec(spec: Cursor) {
    validate_spec_with(spec, true);
}

fn validate_spec_with(spec: Cursor, checks_group: bool) {
    validate_access_modes(spec.field("accessModes"));
    validate_selector(spec.field("selector"));
    let storage = spec.field_as("resources.requests.storage", "resources[storage]");
    if storage.required().is_some() {
        storage.positive();
    }
    spec.field("storageClassName").check_syntax_if_set(dns_subdomain);
    spec.field("volumeMode").one_of(&["Block", "Filesystem"]);
    for source in ["dataSource", "dataSourceRef"].into_iter().filter_map(|field| spec.field_if_set(field)) {
        source.require_fields(&["name", "kind"]);
        let is_core = source.field("apiGroup").is_empty();
        let foreign = is_core && source.value.text("kind") != "PersistentVolumeClaim";
        source.invalid_if(foreign, "with no apiGroup, the kind must be PersistentVolumeClaim");
        if checks_group {
            source.field("apiGroup").check_syntax_if_set(dns_subdomain);
        }
        source.field("namespace").check_syntax_if_set(dns_label);
    }
    if let (Some(source), Some(reference)) = (spec.field_if_set("dataSource"), spec.field_if_set("dataSourceRef")) {
        let differ = ["apiGroup", "kind", "name"].iter().any(|field| source.value.differs(field, reference.value));
        spec.invalid_if(differ || !reference.field("namespace").is_empty(), "dataSource must match dataSourceRef");
    }
    if spec.profile().has(Gate::VolumeAttributesClass) {
        spec.field("volumeAttributesClassName").check_syntax_if_set(dns_subdomain);
    }
}

pub(super) fn validate_access_modes(modes: Cursor) {
    const MODES: [&str; 4] = ["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"];
    modes.required();
    modes.items().for_each(|mode| mode.reported_at(modes).one_of(&MODES));
    let has = |mode: &str| modes.value.texts("").any(|each| each == mode);
    let shared = has("ReadWriteOncePod") && MODES[..3].iter().any(|mode| has(mode));
    modes.forbidden_if(shared, "may not use ReadWriteOncePod with other access modes");
}

fn validate_update(claim: Cursor, old: &Value) {
    const STORAGE: &str = "spec.resources.requests.storage";
    const ATTRIBUTES: &str = "spec.volumeAttributesClassName";
    let annotation = |claim: &Value| claim.at("metadata.annotations")[CLASS_ANNOTATION].clone();
    let class = claim.value.at("spec.storageClassName");
    let old_annotation = annotation(old);
    let mut allowed = old.clone();
    if !old.has("spec.volumeName") {
        allowed.restore("spec.volumeName", claim.value);
    }
    if !old.has("spec.storageClassName") && (old_annotation.is_null() || old_annotation == *class) {
        allowed.restore("spec.storageClassName", claim.value);
    }
    let moved_to_field =
        !old.has("spec.storageClassName") && old_annotation == *class && annotation(claim.value).is_null();
    let annotations = claim.field("metadata.annotations");
    let place = annotations.key(CLASS_ANNOTATION).reported_at(annotations.pseudo_field(CLASS_ANNOTATION));
    place.invalid_if(!moved_to_field && place.text() != old_annotation.text(""), "field is immutable");
    if claim.value.text("status.phase") == "Bound" {
        allowed.restore(STORAGE, claim.value);
        allowed.restore(ATTRIBUTES, claim.value);
    }
    claim.field("spec").forbidden_if(
        claim.value.differs("spec", &allowed),
        "spec is immutable after creation, apart from the requests and the attributes class of a bound claim",
    );
    let asked = claim.value.quantity(STORAGE);
    let shrinks = asked < old.quantity(STORAGE) && asked <= old.quantity("status.capacity.storage");
    claim.field(STORAGE).forbidden_if(shrinks, "field can not be less than status.capacity");
    claim.field("spec").with_root_path("").check_immutable(old.at("spec"), &["volumeMode"]);
    if !claim.profile().has(Gate::VolumeAttributesClass) {
        return claim.field(ATTRIBUTES).forbidden_if(claim.value.differs(ATTRIBUTES, old), ATTRIBUTES_ARE_OFF);
    }
    let in_use = old.has("status.currentVolumeAttributesClassName") && claim.value.differs(ATTRIBUTES, old);
    claim.field(ATTRIBUTES).forbidden_if(in_use && claim.field(ATTRIBUTES).is_empty(), "may not be unset once applied");
}

fn validate_status(claim: Cursor, _: &Value, _: &str) {
    claim.field("status.capacity").entries().for_each(|(_, amount)| amount.non_negative());
    let allocated = claim.field("status.allocatedResources");
    for (name, amount) in allocated.entries() {
        if allocated.passes(|list| validate_resource_name(name, list)) {
            amount.non_negative();
        }
    }
    let progress = claim.field("status.allocatedResourceStatuses");
    for (name, step) in progress.entries() {
        validate_resource_name(name, progress);
        step.reported_at(progress).one_of(&[
            "ControllerResizeInProgress",
            "ControllerResizeInfeasible",
            "NodeResizePending",
            "NodeResizeInProgress",
            "NodeResizeInfeasible",
        ]);
    }
}

/// Validates a resource name that is a key in the status of a claim.
fn validate_resource_name(name: &str, list: Cursor) {
    if list.passes(|list| list.check_syntax_of(name, qualified_name)) && resources::is_native(name) && name != "storage"
    {
        list.report(Cause::not_supported(list, name, &["storage"]));
    }
}
