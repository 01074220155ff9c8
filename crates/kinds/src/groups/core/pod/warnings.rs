//! Advice about a pod or a template that is valid but unlikely to do what was meant.

use std::collections::HashSet;

use super::annotations::{APP_ARMOR, CONTAINER_SECCOMP, POD_SECCOMP};
use super::containers;
use crate::toolkit::syntax::dns_label;
use crate::toolkit::{At, Json};

const OLD_NODE_LABELS: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
];
const RETIRED_VOLUMES: [&str; 9] =
    ["photonPersistentDisk", "gitRepo", "scaleIO", "flocker", "storageos", "quobyte", "glusterfs", "cephfs", "rbd"];

/// For an object whose name becomes part of a host name.
pub(crate) fn name(object: At) {
    let name = object.field("metadata.name");
    if let Some(fault) = dns_label(name.text()).first() {
        name.advise(format!("this is used in pod names and hostnames, so a DNS label is recommended: {fault}"));
    }
}

pub(crate) fn template(template: At) {
    let spec = template.field("spec");
    for (key, entry) in template.field("metadata.annotations").entries() {
        if key == POD_SECCOMP || key.starts_with(CONTAINER_SECCOMP) {
            entry.advise("non-functional in v1.27+; use the \"seccompProfile\" field instead");
        } else if key.starts_with(APP_ARMOR) {
            entry.advise("deprecated since v1.30; use the \"appArmorProfile\" field instead");
        }
    }
    placement(spec);
    for volume in spec.each("volumes") {
        RETIRED_VOLUMES.into_iter().for_each(|source| volume.when(source, |source| source.advise("deprecated")));
    }
    repeats(spec, "imagePullSecrets", "name", "duplicate name");
    repeats(spec, "hostAliases", "ip", "duplicate ip");
    for secret in spec.each("imagePullSecrets").filter(|secret| !secret.has("name")) {
        secret.field("name").advise("invalid empty name \"\"");
    }
    let mut ports = HashSet::new();
    for container in containers(spec) {
        repeats(container, "env", "name", "hides previous definition of");
        for (name, amount) in
            ["resources.limits", "resources.requests"].into_iter().flat_map(|list| container.field(list).entries())
        {
            if matches!(name, "memory" | "ephemeral-storage") && !amount.value.quantity("").is_whole() {
                amount.advise(format!("fractional byte value {} is invalid, must be an integer", amount.value));
            }
        }
        for port in container.each("ports").filter(|port| {
            !ports.insert(["containerPort", "protocol", "hostPort", "hostIP"].map(|field| port.value.at(field)))
        }) {
            port.advise("duplicate port definition");
        }
    }
    if let Some(grace) = spec.given("terminationGracePeriodSeconds").filter(|grace| grace.int() < 0) {
        grace.advise("must be >= 0; negative values are invalid and will be treated as 1");
    }
}

fn repeats(holder: At, list: &'static str, field: &str, advice: &str) {
    let mut seen = HashSet::new();
    for item in holder.each(list).filter(|item| !seen.insert(item.value.text(field))) {
        item.advise(format!("{advice} {}", item.value.at(field)));
    }
}

fn placement(spec: At) {
    let old_label = |key: &str, place: At| {
        if let Some((_, new)) = OLD_NODE_LABELS.iter().find(|(old, _)| *old == key) {
            place.advise(format!("{key} is deprecated; use {new:?} instead"));
        }
    };
    spec.field("nodeSelector").entries().for_each(|(key, entry)| old_label(key, entry));
    let nodes = spec.field("affinity.nodeAffinity");
    let preferred = nodes.each("preferredDuringSchedulingIgnoredDuringExecution").map(|each| each.field("preference"));
    for term in nodes.each("requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms").chain(preferred) {
        term.each("matchExpressions").for_each(|each| old_label(each.value.text("key"), each.field("key")));
    }
    let spread = || spec.each("topologySpreadConstraints");
    spread().for_each(|each| old_label(each.value.text("topologyKey"), each.field("topologyKey")));
    let sides = ["affinity.podAffinity", "affinity.podAntiAffinity"].map(|side| spec.field(side));
    let terms = sides.into_iter().flat_map(|side| {
        let preferred = side.each("preferredDuringSchedulingIgnoredDuringExecution");
        side.each("requiredDuringSchedulingIgnoredDuringExecution")
            .chain(preferred.map(|each| each.field("podAffinityTerm")))
    });
    for term in terms.chain(spread()).filter(|term| !term.has("labelSelector")) {
        term.field("labelSelector").advise("a null labelSelector results in matching no pod");
    }
}
