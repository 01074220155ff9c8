//! Warnings about a pod or a template that is valid but unlikely to do what was meant.

mod overlaps;

use std::collections::HashSet;

use coracle_api::Cause;
use coracle_json::Value;

use super::affinity::{PREFERRED, REQUIRED};
use super::annotations::{CONTAINER_SECCOMP, POD_SECCOMP, app_armor_only_annotated};
use super::containers;
use crate::groups::core::claim;
use crate::toolkit::syntax::dns_label;
use crate::toolkit::warnings::{self, deprecated_annotation};
use crate::toolkit::{At, ValueExt, causes};

const DEPRECATED_SOURCES: [&str; 9] =
    ["photonPersistentDisk", "gitRepo", "scaleIO", "flocker", "storageos", "quobyte", "glusterfs", "cephfs", "rbd"];

/// For an object whose name becomes part of a host name.
pub(crate) fn name(object: At) {
    let name = object.field("metadata.name");
    if let Some(fault) = dns_label(name.text()).first() {
        name.advise(format!("this is used in pod names and hostnames, so a DNS label is recommended: {fault}"));
    }
}

/// A new pod's AppArmor annotations are copied to their fields, after which nothing shows that they stood alone.
pub(super) fn before_create(pod: &Value) -> Vec<Cause> {
    if pod.has("metadata.annotations") && pod.text("spec.os.name") != "windows" {
        causes(pod, app_armor)
    } else {
        Vec::new()
    }
}

pub(crate) fn template(template: At) {
    app_armor(template);
    pod(template);
}

pub(super) fn pod(pod: At) {
    let spec = pod.field("spec");
    if pod.has("metadata.annotations") {
        annotations(pod);
    }
    placement(spec);
    for volume in spec.each("volumes") {
        warnings::deprecated_sources(volume, &DEPRECATED_SOURCES);
        volume.when("ephemeral.volumeClaimTemplate.spec", claim::warn_of_spec);
        overlaps::paths(volume);
    }
    repeats(spec, "hostAliases", "ip");
    repeats(spec, "imagePullSecrets", "name");
    for secret in spec.each("imagePullSecrets").filter(|secret| !secret.has("name")) {
        secret.field("name").advise("invalid empty name \"\"");
    }
    spec.when("overhead", bytes);
    for container in containers(spec) {
        container.when("resources.limits", bytes);
        container.when("resources.requests", bytes);
        hidden_variables(container);
    }
    overlaps::ports(spec);
    if let Some(grace) = spec.given("terminationGracePeriodSeconds").filter(|grace| grace.int() < 0) {
        grace.advise("is negative, and will be treated as 1");
    }
    spec.each("dnsConfig.nameservers").for_each(warnings::ip);
    spec.each("hostAliases").for_each(|alias| warnings::ip(alias.field("ip")));
}

pub(super) fn status(pod: At) {
    pod.each("status.podIPs").chain(pod.each("status.hostIPs")).for_each(|each| warnings::ip(each.field("ip")));
}

fn app_armor(pod: At) {
    for container in containers(pod.field("spec")) {
        if let Some((key, _)) = app_armor_only_annotated(pod.value, container.value) {
            deprecated_annotation(pod, &key, "securityContext.appArmorProfile");
        }
    }
}

fn annotations(pod: At) {
    deprecated_annotation(pod, "scheduler.alpha.kubernetes.io/critical-pod", "priorityClassName");
    deprecated_annotation(pod, "security.alpha.kubernetes.io/sysctls", "securityContext.sysctls");
    deprecated_annotation(pod, "security.alpha.kubernetes.io/unsafe-sysctls", "securityContext.sysctls");
    let seccomp = |holder: At, key: &str| {
        if !holder.has("securityContext.seccompProfile") {
            deprecated_annotation(pod, key, "securityContext.seccompProfile");
        }
    };
    let spec = pod.field("spec");
    seccomp(spec, POD_SECCOMP);
    containers(spec).for_each(|each| seccomp(each, &format!("{CONTAINER_SECCOMP}{}", each.value.text("name"))));
}

fn bytes(amounts: At) {
    for (_, amount) in amounts.entries().filter(|(name, _)| matches!(*name, "memory" | "ephemeral-storage")) {
        warnings::whole_bytes(amount);
    }
}

fn repeats(spec: At, list: &'static str, field: &str) {
    let mut seen = HashSet::new();
    for item in spec.each(list).filter(|item| !seen.insert(item.value.text(field))) {
        item.advise(format!("duplicate {field} {}", item.value.at(field)));
    }
}

/// A second definition that builds on the first, as in `$(PATH):/bin`, is deliberate.
fn hidden_variables(container: At) {
    let mut seen = HashSet::new();
    for variable in container.each("env").filter(|variable| !seen.insert(variable.value.text("name"))) {
        let reference = format!("$({})", variable.value.text("name"));
        let value = variable.value.text("value");
        if value == reference || !value.contains(&reference) {
            variable.advise(format!("hides previous definition of {}", variable.value.at("name")));
        }
    }
}

fn placement(spec: At) {
    spec.when("nodeSelector", warnings::node_labels);
    spec.when("affinity.nodeAffinity", |nodes| {
        let preferred = nodes.each(PREFERRED).map(|each| each.field("preference"));
        nodes.field(REQUIRED).each("nodeSelectorTerms").chain(preferred).for_each(warnings::node_selector_term);
    });
    for constraint in spec.each("topologySpreadConstraints") {
        warnings::node_label(constraint.field("topologyKey"));
        selects_no_pod(constraint);
    }
    for side in ["affinity.podAffinity", "affinity.podAntiAffinity"].into_iter().filter_map(|side| spec.given(side)) {
        let preferred = side.each(PREFERRED).map(|each| each.field("podAffinityTerm"));
        side.each(REQUIRED).chain(preferred).for_each(selects_no_pod);
    }
}

fn selects_no_pod(term: At) {
    if !term.has("labelSelector") {
        term.field("labelSelector").advise("is absent, so it matches no pod");
    }
}
