//! Validates the source of a PersistentVolume. Most sources have the same rules as in a pod.

use coracle_json::Value;

use crate::ValueExt;
use crate::groups::core::pod::{storage, volume};
use crate::validation::Cursor;
use crate::validation::syntax::{dns_label, dns_subdomain, no_backsteps};

/// The sources, separated by spaces. If a volume has two, the later one here is reported.
const SOURCES: &str = "hostPath gcePersistentDisk awsElasticBlockStore glusterfs flocker nfs rbd quobyte cephfs iscsi \
    cinder fc flexVolume azureFile vsphereVolume photonPersistentDisk portworxVolume azureDisk scaleIO local storageos csi";

pub(super) fn validate(spec: Cursor, volume_name: &str, has_node_affinity: bool) {
    let mut present = SOURCES.split(' ').filter(|name| spec.has(name));
    let Some(first) = present.next() else { return spec.missing("must specify a volume type") };
    validate_source(first, spec, volume_name);
    spec.field("nodeAffinity")
        .missing_if(first == "local" && !has_node_affinity, "Local volume requires node affinity");
    for extra in present {
        match extra {
            // Kubernetes allows this source together with another one.
            "flexVolume" => validate_source(extra, spec, volume_name),
            "cephfs" => spec.pseudo_field("cephFS").forbidden("may not specify more than 1 volume type"),
            _ => spec.field(extra).forbidden("may not specify more than 1 volume type"),
        }
    }
}

fn validate_source<'a>(name: &'a str, spec: Cursor<'a>, volume_name: &str) {
    let source = spec.field(name);
    if name == "csi" {
        return validate_csi(source);
    }
    source.require_fields(volume::SOURCES.iter().find(|(each, _)| *each == name).map_or(&[], |(_, required)| required));
    let not_empty = |field| source.if_set(field, |field| field.missing_if(field.is_empty(), ""));
    match name {
        "hostPath" => volume::validate_host_path(source),
        "local" => source.field("path").require_syntax(no_backsteps),
        "glusterfs" => source.if_set("endpointsNamespace", |namespace| namespace.check_syntax(dns_label)),
        "azureFile" => not_empty("secretNamespace"),
        "cinder" | "storageos" => source.if_set("secretRef", |secret| secret.require_fields(&["namespace"])),
        "iscsi" => {
            source.if_set("secretRef", |secret| secret.require_fields(&["name"]));
            let portal = source.field("targetPortal");
            let long = source.has("initiatorName") && volume_name.len() + portal.len() >= 64;
            portal.invalid_if(long, "with an initiatorName, it must be under 64 characters together with the name");
        }
        _ => {}
    }
    storage::validate(name, source, spec);
}

fn validate_csi(source: Cursor) {
    validate_driver_name(source.field("driver"));
    source.field("volumeHandle").required();
    let secrets =
        ["controllerPublishSecretRef", "controllerExpandSecretRef", "nodePublishSecretRef", "nodeExpandSecretRef"];
    for secret in secrets.into_iter().filter_map(|secret| source.field_if_set(secret)) {
        secret.field("name").require_syntax(dns_subdomain);
        secret.field("namespace").require_syntax(dns_label);
    }
}

pub(crate) fn validate_driver_name(name: Cursor) {
    name.required();
    storage::validate_driver_syntax(name);
}

/// Returns whether the source supports the mount options annotation.
pub(super) fn takes_mount_options(spec: &Value) -> bool {
    let sources = "awsElasticBlockStore azureDisk azureFile cephfs cinder gcePersistentDisk glusterfs iscsi nfs \
        photonPersistentDisk quobyte rbd vsphereVolume";
    sources.split(' ').any(|name| spec.has(name))
}

/// Returns whether an update changes the source. Adding `controllerExpandSecretRef` to a CSI volume does not count.
pub(super) fn has_changed(spec: &Value, old: &Value) -> bool {
    let mut allowed = old.clone();
    if old.has("csi") && !old.has("csi.controllerExpandSecretRef") {
        allowed.restore("csi.controllerExpandSecretRef", spec);
    }
    SOURCES.split(' ').any(|name| spec.differs(name, &allowed))
}
