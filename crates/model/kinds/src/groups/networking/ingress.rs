//! The kinds Ingress and IngressClass.

use std::collections::BTreeSet;

use coracle_api::names::Check;
use coracle_api::{Gate, Version};
use coracle_json::Value;

use crate::column::{AGE, NAME, PrinterColumn, field, field_or, first_few, joined, name_as, text};
use crate::row::{Row, STATUS};
use crate::validation::addresses::StrictAddresses;
use crate::validation::syntax::{
    consists_of, dns_1035_label, dns_label, dns_subdomain, failed_rules, ip, parse_ip, path_segment, port_name,
};
use crate::validation::{Cursor, warnings};
use crate::{ValueExt, Write};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub(super) const ROW: Row = Row {
    name: "Ingress",
    plural: "ingresses",
    short_names: &["ing"],
    subresources: &[STATUS],
    generation: &["spec"],
    validate,
    validate_subresource: validate_status,
    warn: |ingress, write| {
        if write.old.is_none() && !ingress.has("spec.ingressClassName") {
            warnings::deprecated_annotation(ingress, CLASS_ANNOTATION, "spec.ingressClassName");
        }
    },
    warn_status: warnings::load_balancer_ips,
    columns: &[
        NAME,
        field_or("Class", "Its class.", "spec.ingressClassName", "<none>"),
        text("Hosts", "The hosts that it routes.", |ingress| {
            let hosts = ingress.list("spec.rules").iter().filter_map(|rule| rule.at("host").as_str());
            first_few(hosts.map(str::to_owned).collect(), "*")
        }),
        text("Address", "Where it is reached.", |ingress| {
            let points = ingress.list("status.loadBalancer.ingress").iter();
            let addresses = points.filter_map(|point| point.at("ip").as_str().or(point.at("hostname").as_str()));
            joined(addresses.collect::<BTreeSet<_>>().into_iter(), "")
        }),
        text("Ports", "The ports that it opens.", |it| if it.has("spec.tls") { "80, 443" } else { "80" }.to_owned()),
        AGE,
    ],
    ..Row::NAMESPACED
};

pub(super) const CLASS: Row = Row {
    name: "IngressClass",
    plural: "ingressclasses",
    defaults: &[("IngressClassParametersReference", |parameters| parameters.set_default("scope", "Cluster"))],
    generation: &["spec"],
    validate: validate_class,
    adjust: |row, profile| {
        if profile.is_at_least(Version::V1_36) {
            row.columns = &[MARKED_NAME, CONTROLLER, PARAMETERS, AGE];
        }
    },
    columns: &[NAME, CONTROLLER, PARAMETERS, AGE],
    ..Row::CLUSTER
};

const MARKED_NAME: PrinterColumn = name_as(|class| {
    let is_default = class.at("metadata.annotations")["ingressclass.kubernetes.io/is-default-class"] == "true";
    format!("{}{}", class.text("metadata.name"), if is_default { " (default)" } else { "" })
});
const CONTROLLER: PrinterColumn = field("Controller", "What carries it out.", "spec.controller");
const PARAMETERS: PrinterColumn =
    text("Parameters", "Where its settings are.", |class| match class.at("spec.parameters") {
        Value::Null => "<none>".to_owned(),
        it if it.has("apiGroup") => format!("{}.{}/{}", it.text("kind"), it.text("apiGroup"), it.text("name")),
        it => format!("{}/{}", it.text("kind"), it.text("name")),
    });

fn validate(ingress: Cursor, write: Write) {
    let spec = ingress.field("spec");
    let class = ingress.field("spec.ingressClassName");
    spec.invalid_if(
        spec.count(&["rules", "defaultBackend"]) == 0,
        "either `defaultBackend` or `rules` must be specified",
    );
    let service_name = service_name_check(ingress);
    spec.if_set("defaultBackend", |backend| validate_backend(backend, service_name));
    for rule in spec.items_at("rules") {
        let host = rule.field("host");
        host.invalid_if(parse_ip(host.text()).is_some(), "must be a DNS name, not an IP address");
        host.check_syntax_if_set(host_pattern);
        rule.if_set("http", |http| http.require_fields(&["paths"]));
        rule.items_at("http.paths").for_each(|route| validate_route(route, service_name));
    }
    for tls in spec.items_at("tls") {
        tls.items_at("hosts").for_each(|host| host.check_syntax(host_pattern));
        tls.field("secretName").check_syntax_if_set(dns_subdomain);
    }
    spec.if_set("ingressClassName", |class| class.check_syntax(dns_subdomain));
    let annotated = ingress.field("metadata.annotations").key(CLASS_ANNOTATION);
    let is_inconsistent = write.old.is_none() && annotated.is_set() && class.is_set() && annotated.value != class.value;
    let annotated = annotated.with_root_path("annotations").field_as("", CLASS_ANNOTATION);
    annotated.invalid_if(is_inconsistent, "must match `ingressClassName` when both are specified");
}

fn host_pattern(host: &str) -> Vec<String> {
    dns_subdomain(host.strip_prefix("*.").unwrap_or(host))
}

/// Returns the rule for the names of Services. An Ingress that has a name which starts with a digit may keep it.
fn service_name_check(ingress: Cursor) -> Check {
    let stored = ingress.stored();
    let routes = stored.list("spec.rules").iter().flat_map(|rule| rule.list("http.paths"));
    let mut backends = routes.map(|route| route.at("backend")).chain([stored.at("spec.defaultBackend")]);
    let is_relaxed = ingress.profile().has(Gate::RelaxedServiceNameValidation)
        || backends.any(|backend| backend.text("service.name").starts_with(char::is_numeric));
    if is_relaxed { dns_label } else { dns_1035_label }
}

fn validate_route(route: Cursor, service_name: Check) {
    let Some(matching) = route.field_if_set("pathType") else { return route.field("pathType").missing("") };
    let path = route.field("path");
    match matching.text() {
        "Exact" | "Prefix" => {
            path.check_syntax(absolute);
            for odd in ["//", "/./", "/../", "%2f", "%2F"] {
                path.invalid_if(path.text().contains(odd), &format!("must not contain '{odd}'"));
            }
            path.invalid_if(
                path.text().ends_with("/..") || path.text().ends_with("/."),
                "cannot end with '/.' or '/..'",
            );
        }
        "ImplementationSpecific" => path.check_syntax_if_set(absolute),
        _ => matching.unsupported(&["Exact", "ImplementationSpecific", "Prefix"]),
    }
    validate_backend(route.field("backend"), service_name);
}

fn absolute(path: &str) -> Vec<String> {
    failed_rules(&[(!path.starts_with('/'), "must be an absolute path")])
}

fn validate_backend(backend: Cursor, service_name: Check) {
    match (backend.field_if_set("service"), backend.field_if_set("resource")) {
        (None, Some(resource)) => validate_reference(resource),
        (Some(service), None) => {
            service.field("name").require_syntax(service_name);
            match (service.field_if_set("port.name"), service.field_if_set("port.number")) {
                (Some(name), None) => name.check_syntax(port_name),
                (None, Some(number)) => number.port(),
                (None, None) => backend.missing("port name or number is required"),
                _ => backend.invalid("cannot set both port name & port number"),
            }
        }
        _ => backend.invalid("must have exactly one of resource and service"),
    }
}

fn validate_reference(reference: Cursor) {
    reference.if_set("apiGroup", |group| group.check_syntax(dns_subdomain));
    reference.field("kind").require_syntax(path_segment);
    reference.field("name").require_syntax(path_segment);
}

fn validate_status(ingress: Cursor, old: &Value, _: &str) {
    let strict =
        StrictAddresses::except(ingress, old.list("status.loadBalancer.ingress").iter().map(|it| it.text("ip")));
    for point in ingress.items_at("status.loadBalancer.ingress") {
        let host = point.field("hostname");
        point.field("ip").check_syntax_if_set(ip);
        strict.check_ip(point.field("ip"));
        host.check_syntax_if_set(dns_subdomain);
        host.invalid_if(parse_ip(host.text()).is_some(), "must be a DNS name, not an IP address");
    }
}

fn validate_class(class: Cursor, write: Write) {
    let controller = class.field("spec.controller");
    controller.max_bytes(250);
    controller.require_syntax(|text| match text.split_once('/') {
        Some((host, path)) if !host.is_empty() && !path.is_empty() => {
            [dns_subdomain(host), failed_rules(&[(!consists_of(path, "/-._~%!$&'()*+,;=:"), "must end in a URL path")])]
                .concat()
        }
        _ => vec!["must be a domain-prefixed path, such as acme.io/foo".to_owned()],
    });
    class.if_set("spec.parameters", |parameters| {
        validate_reference(parameters);
        let scope = parameters.field("scope");
        let namespace = parameters.field("namespace");
        scope.one_of(&["Cluster", "Namespace"]);
        match scope.text() {
            "Namespace" if namespace.is_set() => namespace.check_syntax(dns_label),
            "Namespace" => namespace.missing("the scope is 'Namespace'"),
            "Cluster" => namespace.forbid_if_set("the scope is 'Cluster'"),
            _ => {}
        }
    });
    if let Some(old) = write.old {
        class.check_immutable(old, &["spec.controller"]);
    }
}
