//! Warnings about a pod or a pod template that is valid, but is unlikely to do what its author meant.

mod overlaps;

use std::collections::HashSet;

use coracle_api::Cause;
use coracle_json::Value;

use super::affinity::{PREFERRED, REQUIRED};
use super::annotations::{CONTAINER_SECCOMP, POD_SECCOMP, app_armor_only_annotated};
use super::containers;
use crate::ValueExt;
use crate::groups::core::claim;
use crate::validation::syntax::dns_label;
use crate::validation::warnings::{self, deprecated_annotation};
use crate::validation::{Cursor, causes};

const DEPRECATED_SOURCES: [&str; 9] =
    ["photonPersistentDisk", "gitRepo", "scaleIO", "flocker", "storageos", "quobyte", "glusterfs", "cephfs", "rbd"];

/// Warns if the name is not a DNS label, for objects whose name becomes part of a host name.
pub(crate) fn warn_about_name(object: Cursor) {
    let name = object.field("metadata.name");
    if let Some(error) = dns_label(name.text()).first() {
        name.warn(&format!("this is used in pod names and hostnames, so a DNS label is recommended: {error}"));
    }
}

/// Returns the warnings about a new pod's AppArmor annotations. This must run before `prepare`, which copies them to
/// fields.
pub(super) fn before_create(pod: &Value) -> Vec<Cause> {
    if pod.has("metadata.annotations") && pod.text("spec.os.name") != "windows" {
        causes(pod, warn_about_app_armor)
    } else {
        Vec::new()
    }
}

pub(crate) fn warn_about_template(template: Cursor) {
    warn_about_app_armor(template);
    warn_about_pod(template);
}

pub(super) fn warn_about_pod(pod: Cursor) {
    let spec = pod.field("spec");
    if pod.has("metadata.annotations") {
        warn_about_annotations(pod);
    }
    warn_about_placement(spec);
    for volume in spec.items_at("volumes") {
        warnings::deprecated_sources(volume, &DEPRECATED_SOURCES);
        volume.if_set("ephemeral.volumeClaimTemplate.spec", claim::warn_about_spec);
        overlaps::warn_about_paths(volume);
    }
    warn_about_duplicates(spec, "hostAliases", "ip");
    warn_about_duplicates(spec, "imagePullSecrets", "name");
    for secret in spec.items_at("imagePullSecrets").filter(|secret| !secret.has("name")) {
        secret.field("name").warn("invalid empty name \"\"");
    }
    spec.if_set("overhead", warn_about_fractional_bytes);
    for container in containers(spec) {
        container.if_set("resources.limits", warn_about_fractional_bytes);
        container.if_set("resources.requests", warn_about_fractional_bytes);
        warn_about_hidden_variables(container);
    }
    overlaps::warn_about_ports(spec);
    if let Some(grace) = spec.field_if_set("terminationGracePeriodSeconds").filter(|grace| grace.int() < 0) {
        grace.warn("is negative, and will be treated as 1");
    }
    spec.items_at("dnsConfig.nameservers").for_each(warnings::ip);
    spec.items_at("hostAliases").for_each(|alias| warnings::ip(alias.field("ip")));
}

pub(super) fn warn_about_status(pod: Cursor) {
    pod.items_at("status.podIPs").chain(pod.items_at("status.hostIPs")).for_each(|each| warnings::ip(each.field("ip")));
}

fn warn_about_app_armor(pod: Cursor) {
    for container in containers(pod.field("spec")) {
        if let Some((key, _)) = app_armor_only_annotated(pod.value, container.value) {
            deprecated_annotation(pod, &key, "securityContext.appArmorProfile");
        }
    }
}

fn warn_about_annotations(pod: Cursor) {
    deprecated_annotation(pod, "scheduler.alpha.kubernetes.io/critical-pod", "priorityClassName");
    deprecated_annotation(pod, "security.alpha.kubernetes.io/sysctls", "securityContext.sysctls");
    deprecated_annotation(pod, "security.alpha.kubernetes.io/unsafe-sysctls", "securityContext.sysctls");
    let seccomp = |holder: Cursor, key: &str| {
        if !holder.has("securityContext.seccompProfile") {
            deprecated_annotation(pod, key, "securityContext.seccompProfile");
        }
    };
    let spec = pod.field("spec");
    seccomp(spec, POD_SECCOMP);
    containers(spec).for_each(|each| seccomp(each, &format!("{CONTAINER_SECCOMP}{}", each.value.text("name"))));
}

fn warn_about_fractional_bytes(amounts: Cursor) {
    for (_, amount) in amounts.entries().filter(|(name, _)| matches!(*name, "memory" | "ephemeral-storage")) {
        warnings::whole_bytes(amount);
    }
}

fn warn_about_duplicates(spec: Cursor, list: &'static str, field: &str) {
    let mut seen = HashSet::new();
    for item in spec.items_at(list).filter(|item| !seen.insert(item.value.text(field))) {
        item.warn(&format!("duplicate {field} {}", item.value.at(field)));
    }
}

/// Warns about repeated environment variables, unless the repeat refers to the first one, as in `$(PATH):/bin`.
fn warn_about_hidden_variables(container: Cursor) {
    let mut seen = HashSet::new();
    for variable in container.items_at("env").filter(|variable| !seen.insert(variable.value.text("name"))) {
        let reference = format!("$({})", variable.value.text("name"));
        let value = variable.value.text("value");
        if value == reference || !value.contains(&reference) {
            variable.warn(&format!("hides previous definition of {}", variable.value.at("name")));
        }
    }
}

fn warn_about_placement(spec: Cursor) {
    spec.if_set("nodeSelector", warnings::node_labels);
    spec.if_set("affinity.nodeAffinity", |nodes| {
        let preferred = nodes.items_at(PREFERRED).map(|each| each.field("preference"));
        nodes.field(REQUIRED).items_at("nodeSelectorTerms").chain(preferred).for_each(warnings::node_selector_term);
    });
    for constraint in spec.items_at("topologySpreadConstraints") {
        warnings::node_label(constraint.field("topologyKey"));
        warn_about_missing_selector(constraint);
    }
    for side in
        ["affinity.podAffinity", "affinity.podAntiAffinity"].into_iter().filter_map(|side| spec.field_if_set(side))
    {
        let preferred = side.items_at(PREFERRED).map(|each| each.field("podAffinityTerm"));
        side.items_at(REQUIRED).chain(preferred).for_each(warn_about_missing_selector);
    }
}

fn warn_about_missing_selector(term: Cursor) {
    if !term.has("labelSelector") {
        term.field("labelSelector").warn("is absent, so it matches no pod");
    }
}
