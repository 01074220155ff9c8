//! Validates a pod's volumes.

use std::collections::{HashMap, HashSet};

use coracle_json::Value;

use super::certificates;
use super::environment::{FOR_FILES, validate_field_reference, validate_resource_reference};
use crate::ValueExt;
use crate::groups::core::claim;
use crate::validation::syntax::{descending_path, dns_label, dns_subdomain, failed_rules, no_backsteps};
use crate::validation::{Cursor, metadata};

/// The valid volumes, by name.
pub(super) type Volumes<'a> = HashMap<&'a str, &'a Value>;

/// Each volume source with its required fields. If a volume has two sources, the later one here is reported.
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
    ("image", &[]),
];

/// Validates the volumes of a pod spec. `pod` is `None` if the spec belongs to a template.
pub(super) fn validate_all<'a>(spec: Cursor<'a>, pod: Option<&Value>) -> Volumes<'a> {
    let pod_name = pod.map_or("", |pod| pod.text("metadata.name"));
    let mut valid = Volumes::new();
    let ephemeral = spec.value.list("volumes").iter().filter(|volume| volume.has("ephemeral") && !pod_name.is_empty());
    let generated: HashSet<String> = ephemeral.map(|volume| format!("{pod_name}-{}", volume.text("name"))).collect();
    for volume in spec.items_at("volumes") {
        let name = volume.field("name");
        let passes = volume.passes(|_| {
            validate_sources(volume, pod.is_some());
            name.require_syntax(dns_label);
            if valid.contains_key(name.text()) {
                name.duplicate();
            }
            if volume.has("ephemeral") && !pod_name.is_empty() && !name.is_empty() {
                name.check_syntax_of(&format!("{pod_name}-{}", name.text()), dns_subdomain);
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

fn validate_sources(volume: Cursor, of_pod: bool) {
    let mut present = SOURCES.iter().filter(|(name, _)| volume.has(name));
    let Some((name, required)) = present.next() else { return volume.missing("must specify a volume type") };
    for (extra, _) in present {
        let shown = match *extra {
            "cephfs" => "cephFS",
            "downwardAPI" => "downwarAPI",
            other => other,
        };
        volume.pseudo_field(shown).forbidden("may not specify more than 1 volume type");
    }
    let source = volume.field(name);
    source.require_fields(required);
    match *name {
        "emptyDir" => {
            let limit = source.field("sizeLimit");
            limit.forbidden_if(limit.text().starts_with('-'), "must not be negative");
        }
        "hostPath" => validate_host_path(source),
        "gitRepo" => source.field("directory").check_syntax(descending_path),
        "secret" | "configMap" => {
            validate_mode(source.field("defaultMode"));
            source.items_at("items").for_each(validate_key_to_path);
        }
        "downwardAPI" => {
            validate_mode(source.field("defaultMode"));
            source.items_at("items").for_each(|item| validate_downward_file(item.reported_at(source)));
        }
        "projected" => validate_projected(source),
        "ephemeral" => validate_claim_template(source.field("volumeClaimTemplate")),
        "image" => {
            // A template may leave the image for a controller or an admission webhook to fill in.
            source.field("reference").missing_if(of_pod && !source.has("reference"), "");
            source.field("pullPolicy").require_one_of(&["Always", "IfNotPresent", "Never"]);
        }
        _ => super::storage::validate(name, source, volume),
    }
}

pub(crate) fn validate_host_path(source: Cursor) {
    if !source.value.text("path").is_empty() {
        source.field("path").check_syntax(no_backsteps);
        let types =
            ["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];
        source.field("type").one_of(&types);
    }
}

fn validate_mode(mode: Cursor) {
    mode.invalid_if(!(0..=0o777).contains(&mode.int()), "must be a number between 0 and 0777 (octal), both inclusive");
}

/// Checks the path of a projected file. Names that start with two dots are reserved for updating a volume atomically.
fn file_path(path: &str) -> Vec<String> {
    [
        descending_path(path),
        failed_rules(&[(path.starts_with("..") && !path.starts_with("../"), "must not start with '..'")]),
    ]
    .concat()
}

fn validate_key_to_path(item: Cursor) {
    item.field("key").required();
    item.field("path").require_syntax(file_path);
    validate_mode(item.field("mode"));
}

fn validate_downward_file(item: Cursor) {
    item.field("path").require_syntax(file_path);
    if let Some(reference) = item.field_if_set("fieldRef") {
        validate_field_reference(reference, FOR_FILES);
        item.invalid_if(item.has("resourceFieldRef"), "fieldRef and resourceFieldRef exclude each other");
    } else if let Some(reference) = item.field_if_set("resourceFieldRef") {
        validate_resource_reference(reference, true);
    } else {
        item.missing("one of fieldRef and resourceFieldRef is required");
    }
    validate_mode(item.field("mode"));
}

fn validate_projected<'a>(volume: Cursor<'a>) {
    validate_mode(volume.field("defaultMode"));
    let mut paths = HashSet::new();
    let mut validate_unique = |path: Cursor<'a>| {
        path.reported_at(volume).invalid_if(!paths.insert(path.text()), "conflicting duplicate paths");
    };
    for source in volume.items_at("sources") {
        for (name, projection) in source.value.map("").map(|(name, _)| (name, source.field(name))) {
            match name {
                "serviceAccountToken" => {
                    projection.field("expirationSeconds").within(600..=1 << 32);
                    projection.field("path").reported_at(volume.pseudo_field("path")).require_syntax(file_path);
                }
                "downwardAPI" => {
                    projection.items_at("items").for_each(|item| validate_downward_file(item.reported_at(projection)))
                }
                "clusterTrustBundle" => {
                    certificates::validate_trust_bundle(projection);
                    projection.field("path").require_syntax(file_path);
                    validate_unique(projection.field("path"));
                }
                "podCertificate" => {
                    certificates::validate_pod_certificate(projection);
                    for path in certificates::PATHS.into_iter().filter_map(|path| projection.field_if_set(path)) {
                        path.check_syntax(file_path);
                        validate_unique(path);
                    }
                }
                _ => {
                    projection.field("name").required();
                    projection.items_at("items").for_each(validate_key_to_path);
                }
            }
            projection
                .items_at("items")
                .filter_map(|item| item.field("path").nonempty())
                .for_each(&mut validate_unique);
        }
        source.forbidden_if(source.len() > 1, "may not specify more than 1 volume type per source");
    }
}

fn validate_claim_template(template: Cursor) {
    if !template.is_set() {
        return template.missing("");
    }
    metadata::validate_claim_template(template.field("metadata"));
    claim::validate_spec(template.field("spec"));
}
