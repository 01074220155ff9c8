//! Where a PersistentVolume's data is. Most sources have the rules that they have in a pod.

use coracle_json::Value;

use crate::groups::core::pod::{storage, volume};
use crate::toolkit::syntax::{dns_label, dns_subdomain, no_backsteps};
use crate::toolkit::{At, ValueExt};

/// In the order that decides which of two is the one too many.
const SOURCES: &str = "hostPath gcePersistentDisk awsElasticBlockStore glusterfs flocker nfs rbd quobyte cephfs iscsi \
    cinder fc flexVolume azureFile vsphereVolume photonPersistentDisk portworxVolume azureDisk scaleIO local storageos csi";

pub(super) fn validate(spec: At, volume_name: &str, has_node_affinity: bool) {
    let mut present = SOURCES.split(' ').filter(|name| spec.has(name));
    let Some(first) = present.next() else { return spec.missing("must specify a volume type") };
    source(first, spec, volume_name);
    spec.field("nodeAffinity")
        .missing_if(first == "local" && !has_node_affinity, "Local volume requires node affinity");
    for extra in present {
        match extra {
            // Kubernetes lets this one stand beside another source.
            "flexVolume" => source(extra, spec, volume_name),
            "cephfs" => spec.field("cephFS").forbidden("may not specify more than 1 volume type"),
            _ => spec.field(extra).forbidden("may not specify more than 1 volume type"),
        }
    }
}

fn source<'a>(name: &'a str, spec: At<'a>, volume_name: &str) {
    let source = spec.field(name);
    if name == "csi" {
        return csi(source);
    }
    source.requires(volume::SOURCES.iter().find(|(each, _)| *each == name).map_or(&[], |(_, required)| required));
    let not_empty = |field| source.when(field, |field| field.missing_if(field.is_empty(), ""));
    match name {
        "hostPath" => volume::host_path(source),
        "local" => source.field("path").needs(no_backsteps),
        "glusterfs" => source.when("endpointsNamespace", |namespace| namespace.syntax(dns_label)),
        "azureFile" => not_empty("secretNamespace"),
        "cinder" | "storageos" => source.when("secretRef", |secret| secret.requires(&["namespace"])),
        "iscsi" => {
            source.when("secretRef", |secret| secret.requires(&["name"]));
            let portal = source.field("targetPortal");
            let long = source.has("initiatorName") && volume_name.len() + portal.len() >= 64;
            portal.invalid_if(long, "with an initiatorName, it must be under 64 characters together with the name");
        }
        _ => {}
    }
    storage::validate(name, source, spec);
}

fn csi(source: At) {
    driver_name(source.field("driver"));
    source.field("volumeHandle").required();
    let secrets =
        ["controllerPublishSecretRef", "controllerExpandSecretRef", "nodePublishSecretRef", "nodeExpandSecretRef"];
    for secret in secrets.into_iter().filter_map(|secret| source.given(secret)) {
        secret.field("name").needs(dns_subdomain);
        secret.field("namespace").needs(dns_label);
    }
}

pub(crate) fn driver_name(name: At) {
    name.max_bytes(63);
    name.required();
    name.syntax(|name| dns_subdomain(&name.to_lowercase()));
}

/// Whether the source may be given mount options by the annotation.
pub(super) fn takes_mount_options(spec: &Value) -> bool {
    let sources = "awsElasticBlockStore azureDisk azureFile cephfs cinder gcePersistentDisk glusterfs iscsi nfs \
        photonPersistentDisk quobyte rbd vsphereVolume";
    sources.split(' ').any(|name| spec.has(name))
}

/// A CSI volume may gain the secret for expanding it.
pub(super) fn changed(spec: &Value, old: &Value) -> bool {
    let mut allowed = old.clone();
    if old.has("csi") && !old.has("csi.controllerExpandSecretRef") {
        allowed.restore("csi.controllerExpandSecretRef", spec);
    }
    SOURCES.split(' ').any(|name| spec.differs(name, &allowed))
}
