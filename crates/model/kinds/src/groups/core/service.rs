//! The kind Service. Between `prepare` and `validate`, the API server fills in the IP families, and allocates cluster
//! IPs and node ports.

mod validate;

use std::collections::{BTreeSet, HashMap, HashSet};

use coracle_api::{Cause, Gate, Version};
use coracle_json::{Value, json};

use crate::column::{self, AGE, NAME, field, field_or, joined, text};
use crate::row::{MetadataChecks, Row, STATUS};
use crate::validation::syntax::{dns_1035_label, dns_label};
use crate::validation::{Cursor, causes, warnings};
use crate::{ValueExt, Write, WriteTarget};

const TOPOLOGY_HINTS: &str = "service.kubernetes.io/topology-aware-hints";
const TOPOLOGY_MODE: &str = "service.kubernetes.io/topology-mode";

pub(super) const ROW: Row = Row {
    name: "Service",
    plural: "services",
    short_names: &["svc"],
    categories: &["all"],
    subresources: &[crate::Subresource::Proxy, STATUS],
    creates_on_update: true,
    returns_deleted: true,
    defaults: &[("Service", set_defaults)],
    prepare,
    name_check: dns_1035_label,
    adjust: |row, profile| {
        if profile.has(Gate::RelaxedServiceNameValidation) {
            row.name_check = dns_label;
        }
    },
    metadata_checks: MetadataChecks::UPDATE,
    validate_first: |service, _| validate::validate_cluster_ips(service),
    validate: validate::validate_service,
    validate_subresource: validate::validate_status,
    warn,
    warn_status: warnings::load_balancer_ips,
    fields: &[
        ("spec.clusterIP", |service| service.text("spec.clusterIP").into()),
        ("spec.type", |service| service.text("spec.type").into()),
    ],
    columns: &[
        NAME,
        field("Type", "How it is exposed.", "spec.type"),
        field_or("Cluster-IP", "Its address within the cluster.", "spec.clusterIP", "<none>"),
        text("External-IP", "Its addresses from outside.", external_addresses),
        text("Port(s)", "The ports that it serves.", ports_column),
        AGE,
        text("Selector", "Which pods serve it.", |service| column::labels(service.at("spec.selector"))).wide(),
    ],
    ..Row::NAMESPACED
};

/// Validates a Service's cluster IPs and IP families, which must be well formed before anything is allocated.
pub fn validate_cluster_ips(service: &Value) -> Vec<Cause> {
    causes(service, validate::validate_cluster_ips)
}

fn has_cluster_ip(spec: &Value) -> bool {
    spec.text("type") != "ExternalName"
}

fn is_load_balancer(spec: &Value) -> bool {
    spec.text("type") == "LoadBalancer"
}

fn has_node_ports(spec: &Value) -> bool {
    spec.text("type") == "NodePort" || is_load_balancer(spec)
}

fn has_health_check(spec: &Value) -> bool {
    is_load_balancer(spec) && spec.text("externalTrafficPolicy") == "Local"
}

fn is_externally_accessible(spec: &Value) -> bool {
    has_node_ports(spec) || (spec.text("type") == "ClusterIP" && spec.has("externalIPs"))
}

fn set_defaults(service: &mut Value) {
    let Some(spec) = service.at_mut("spec") else { return };
    spec.set_default("type", "ClusterIP");
    spec.set_default("sessionAffinity", "None");
    match spec.text("sessionAffinity") {
        "None" => spec.drop_fields(&["sessionAffinityConfig"]),
        "ClientIP" => spec.set_default("sessionAffinityConfig.clientIP.timeoutSeconds", 3 * 60 * 60),
        _ => {}
    }
    for port in spec.list_mut("ports") {
        if port.int("targetPort") == 0 && port.text("targetPort").is_empty() {
            port.put("targetPort", port.int("port"));
        }
    }
    if is_externally_accessible(spec) {
        spec.set_default("externalTrafficPolicy", "Cluster");
    }
    if has_cluster_ip(spec) {
        spec.set_default("internalTrafficPolicy", "Cluster");
    }
    if is_load_balancer(spec) {
        spec.set_default("allocateLoadBalancerNodePorts", true);
        for ingress in service.list_mut("status.loadBalancer.ingress").iter_mut().filter(|each| each.has("ip")) {
            ingress.set_default("ipMode", "VIP");
        }
    }
}

fn prepare(service: &mut Value, write: Write) {
    if write.target != WriteTarget::Main {
        return;
    }
    if !is_load_balancer(service.at("spec")) {
        service.remove_field("status.loadBalancer");
    }
    let Some(spec) = service.at_mut("spec") else { return };
    let old = write.old.map_or(&Value::Null, |old| old.at("spec"));
    keep_allocated(spec, old);
    if !spec.has("clusterIPs") || (spec.differs("clusterIP", old) && !old.is_null() && !spec.differs("clusterIPs", old))
    {
        spec.put("clusterIPs", spec.has("clusterIP").then(|| json!([spec.at("clusterIP")])));
    }
    if !old.is_null() {
        drop_unused_fields(spec, old);
    }
    if !has_cluster_ip(spec) && matches!(spec.text("internalTrafficPolicy"), "Cluster" | "Local") {
        spec.remove_field("internalTrafficPolicy");
    }
}

/// Keeps the allocated cluster IPs and node ports if an update leaves them out, as it does when a manifest is applied
/// again.
fn keep_allocated(spec: &mut Value, old: &Value) {
    let mut keep = |fields: &[&str], applies: fn(&Value) -> bool| {
        if applies(old) && applies(spec) {
            fields.iter().for_each(|field| spec.set_default(field, old.at(field).clone()));
        }
    };
    keep(&["clusterIP", "clusterIPs"], has_cluster_ip);
    keep(&["healthCheckNodePort"], has_health_check);
    let allocates = |spec: &Value| has_node_ports(spec) && *spec.at("allocateLoadBalancerNodePorts") != false;
    if allocates(old) && allocates(spec) {
        let taken = node_ports(spec);
        let former: HashMap<_, _> =
            old.list("ports").iter().map(|port| (port.text("name"), port.int("nodePort"))).collect();
        for port in spec.list_mut("ports") {
            if let Some(number) =
                former.get(port.text("name")).filter(|number| **number != 0 && !taken.contains(number))
            {
                port.set_default("nodePort", *number);
            }
        }
    }
}

fn node_ports(spec: &Value) -> HashSet<i64> {
    spec.list("ports").iter().filter_map(|port| port.at("nodePort").as_i64()).collect()
}

/// Drops the fields that the new type of Service does not use, unless the same update changed them.
fn drop_unused_fields(spec: &mut Value, old: &Value) {
    let mut drop_if_unused = |fields: &[&str], applies: fn(&Value) -> bool| {
        if applies(old) && !applies(spec) && fields.iter().all(|field| !spec.differs(field, old)) {
            spec.drop_fields(fields);
        }
    };
    drop_if_unused(&["clusterIP", "clusterIPs"], has_cluster_ip);
    drop_if_unused(&["ipFamilies"], has_cluster_ip);
    drop_if_unused(&["ipFamilyPolicy"], has_cluster_ip);
    drop_if_unused(&["healthCheckNodePort"], has_health_check);
    drop_if_unused(&["allocateLoadBalancerNodePorts"], is_load_balancer);
    drop_if_unused(&["loadBalancerClass"], is_load_balancer);
    drop_if_unused(&["externalTrafficPolicy"], is_externally_accessible);
    if has_node_ports(old) && !has_node_ports(spec) && node_ports(spec).is_subset(&node_ports(old)) {
        spec.list_mut("ports").iter_mut().for_each(|port| port.drop_fields(&["nodePort"]));
    }
}

fn warn(service: Cursor, _: Write) {
    warnings::deprecated_annotation(service, TOPOLOGY_HINTS, TOPOLOGY_MODE);
    let spec = service.field("spec");
    let ignored = |field, when: &str| spec.if_set(field, |field| field.warn(&format!("is ignored {when}")));
    if has_cluster_ip(spec.value) {
        ignored("externalName", "when spec.type is not \"ExternalName\"");
    } else {
        ignored("externalIPs", "when spec.type is \"ExternalName\"");
    }
    if spec.value.text("clusterIP") == "None" {
        ["loadBalancerIP", "externalIPs"].into_iter().for_each(|field| ignored(field, "for headless services"));
        if spec.value.text("sessionAffinity") == "ClientIP" {
            ignored("sessionAffinity", "for headless services");
        }
    }
    if spec.profile().is_at_least(Version::V1_36)
        && has_cluster_ip(spec.value)
        && spec.value.text("clusterIP") != "None"
    {
        spec.if_set("externalIPs", |list| list.warn("is deprecated, and some clusters do not implement it"));
    }
    if spec.profile().is_at_least(Version::V1_35) && spec.value.text("trafficDistribution") == "PreferClose" {
        spec.field("trafficDistribution").warn("\"PreferClose\" is deprecated; use \"PreferSameZone\"");
    }
    spec.items_at("clusterIPs")
        .chain(spec.items_at("externalIPs"))
        .chain(spec.field_if_set("loadBalancerIP"))
        .for_each(warnings::ip);
    spec.items_at("loadBalancerSourceRanges").for_each(warnings::cidr);
}

fn external_addresses(service: &Value) -> String {
    let given = service.texts("spec.externalIPs");
    match service.text("spec.type") {
        "ExternalName" => service.text("spec.externalName").into(),
        "LoadBalancer" => {
            let ingress = service.list("status.loadBalancer.ingress").iter();
            let balanced: BTreeSet<_> =
                ingress.filter_map(|each| each.at("ip").as_str().or(each.at("hostname").as_str())).collect();
            joined(balanced.into_iter().chain(given), "<pending>")
        }
        _ => joined(given, "<none>"),
    }
}

fn ports_column(service: &Value) -> String {
    let shown = service.list("spec.ports").iter().map(|port| match port.int("nodePort") {
        0 => format!("{}/{}", port.int("port"), port.text("protocol")),
        node_port => format!("{}:{node_port}/{}", port.int("port"), port.text("protocol")),
    });
    joined(shown, "<none>")
}
