//! Validates the volume sources for external storage systems. Their required fields are checked in `volume`.

use coracle_api::Version;

use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::syntax::{dns_label, dns_subdomain};

pub(crate) fn validate(name: &str, source: Cursor, volume: Cursor) {
    match name {
        "gcePersistentDisk" => {
            let source = volume.field_as(name, "persistentDisk");
            source.field("pdName").required();
            source.field("partition").within(0..=255);
        }
        "awsElasticBlockStore" => source.field("partition").within(0..=255),
        "nfs" => {
            source.field("path").invalid_if(!source.value.text("path").starts_with('/'), "must be an absolute path")
        }
        "iscsi" => validate_iscsi(source, volume),
        "flocker" => {
            let named = source.count(&["datasetName", "datasetUUID"]);
            source.missing_if(named == 0, "one of datasetName and datasetUUID is required");
            source.invalid_if(named == 2, "datasetName and datasetUUID exclude each other");
            source.if_set("datasetName", |name| name.invalid_if(name.text().contains('/'), "must not contain '/'"));
        }
        "cinder" => source.if_set("secretRef", |secret| secret.require_fields(&["name"])),
        "quobyte" => {
            source.field("registry").nonempty().into_iter().for_each(|registry| validate_quobyte(source, registry))
        }
        "fc" => validate_fibre_channel(source),
        "flexVolume" => {
            for (key, option) in source.field("options").entries() {
                let domain = format!(".{}", key.split('/').next().unwrap_or(key).to_lowercase());
                option.invalid_if(
                    domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io"),
                    "the key is reserved",
                );
            }
        }
        "azureDisk" => validate_azure_disk(source),
        "storageos" => {
            source.field("volumeName").check_syntax_if_set(dns_label);
            source.field("volumeNamespace").check_syntax_if_set(dns_label);
            source.if_set("secretRef", |secret| secret.require_fields(&["name"]));
        }
        "csi" => {
            validate_driver_syntax(source.field("driver"));
            source.if_set("nodePublishSecretRef", |secret| {
                secret.require_fields(&["name"]);
                secret.field("name").reported_at(source.pseudo_field("name")).check_syntax_if_set(dns_subdomain);
            });
        }
        _ => {}
    }
}

/// Validates the name of a CSI driver, apart from that it is required.
pub(crate) fn validate_driver_syntax(name: Cursor) {
    // Kubernetes 1.34 reports a missing name as malformed too.
    if !name.is_empty() || !name.profile().is_at_least(Version::V1_35) {
        name.max_bytes(63);
        name.check_syntax(|name| dns_subdomain(&name.to_lowercase()));
    }
}

fn validate_iscsi(source: Cursor, volume: Cursor) {
    for name in [
        source.field("iqn").nonempty(),
        source.field_if_set("initiatorName").map(|_| source.field_as("initiatorName", "initiatorname")),
    ] {
        name.into_iter()
            .for_each(|name| name.invalid_if(!is_iscsi_name(name.text()), "must be an iqn, eui or naa name"));
    }
    source.field("lun").within(0..=255);
    let authenticates = source.count(&["chapAuthDiscovery", "chapAuthSession"]) > 0;
    source.field("secretRef").missing_if(authenticates && !source.has("secretRef"), "");
    let name = volume.pseudo_field("name");
    let long = source.has("initiatorName") && name.len() + source.field("targetPortal").len() >= 64;
    name.invalid_if(long, "with an initiatorName, the name and the targetPortal must be under 64 characters together");
}

fn is_iscsi_name(text: &str) -> bool {
    let is_code = |code: &str, length| code.len() == length && code.chars().all(|c| c.is_ascii_alphanumeric());
    match text.split_once('.') {
        Some(("iqn", rest)) => rest.split_once('.').is_some_and(|(date, target)| {
            let dated = date.len() == 7
                && date.bytes().enumerate().all(|(at, b)| if at == 4 { b == b'-' } else { b.is_ascii_digit() });
            let named =
                target.split_once(':').is_some_and(|(authority, name)| !authority.is_empty() && !name.is_empty());
            dated && named && !target.contains(|c: char| c.is_whitespace() || ",;*&$|".contains(c))
        }),
        Some(("eui", code)) => is_code(code, 16),
        Some(("naa", code)) => is_code(code, 32),
        _ => false,
    }
}

fn validate_quobyte(source: Cursor, registry: Cursor) {
    let tenant = source.field("tenant");
    if tenant.len() > 64 {
        return tenant.missing("must be a UUID of at most 64 characters");
    }
    for address in registry.text().split(',') {
        let has_port = address.rsplit_once(':').is_some_and(|(host, _)| !host.contains(':') || host.starts_with('['));
        registry.invalid_if(!has_port, "must be host:port pairs separated by commas");
    }
}

fn validate_fibre_channel(source: Cursor) {
    let targets = source.field("targetWWNs");
    let lun = source.field("lun");
    targets.missing_if(!targets.is_set() && !source.has("wwids"), "must specify either targetWWNs or wwids");
    if targets.is_set() {
        targets.invalid_if(source.has("wwids"), "targetWWNs and wwids exclude each other");
        lun.missing_if(!lun.is_set(), "lun is required if targetWWNs is specified");
        lun.within(0..=255);
    }
}

fn validate_azure_disk(source: Cursor) {
    source.field("cachingMode").one_of(&["None", "ReadOnly", "ReadWrite"]);
    source.field("kind").one_of(&["Dedicated", "Managed", "Shared"]);
    let prefix = if source.value.text("kind") == "Managed" { "/subscriptions/" } else { "https://" };
    if !source.value.text("diskURI").starts_with(prefix) {
        source.field("diskURI").unsupported(&[&format!("{prefix}...")]);
    }
}
