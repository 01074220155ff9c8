//! The rules for a pod's volumes.

use std::collections::{HashMap, HashSet};

use coracle_json::Value;

use super::environment::{FOR_FILES, field_reference, resource_reference};
use crate::groups::core::claim;
use crate::toolkit::syntax::{broken, descending_path, dns_label, dns_subdomain, no_backsteps};
use crate::toolkit::{At, ValueExt, metadata};

/// The valid volumes, by name.
pub(super) type Volumes<'a> = HashMap<&'a str, &'a Value>;

/// Each source with its required fields, in the order that decides which of two is the one too many.
pub(crate) const SOURCES: &[(&str, &[&str])] = &[
    ("emptyDir", &[]),
    ("hostPath", &["path"]),
    ("gitRepo", &["repository"]),
    ("gcePersistentDisk", &[]),
    ("awsElasticBlockStore", &["volumeID"]),
    ("secret", &["secretName"]),
    ("nfs", &["server", "path"]),
    ("iscsi", &["targetPortal", "iqn"]),
    ("glusterfs", &["endpoints", "path"]),
    ("flocker", &[]),
    ("persistentVolumeClaim", &["claimName"]),
    ("rbd", &["monitors", "image"]),
    ("cinder", &["volumeID"]),
    ("cephfs", &["monitors"]),
    ("quobyte", &["registry", "volume"]),
    ("downwardAPI", &[]),
    ("fc", &[]),
    ("flexVolume", &["driver"]),
    ("configMap", &["name"]),
    ("azureFile", &["secretName", "shareName"]),
    ("vsphereVolume", &["volumePath"]),
    ("photonPersistentDisk", &["pdID"]),
    ("portworxVolume", &["volumeID"]),
    ("azureDisk", &["diskName", "diskURI"]),
    ("storageos", &["volumeName"]),
    ("projected", &[]),
    ("scaleIO", &["gateway", "system", "volumeName"]),
    ("csi", &["driver"]),
    ("ephemeral", &[]),
];

pub(super) fn validate_all<'a>(spec: At<'a>, pod_name: &str) -> Volumes<'a> {
    let mut valid = Volumes::new();
    let ephemeral = spec.value.list("volumes").iter().filter(|volume| volume.has("ephemeral") && !pod_name.is_empty());
    let generated: HashSet<String> = ephemeral.map(|volume| format!("{pod_name}-{}", volume.text("name"))).collect();
    for volume in spec.each("volumes") {
        let name = volume.field("name");
        let passes = volume.passes(|_| {
            sources(volume);
            name.needs(dns_label);
            if valid.contains_key(name.text()) {
                name.duplicate();
            }
            if volume.has("ephemeral") && !pod_name.is_empty() && !name.is_empty() {
                name.syntax_of(&format!("{pod_name}-{}", name.text()), dns_subdomain);
            }
        });
        if passes {
            valid.insert(name.text(), volume.value);
        }
        let claim = volume.field("persistentVolumeClaim.claimName");
        claim.invalid_if(generated.contains(claim.text()), "must not name the claim of an ephemeral volume");
    }
    valid
}

fn sources(volume: At) {
    let mut present = SOURCES.iter().filter(|(name, _)| volume.has(name));
    let Some((name, required)) = present.next() else { return volume.missing("must specify a volume type") };
    for (extra, _) in present {
        let shown = match *extra {
            "cephfs" => "cephFS",
            "downwardAPI" => "downwarAPI",
            other => other,
        };
        volume.field(shown).forbidden("may not specify more than 1 volume type");
    }
    let source = volume.field(name);
    source.requires(required);
    match *name {
        "emptyDir" => {
            let limit = source.field("sizeLimit");
            limit.forbidden_if(limit.text().starts_with('-'), "must not be negative");
        }
        "hostPath" => host_path(source),
        "gitRepo" => source.field("directory").syntax(descending_path),
        "secret" | "configMap" => {
            mode(source.field("defaultMode"));
            source.each("items").for_each(key_to_path);
        }
        "downwardAPI" => {
            mode(source.field("defaultMode"));
            source.each("items").for_each(|item| downward_file(item.reported_at(source)));
        }
        "projected" => projected(source),
        "ephemeral" => claim_template(source.field("volumeClaimTemplate")),
        _ => super::storage::validate(name, source, volume),
    }
}

pub(crate) fn host_path(source: At) {
    if !source.value.text("path").is_empty() {
        source.field("path").syntax(no_backsteps);
        let types =
            ["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];
        source.field("type").one_of(&types);
    }
}

fn mode(mode: At) {
    mode.invalid_if(!(0..=0o777).contains(&mode.int()), "must be a number between 0 and 0777 (octal), both inclusive");
}

/// Names that begin with two dots are kept for swapping a volume's contents.
fn file_path(path: &str) -> Vec<String> {
    [descending_path(path), broken([(path.starts_with("..") && !path.starts_with("../"), "must not start with '..'")])]
        .concat()
}

fn key_to_path(item: At) {
    item.field("key").required();
    item.field("path").needs(file_path);
    mode(item.field("mode"));
}

fn downward_file(item: At) {
    item.field("path").needs(file_path);
    if let Some(reference) = item.given("fieldRef") {
        field_reference(reference, FOR_FILES);
        item.invalid_if(item.has("resourceFieldRef"), "fieldRef and resourceFieldRef exclude each other");
    } else if let Some(reference) = item.given("resourceFieldRef") {
        resource_reference(reference, true);
    } else {
        item.missing("one of fieldRef and resourceFieldRef is required");
    }
    mode(item.field("mode"));
}

fn projected(volume: At) {
    mode(volume.field("defaultMode"));
    let mut paths = HashSet::new();
    for source in volume.each("sources") {
        for (name, projection) in source.value.map("").map(|(name, _)| (name, source.field(name))) {
            match name {
                "serviceAccountToken" => {
                    projection.field("expirationSeconds").within(600..=1 << 32);
                    projection.field("path").reported_at(volume.field("path")).needs(file_path);
                }
                "downwardAPI" => projection.each("items").for_each(|item| downward_file(item.reported_at(projection))),
                _ => {
                    projection.field("name").required();
                    projection.each("items").for_each(key_to_path);
                }
            }
            for path in projection.each("items").filter_map(|item| item.field("path").nonempty()) {
                path.reported_at(volume).invalid_if(!paths.insert(path.text()), "conflicting duplicate paths");
            }
        }
        source.forbidden_if(source.len() > 1, "may not specify more than 1 volume type per source");
    }
}

fn claim_template(template: At) {
    if !template.is_set() {
        return template.missing("");
    }
    metadata::of_claim_template(template.field("metadata"));
    claim::spec(template.field("spec"));
}
