//! The kinds CSIDriver, CSINode, CSIStorageCapacity and VolumeAttachment.

use std::collections::HashSet;

use coracle_api::{Cause, Gate, Profile, Version};
use coracle_json::Value;

use crate::column::{AGE, CREATED_AT, NAME, count, field, flag, joined, text};
use crate::groups::core::volume;
use crate::row::{MetadataChecks, Row, SPEC_AND_ALL_METADATA, SPEC_AND_METADATA, STATUS};
use crate::validation::labels::validate_selector;
use crate::validation::syntax::{dns_subdomain, qualified_name};
use crate::validation::{Cursor, warnings};
use crate::{ValueExt, Write};

pub(super) const DRIVER: Row = Row {
    name: "CSIDriver",
    plural: "csidrivers",
    returns_deleted: true,
    update_needs_version: true,
    defaults: &[("CSIDriver", default_driver)],
    profile_defaults: &[("CSIDriver", default_se_linux_mount)],
    // Unlike that of other kinds, a CSIDriver's generation starts at zero.
    prepare: |driver, write| {
        if let Some(old) = write.old.filter(|old| driver.differs("spec", old)) {
            driver.put("metadata.generation", old.int("metadata.generation").saturating_add(1));
        }
    },
    metadata_checks: MetadataChecks::UPDATE,
    validate: validate_driver,
    warn: warn_about_tokens,
    columns: &[
        NAME,
        flag("AttachRequired", "Whether its volumes are attached first.", "spec.attachRequired"),
        flag("PodInfoOnMount", "Whether it is told about the pod.", "spec.podInfoOnMount"),
        flag("StorageCapacity", "Whether it reports free space.", "spec.storageCapacity"),
        text("TokenRequests", "The audiences of the tokens that it gets.", |driver| {
            joined(driver.list("spec.tokenRequests").iter().map(|request| request.text("audience")), "<unset>")
        }),
        flag("RequiresRepublish", "Whether its volumes are refreshed.", "spec.requiresRepublish"),
        text("Modes", "The kinds of volume that it serves.", |it| {
            joined(it.texts("spec.volumeLifecycleModes"), "<none>")
        }),
        AGE,
    ],
    ..Row::CLUSTER
};

pub(super) const NODE: Row = Row {
    name: "CSINode",
    plural: "csinodes",
    returns_deleted: true,
    update_needs_version: true,
    metadata_checks: MetadataChecks { object_meta: 2, update: 0 },
    validate: validate_node,
    validates_twice: true,
    columns: &[NAME, count("Drivers", "How many drivers the node has.", "spec.drivers"), AGE],
    ..Row::CLUSTER
};

pub(super) const CAPACITY: Row = Row {
    name: "CSIStorageCapacity",
    plural: "csistoragecapacities",
    update_needs_version: true,
    validate: validate_capacity,
    warn: |capacity, _| {
        capacity.if_set("nodeTopology.matchLabels", warnings::node_labels);
        capacity.items_at("nodeTopology.matchExpressions").for_each(|each| warnings::node_label(each.field("key")));
    },
    columns: &[NAME, CREATED_AT],
    ..Row::NAMESPACED
};

pub(super) const ATTACHMENT: Row = Row {
    name: "VolumeAttachment",
    plural: "volumeattachments",
    subresources: &[STATUS],
    kept_on_status_update: SPEC_AND_METADATA,
    status_reset_fields: Some(SPEC_AND_ALL_METADATA),
    returns_deleted: true,
    update_needs_version: true,
    metadata_checks: MetadataChecks { object_meta: 2, update: 0 },
    subresource_metadata_checks: |_| MetadataChecks { object_meta: 2, update: 0 },
    validate: validate_attachment,
    validate_subresource: |attachment, _, _| {
        (0..runs_on_update(attachment.profile())).for_each(|_| validate_attachment_status(attachment.field("status")))
    },
    adjust: |row, profile| {
        if runs_on_update(profile) == 1 {
            row.metadata_checks = MetadataChecks::OBJECT_META;
            row.subresource_metadata_checks = |_| MetadataChecks::OBJECT_META;
        }
    },
    columns: &[
        NAME,
        field("Attacher", "The driver that attaches it.", "spec.attacher"),
        field("PV", "The volume.", "spec.source.persistentVolumeName"),
        field("Node", "The node.", "spec.nodeName"),
        flag("Attached", "Whether it is attached.", "status.attached"),
        AGE,
    ],
    ..Row::CLUSTER
};

fn default_driver(driver: &mut Value) {
    driver.set_default("spec.attachRequired", true);
    for option in ["spec.podInfoOnMount", "spec.storageCapacity", "spec.requiresRepublish"] {
        driver.set_default(option, false);
    }
    driver.set_default("spec.fsGroupPolicy", "ReadWriteOnceWithFSType");
    driver.set_default("spec.volumeLifecycleModes", vec!["Persistent"]);
}

fn default_se_linux_mount(driver: &mut Value, profile: Profile) {
    if profile.has(Gate::SELinuxMountReadWriteOncePod) {
        driver.set_default("spec.seLinuxMount", false);
    }
}

fn warn_about_tokens(driver: Cursor, write: Write) {
    let has_new_requests =
        driver.has("spec.tokenRequests") && driver.value.differs("spec.tokenRequests", driver.stored());
    let in_secrets = driver.field("spec.serviceAccountTokenInSecrets");
    if has_new_requests && !in_secrets.is_set() && write.profile.has(Gate::CSIServiceAccountTokenSecrets) {
        in_secrets.warn("is unset, so tokens are passed in the volume context, which drivers may log");
    }
}

fn validate_driver(driver: Cursor, write: Write) {
    let spec = driver.field("spec");
    spec.field("fsGroupPolicy").one_of(&["File", "None", "ReadWriteOnceWithFSType"]);
    let mut audiences = HashSet::new();
    for request in spec.items_at("tokenRequests") {
        if request.passes(|_| request.field("audience").unique(&mut audiences)) {
            request.if_set("expirationSeconds", |seconds| seconds.within(600..=1 << 32));
        }
    }
    if let Some(in_secrets) = spec.field_if_set("serviceAccountTokenInSecrets") {
        in_secrets.invalid_if(!spec.has("tokenRequests"), "may only be set together with tokenRequests");
    }
    if let Some(period) = spec.field_if_set("nodeAllocatableUpdatePeriodSeconds") {
        period.invalid_if(period.int() < 10, "must be greater than or equal to 10 seconds");
    }
    let modes = spec.field("volumeLifecycleModes");
    modes.items().for_each(|mode| mode.reported_at(modes).one_of(&["Persistent", "Ephemeral"]));
    if let Some(old) = write.old.map(|old| old.at("spec")) {
        let attaches = spec.field_as("attachRequired", "attachedRequired");
        attaches.invalid_if(spec.value.differs("attachRequired", old), "field is immutable");
        spec.check_immutable(old, &["volumeLifecycleModes"]);
    }
}

fn validate_node(node: Cursor, write: Write) {
    let mut names = HashSet::new();
    let before = write.old.map_or(&[][..], |old| old.list("spec.drivers"));
    let fixed: &[&str] =
        if write.profile.has(Gate::MutableCSINodeAllocatableCount) { &["nodeID", "topologyKeys"] } else { &[""] };
    for driver in node.items_at("spec.drivers") {
        let name = driver.field("name");
        let id = driver.field("nodeID");
        volume::validate_driver_name(name);
        id.required();
        id.invalid_if(id.len() > 256, "must be 256 characters or less");
        driver.field("allocatable.count").non_negative();
        name.unique(&mut names);
        let mut keys = HashSet::new();
        for key in driver.items_at("topologyKeys").map(|key| key.reported_at(driver)) {
            key.required();
            key.unique(&mut keys);
            key.check_syntax(qualified_name);
        }
        let has_changed = |old: &Value| fixed.iter().any(|field| driver.value.differs(field, old));
        let changed = before.iter().any(|old| old.text("name") == name.text() && has_changed(old));
        driver.reported_at(node.field("spec.drivers")).invalid_if(changed, "field is immutable");
    }
}

fn validate_capacity(capacity: Cursor, write: Write) {
    validate_selector(capacity.field("nodeTopology"));
    capacity.field("storageClassName").check_syntax(dns_subdomain);
    capacity.field("capacity").non_negative();
    if let Some(old) = write.old {
        capacity.check_immutable(old, &["nodeTopology", "storageClassName"]);
    }
}

/// Returns how often Kubernetes validates a VolumeAttachment on an update. Each run repeats the errors.
fn runs_on_update(profile: Profile) -> u8 {
    if profile.is_at_least(Version::V1_35) { 1 } else { 2 }
}

fn validate_attachment(attachment: Cursor, write: Write) {
    let spec = attachment.field("spec");
    (0..write.old.map_or(1, |_| runs_on_update(write.profile))).for_each(|_| validate_attachment_spec(spec));
    match write.old {
        Some(old) => attachment.check_immutable(old, &["spec"]),
        None => {
            volume::validate_driver_name(spec.field("attacher"));
            spec.if_set("source.persistentVolumeName", |name| name.check_syntax(dns_subdomain));
        }
    }
}

fn validate_attachment_spec(spec: Cursor) {
    let source = spec.field("source");
    spec.field("attacher").required();
    match (source.field_if_set("persistentVolumeName"), source.field_if_set("inlineVolumeSpec")) {
        (Some(name), None) => name.missing_if(name.is_empty(), ""),
        (None, Some(inline)) => volume::validate_inline_spec(inline),
        (None, None) => source.missing("must specify one of inlineVolumeSpec and persistentVolumeName"),
        _ => source.forbidden("must specify only one of inlineVolumeSpec and persistentVolumeName"),
    }
    spec.field("nodeName").check_syntax(dns_subdomain);
}

fn validate_attachment_status(status: Cursor) {
    const MAX_METADATA_BYTES: usize = 256 * 1024;
    let metadata = status.field("attachmentMetadata");
    if metadata.entries().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_METADATA_BYTES {
        metadata.report(Cause::too_long(metadata, MAX_METADATA_BYTES));
    }
    for error in ["attachError", "detachError"].map(|error| status.field(error)) {
        error.field("message").max_bytes(1024);
        error.field("errorCode").non_negative();
    }
}
