//! Validates pod specs and pod templates.

use std::collections::HashSet;

use coracle_api::Gate;
use coracle_json::Value;

use super::{affinity, annotations, container, environment, requirements, security, stored_spec, volume};
use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::addresses::StrictAddresses;
use crate::validation::labels::{self, validate_labels};
use crate::validation::syntax::{dns_label, dns_subdomain, failed_rules, ip, label_value, qualified_name};

pub(crate) const TAINT_EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub(crate) fn validate_template(template: Cursor) {
    let spec = template.field("spec");
    validate_template_metadata(template);
    annotations::validate_match_fields(template);
    validate(spec, None);
    spec.field("ephemeralContainers").forbid_if_set("ephemeral containers not allowed in pod template");
}

pub(crate) fn validate_template_metadata(template: Cursor) {
    let annotations = template.field_as("metadata.annotations", "annotations");
    validate_labels(template.field_as("metadata.labels", "labels"));
    labels::validate_annotations(annotations);
    annotations::validate(annotations, template.field("spec"));
}

/// Validates a pod spec. `pod` is `None` if the spec belongs to a template.
pub(super) fn validate(spec: Cursor, pod: Option<&Value>) {
    let volumes = volume::validate_all(spec, pod);
    container::validate_all(spec, &volumes);
    environment::validate_file_volumes(spec);
    requirements::validate_for_pod(spec, pod.is_some_and(annotations::is_mirror));
    security::validate_for_pod(spec);
    affinity::validate(spec);
    validate_host_network(spec, pod.is_some());
    validate_dns(spec);
    validate_tolerations(spec.field("tolerations"));
    validate_labels(spec.field("nodeSelector"));

    spec.field("restartPolicy").require_one_of(&["Always", "OnFailure", "Never"]);
    spec.if_set("preemptionPolicy", |policy| policy.require_one_of(&["PreemptLowerPriority", "Never"]));
    spec.if_set("activeDeadlineSeconds", |seconds| seconds.within(1..=i32::MAX.into()));
    for field in ["serviceAccountName", "nodeName", "priorityClassName", "runtimeClassName"] {
        spec.if_set(field, |name| name.check_syntax(dns_subdomain));
    }
    spec.items_at("readinessGates").for_each(|gate| gate.field("conditionType").check_syntax(qualified_name));
    let mut gates = HashSet::new();
    for gate in spec.items_at("schedulingGates").map(|gate| gate.field_as("name", "")) {
        gate.check_syntax(qualified_name);
        gate.unique(&mut gates);
    }
}

fn validate_host_network(spec: Cursor, of_pod: bool) {
    if !spec.has("hostNetwork") {
        return;
    }
    for port in spec.items_at("containers").flat_map(|container| container.items_at("ports")) {
        let host_port = port.field("hostPort");
        let differs = (of_pod || host_port.is_set()) && host_port.int() != port.value.int("containerPort");
        host_port.invalid_if(differs, "must match `containerPort` when `hostNetwork` is true");
    }
}

fn validate_dns(spec: Cursor) {
    spec.field("hostname").check_syntax_if_set(dns_label);
    spec.field("subdomain").check_syntax_if_set(dns_label);
    if let Some(name) = spec.field_if_set("hostnameOverride") {
        name.forbidden_if(spec.value.flag("setHostnameAsFQDN"), "may not be specified when setHostnameAsFQDN is true");
        name.forbidden_if(spec.has("hostNetwork"), "may not be specified when hostNetwork is true");
        name.max_bytes(64);
        name.check_syntax(dns_subdomain);
    }
    let strict = StrictAddresses::new(spec);
    for alias in spec.items_at("hostAliases") {
        alias.field("ip").check_syntax(ip);
        strict.check_ip(alias.field("ip"));
        alias.items_at("hostnames").for_each(|name| name.check_syntax(dns_subdomain));
    }
    let policy = spec.field("dnsPolicy");
    let config = spec.field("dnsConfig");
    policy.require_one_of(&["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    let servers = config.field("nameservers");
    let searches = config.field("searches");
    if policy.text() == "None" && servers.is_empty() {
        return if config.is_set() { servers } else { config }.missing("dnsPolicy None needs a name server");
    }
    servers.invalid_if(servers.len() > 3, "must not have more than 3 nameservers");
    for server in servers.items() {
        server.check_syntax(ip);
        strict.check_ip(server);
    }
    searches.invalid_if(searches.len() > 32, "must not have more than 32 search paths");
    let length: usize = searches.items().map(|search| search.len() + 1).sum();
    searches.invalid_if(length > 2049, "must not have more than 2048 characters, with a space between paths");
    for search in searches.items().filter(|search| search.text() != ".") {
        search.check_syntax(search_domain);
    }
    config
        .items_at("options")
        .for_each(|option| option.missing_if(option.value.text("name").is_empty(), "needs a name"));
}

/// Checks a DNS search domain: a subdomain that may end in a dot, and whose labels may contain underscores except at
/// the end.
fn search_domain(text: &str) -> Vec<String> {
    let labels = text.strip_suffix('.').unwrap_or(text).split('.');
    let plain: Vec<String> = labels.map(|label| label.strip_prefix('_').unwrap_or(label).replace('_', "-")).collect();
    dns_subdomain(&plain.join("."))
}

pub(super) fn validate_tolerations(tolerations: Cursor) {
    let compares = |list: &[Value]| list.iter().any(|it| matches!(it.text("operator"), "Lt" | "Gt"));
    let may_compare = tolerations.profile().has(Gate::TaintTolerationComparisonOperators)
        || compares(stored_spec(tolerations).list("tolerations"));
    validate_tolerations_with(tolerations, may_compare);
}

/// `may_compare` allows the operators `Lt` and `Gt`.
pub(crate) fn validate_tolerations_with(tolerations: Cursor, may_compare: bool) {
    for toleration in tolerations.items() {
        let [key, operator, effect] = ["key", "operator", "effect"].map(|field| toleration.field(field));
        let value = toleration.field_as("value", "operator");
        key.check_syntax_if_set(qualified_name);
        operator.invalid_if(key.is_empty() && operator.text() != "Exists", "must be Exists when `key` is empty");
        let timed = toleration.has("tolerationSeconds");
        effect.invalid_if(timed && effect.text() != "NoExecute", "must be NoExecute when `tolerationSeconds` is set");
        match operator.text() {
            "" | "Equal" => value.check_syntax(|text| label_value(text).into_iter().take(1).collect()),
            "Exists" => value.invalid_if(value.is_set(), "value must be empty when `operator` is 'Exists'"),
            "Lt" | "Gt" if may_compare => toleration.field("value").check_syntax(integer),
            _ => operator.unsupported(&["Equal", "Exists"]),
        }
        effect.one_of_if_set(TAINT_EFFECTS);
    }
}

fn integer(text: &str) -> Vec<String> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_decimal = digits.starts_with(|c| matches!(c, '1'..='9')) && digits.bytes().all(|b| b.is_ascii_digit());
    failed_rules(&[
        (!is_decimal && text != "0", "must be a decimal integer without leading zeros or a plus sign"),
        (text.parse::<i64>().is_err(), "must be a 64-bit integer"),
    ])
}
