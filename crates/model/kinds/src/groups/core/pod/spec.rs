//! The rules for a pod spec and a pod template.

use std::collections::HashSet;

use coracle_json::Value;

use super::{affinity, annotations, container, requirements, security, volume};
use crate::toolkit::labels::{self, labels};
use crate::toolkit::syntax::{dns_label, dns_subdomain, ip, label_value, qualified_name};
use crate::toolkit::{At, ValueExt};

pub(crate) const TAINT_EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub(crate) fn template(template: At) {
    let spec = template.field("spec");
    template_metadata(template);
    annotations::match_fields(template);
    validate(spec, None);
    spec.field("ephemeralContainers").absent("ephemeral containers not allowed in pod template");
}

pub(crate) fn template_metadata(template: At) {
    let annotations = template.field_as("metadata.annotations", "annotations");
    labels(template.field_as("metadata.labels", "labels"));
    labels::annotations(annotations);
    annotations::validate(annotations, template.field("spec"));
}

/// A template has no `pod`.
pub(super) fn validate(spec: At, pod: Option<&Value>) {
    let volumes = volume::validate_all(spec, pod.map_or("", |pod| pod.text("metadata.name")));
    container::validate_all(spec, &volumes);
    requirements::of_pod(spec, pod.is_some_and(annotations::is_mirror));
    security::of_pod(spec);
    affinity::validate(spec);
    host_network(spec, pod.is_some());
    dns(spec);
    tolerations(spec.field("tolerations"));
    labels(spec.field("nodeSelector"));

    spec.field("restartPolicy").needs_one_of(&["Always", "OnFailure", "Never"]);
    spec.when("preemptionPolicy", |policy| policy.needs_one_of(&["PreemptLowerPriority", "Never"]));
    spec.when("activeDeadlineSeconds", |seconds| seconds.within(1..=i32::MAX.into()));
    for field in ["serviceAccountName", "nodeName", "priorityClassName", "runtimeClassName"] {
        spec.when(field, |name| name.syntax(dns_subdomain));
    }
    spec.each("readinessGates").for_each(|gate| gate.field("conditionType").syntax(qualified_name));
    let mut gates = HashSet::new();
    for gate in spec.each("schedulingGates").map(|gate| gate.field_as("name", "")) {
        gate.syntax(qualified_name);
        gate.unique(&mut gates);
    }
}

fn host_network(spec: At, of_pod: bool) {
    if !spec.has("hostNetwork") {
        return;
    }
    for port in spec.each("containers").flat_map(|container| container.each("ports")) {
        let host_port = port.field("hostPort");
        let differs = (of_pod || host_port.is_set()) && host_port.int() != port.value.int("containerPort");
        host_port.invalid_if(differs, "must match `containerPort` when `hostNetwork` is true");
    }
}

fn dns(spec: At) {
    spec.field("hostname").may_be(dns_label);
    spec.field("subdomain").may_be(dns_label);
    for alias in spec.each("hostAliases") {
        alias.field("ip").syntax(ip);
        alias.each("hostnames").for_each(|name| name.syntax(dns_subdomain));
    }
    let (policy, config) = (spec.field("dnsPolicy"), spec.field("dnsConfig"));
    policy.needs_one_of(&["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    let (servers, searches) = (config.field("nameservers"), config.field("searches"));
    if policy.text() == "None" && servers.is_empty() {
        return if config.is_set() { servers } else { config }.missing("dnsPolicy None needs a name server");
    }
    servers.invalid_if(servers.len() > 3, "must not have more than 3 nameservers");
    servers.items().for_each(|server| server.syntax(ip));
    searches.invalid_if(searches.len() > 32, "must not have more than 32 search paths");
    let length: usize = searches.items().map(|search| search.len() + 1).sum();
    searches.invalid_if(length > 2049, "must not have more than 2048 characters, with a space between paths");
    for search in searches.items().filter(|search| search.text() != ".") {
        search.syntax(search_domain);
    }
    config.each("options").for_each(|option| option.missing_if(option.value.text("name").is_empty(), "needs a name"));
}

/// A subdomain that may end in a dot, and whose labels may have an underscore anywhere but at the end.
fn search_domain(text: &str) -> Vec<String> {
    let labels = text.strip_suffix('.').unwrap_or(text).split('.');
    let plain: Vec<String> = labels.map(|label| label.strip_prefix('_').unwrap_or(label).replace('_', "-")).collect();
    dns_subdomain(&plain.join("."))
}

pub(crate) fn tolerations(tolerations: At) {
    for toleration in tolerations.items() {
        let [key, operator, effect] = ["key", "operator", "effect"].map(|field| toleration.field(field));
        let value = toleration.field_as("value", "operator");
        key.may_be(qualified_name);
        operator.invalid_if(key.is_empty() && operator.text() != "Exists", "must be Exists when `key` is empty");
        let timed = toleration.has("tolerationSeconds");
        effect.invalid_if(timed && effect.text() != "NoExecute", "must be NoExecute when `tolerationSeconds` is set");
        match operator.text() {
            "" | "Equal" => value.syntax(|text| label_value(text).into_iter().take(1).collect()),
            "Exists" => value.invalid_if(value.is_set(), "value must be empty when `operator` is 'Exists'"),
            _ => operator.unsupported(&["Equal", "Exists"]),
        }
        effect.maybe_one_of(TAINT_EFFECTS);
    }
}
