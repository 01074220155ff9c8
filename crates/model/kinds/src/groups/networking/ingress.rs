//! Ingress and IngressClass.

use std::collections::BTreeSet;

use coracle_json::Value;

use crate::Write;
use crate::toolkit::column::{AGE, NAME, field, field_or, first_few, joined, name_as, text};
use crate::toolkit::syntax::{
    broken, dns_1035_label, dns_label, dns_subdomain, ip, made_of, parse_ip, path_segment, port_name,
};
use crate::toolkit::{At, Row, STATUS, ValueExt, warnings};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub(super) const ROW: Row = Row {
    name: "Ingress",
    plural: "ingresses",
    short_names: &["ing"],
    subresources: &[STATUS],
    generation: &["spec"],
    validate,
    validate_part: status,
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
    validate: class,
    columns: &[
        name_as(|class| {
            let is_default = class.at("metadata.annotations")["ingressclass.kubernetes.io/is-default-class"] == "true";
            format!("{}{}", class.text("metadata.name"), if is_default { " (default)" } else { "" })
        }),
        field("Controller", "What carries it out.", "spec.controller"),
        text("Parameters", "Where its settings are.", |class| match class.at("spec.parameters") {
            Value::Null => "<none>".to_owned(),
            it if it.has("apiGroup") => format!("{}.{}/{}", it.text("kind"), it.text("apiGroup"), it.text("name")),
            it => format!("{}/{}", it.text("kind"), it.text("name")),
        }),
        AGE,
    ],
    ..Row::CLUSTER
};

fn validate(ingress: At, write: Write) {
    let (spec, class) = (ingress.field("spec"), ingress.field("spec.ingressClassName"));
    spec.invalid_if(
        spec.count(&["rules", "defaultBackend"]) == 0,
        "either `defaultBackend` or `rules` must be specified",
    );
    spec.when("defaultBackend", backend);
    for rule in spec.each("rules") {
        let host = rule.field("host");
        host.invalid_if(parse_ip(host.text()).is_some(), "must be a DNS name, not an IP address");
        host.may_be(host_pattern);
        rule.when("http", |http| http.requires(&["paths"]));
        rule.each("http.paths").for_each(route);
    }
    for tls in spec.each("tls") {
        tls.each("hosts").for_each(|host| host.syntax(host_pattern));
        tls.field("secretName").may_be(dns_subdomain);
    }
    spec.when("ingressClassName", |class| class.syntax(dns_subdomain));
    let annotated = ingress.field("metadata.annotations").key(CLASS_ANNOTATION);
    let torn = write.old.is_none() && annotated.is_set() && class.is_set() && annotated.value != class.value;
    let annotated = annotated.rooted("annotations").field_as("", CLASS_ANNOTATION);
    annotated.invalid_if(torn, "must match `ingressClassName` when both are specified");
}

fn host_pattern(host: &str) -> Vec<String> {
    dns_subdomain(host.strip_prefix("*.").unwrap_or(host))
}

fn route(route: At) {
    let Some(matching) = route.given("pathType") else { return route.field("pathType").missing("") };
    let path = route.field("path");
    match matching.text() {
        "Exact" | "Prefix" => {
            path.syntax(absolute);
            for odd in ["//", "/./", "/../", "%2f", "%2F"] {
                path.invalid_if(path.text().contains(odd), &format!("must not contain '{odd}'"));
            }
            path.invalid_if(
                path.text().ends_with("/..") || path.text().ends_with("/."),
                "cannot end with '/.' or '/..'",
            );
        }
        "ImplementationSpecific" => path.may_be(absolute),
        _ => matching.unsupported(&["Exact", "ImplementationSpecific", "Prefix"]),
    }
    backend(route.field("backend"));
}

fn absolute(path: &str) -> Vec<String> {
    broken([(!path.starts_with('/'), "must be an absolute path")])
}

fn backend(backend: At) {
    match (backend.given("service"), backend.given("resource")) {
        (None, Some(resource)) => reference(resource),
        (Some(service), None) => {
            service.field("name").needs(dns_1035_label);
            match (service.given("port.name"), service.given("port.number")) {
                (Some(name), None) => name.syntax(port_name),
                (None, Some(number)) => number.port(),
                (None, None) => backend.missing("port name or number is required"),
                _ => backend.invalid("cannot set both port name & port number"),
            }
        }
        _ => backend.invalid("must have exactly one of resource and service"),
    }
}

fn reference(reference: At) {
    reference.when("apiGroup", |group| group.syntax(dns_subdomain));
    reference.field("kind").needs(path_segment);
    reference.field("name").needs(path_segment);
}

fn status(ingress: At, _: &Value, _: &str) {
    for point in ingress.each("status.loadBalancer.ingress") {
        let host = point.field("hostname");
        point.field("ip").may_be(ip);
        host.may_be(dns_subdomain);
        host.invalid_if(parse_ip(host.text()).is_some(), "must be a DNS name, not an IP address");
    }
}

fn class(class: At, write: Write) {
    let controller = class.field("spec.controller");
    controller.max_bytes(250);
    controller.needs(|text| match text.split_once('/') {
        Some((host, path)) if !host.is_empty() && !path.is_empty() => {
            [dns_subdomain(host), broken([(!made_of(path, "/-._~%!$&'()*+,;=:"), "must end in a URL path")])].concat()
        }
        _ => vec!["must be a domain-prefixed path, such as acme.io/foo".to_owned()],
    });
    class.when("spec.parameters", |parameters| {
        reference(parameters);
        let (scope, namespace) = (parameters.field("scope"), parameters.field("namespace"));
        scope.one_of(&["Cluster", "Namespace"]);
        match scope.text() {
            "Namespace" if namespace.is_set() => namespace.syntax(dns_label),
            "Namespace" => namespace.missing("the scope is 'Namespace'"),
            "Cluster" => namespace.absent("the scope is 'Cluster'"),
            _ => {}
        }
    });
    if let Some(old) = write.old {
        class.keeps(old, &["spec.controller"]);
    }
}
