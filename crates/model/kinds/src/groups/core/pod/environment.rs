//! Validates environment variables, and the downward API references that volumes also use.

use std::collections::HashMap;

use super::containers;
use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::metadata::mask_trailing_dash;
use crate::validation::syntax::{data_key, dns_label, dns_subdomain, failed_rules, no_backsteps, qualified_name};

const FOR_VARIABLES: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
pub(super) const FOR_FILES: &[&str] =
    &["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];
const FOR_NEITHER: &[&str] = &["spec.restartPolicy", "spec.schedulerName", "status.phase"];

fn variable_name(text: &str) -> Vec<String> {
    failed_rules(&[(
        text.chars().any(|c| c == '=' || !(' '..='~').contains(&c)),
        "must be printable ASCII other than '='",
    )])
}

pub(super) fn validate(container: Cursor) {
    for variable in container.items_at("env") {
        variable.field("name").require_syntax(variable_name);
        let Some(source) = variable.field_if_set("valueFrom") else { continue };
        source.if_set("fieldRef", |reference| validate_field_reference(reference, FOR_VARIABLES));
        source.if_set("resourceFieldRef", |reference| validate_resource_reference(reference, false));
        for reference in ["configMapKeyRef", "secretKeyRef"].into_iter().filter_map(|each| source.field_if_set(each)) {
            reference.field("name").check_syntax(dns_subdomain);
            reference.field("key").require_syntax(data_key);
        }
        if let Some(reference) = source.field_if_set("fileKeyRef") {
            reference.field("key").require_syntax(variable_name);
            reference.field("volumeName").require_syntax(dns_label);
            reference.field("path").require_syntax(no_backsteps);
        }
        let alone = source.len() == 1 && !variable.has("value");
        source.invalid_if(!alone, "must have exactly one source, and `value` must be empty");
    }
    for source in container.items_at("envFrom") {
        source.field("prefix").check_syntax_if_set(variable_name);
        let references = ["configMapRef", "secretRef"];
        for reference in references.into_iter().filter_map(|each| source.field_if_set(each)) {
            // Kubernetes validates this name as a name prefix, so it may end in a dash.
            reference.field("name").require_syntax(|name| dns_subdomain(&mask_trailing_dash(name)));
        }
        let list = source.reported_at(container.field("envFrom"));
        list.invalid_if(source.count(&references) != 1, "must specify exactly one of `configMapRef` and `secretRef`");
    }
}

/// Validates that each variable from a file names an `emptyDir` volume of the pod.
pub(super) fn validate_file_volumes(spec: Cursor) {
    let variables = containers(spec).flat_map(|container| container.items_at("env"));
    let mut references = variables.filter_map(|variable| variable.field_if_set("valueFrom.fileKeyRef")).peekable();
    if references.peek().is_none() {
        return;
    }
    let volumes: HashMap<_, _> =
        spec.value.list("volumes").iter().map(|volume| (volume.text("name"), volume)).collect();
    for name in references.map(|reference| reference.field("volumeName")) {
        match volumes.get(name.text()) {
            Some(volume) => name.invalid_if(!volume.has("emptyDir"), "referenced volume must be of type emptyDir"),
            None => name.not_found(),
        }
    }
}

pub(super) fn validate_field_reference(reference: Cursor, supported: &[&str]) {
    let Some(path) = reference.field("fieldPath").required() else { return };
    let subscripted = path.text().strip_suffix("']").and_then(|rest| rest.split_once("['"));
    let known = [FOR_VARIABLES, FOR_FILES, FOR_NEITHER].iter().any(|paths| paths.contains(&path.text()));
    match subscripted {
        _ if reference.value.text("apiVersion") != "v1" => path.invalid("unsupported pod version"),
        Some(("metadata.labels", key)) => reference.check_syntax_of(key, qualified_name),
        Some(("metadata.annotations", key)) => reference.check_syntax_of(&key.to_lowercase(), qualified_name),
        None if known => path.one_of(supported),
        None if path.text() == "spec.host" && supported == FOR_VARIABLES => {}
        _ => path.invalid("field label not supported"),
    }
}

pub(super) fn validate_resource_reference(reference: Cursor, in_volume: bool) {
    const BYTE_DIVISORS: [&str; 13] =
        ["1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"];
    let resource = reference.field("resource");
    let divisor = reference.field("divisor");
    let name = resource.text().strip_prefix("limits.").or(resource.text().strip_prefix("requests.")).unwrap_or("");
    let divisors: &[&str] = match name {
        "cpu" => &["1m", "1"],
        _ if matches!(name, "memory" | "ephemeral-storage") || name.starts_with("hugepages-") => &BYTE_DIVISORS,
        _ => &[],
    };
    if in_volume && !reference.has("containerName") {
        reference.field("containerName").missing("");
    } else if divisors.is_empty() {
        resource.require_one_of(&[
            "limits.cpu",
            "limits.ephemeral-storage",
            "limits.memory",
            "requests.cpu",
            "requests.ephemeral-storage",
            "requests.memory",
        ]);
    }
    if !divisors.is_empty() && divisor.text() != "0" && !divisors.contains(&divisor.text()) {
        divisor.invalid(&format!("must be one of {}", divisors.join(", ")));
    }
}
