//! Validates a Service.

use std::collections::HashSet;

use coracle_api::Gate;
use coracle_json::Value;

use super::{
    TOPOLOGY_HINTS, TOPOLOGY_MODE, has_cluster_ip, has_health_check, is_externally_accessible, is_load_balancer,
};
use crate::groups::core::pod::PROTOCOLS;
use crate::validation::Cursor;
use crate::validation::addresses::StrictAddresses;
use crate::validation::labels::validate_labels;
use crate::validation::syntax::{
    cidr, dns_label, dns_subdomain, ip, is_dual_stack, parse_ip, qualified_name, routable_ip,
};
use crate::{ValueExt, Write};

const ONLY_FOR_LOAD_BALANCER: &str = "may only be used when `type` is 'LoadBalancer'";
const POLICIES: &[&str] = &["Cluster", "Local"];

/// Validates the cluster IPs. Kubernetes does this before it allocates, and stops if they are invalid.
pub(super) fn validate_cluster_ips(service: Cursor) {
    let spec = service.field("spec");
    if has_cluster_ip(spec.value) {
        validate_addresses(spec);
    }
}

pub(super) fn validate_service(service: Cursor, write: Write) {
    let annotations = service.field("metadata.annotations");
    if let (Some(hints), Some(mode)) = (annotations.value.get(TOPOLOGY_HINTS), annotations.value.get(TOPOLOGY_MODE)) {
        annotations.key(TOPOLOGY_MODE).invalid_if(hints != mode, &format!("must match {TOPOLOGY_HINTS}"));
    }
    let spec = service.field("spec");
    if !has_cluster_ip(spec.value) {
        validate_external_name(spec);
    } else if is_headless(spec.value) && super::has_node_ports(spec.value) {
        spec.field("clusterIPs").index(0).invalid("may not be set to 'None' for NodePort and LoadBalancer services");
    }
    spec.field("type").one_of(&["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    validate_ports(spec);
    validate_load_balancer(service, spec);
    validate_traffic(spec);
    validate_labels(spec.field("selector"));
    let strict = StrictAddresses::except(spec, spec.stored().texts("spec.externalIPs"));
    for address in spec.items_at("externalIPs").filter(|address| address.passes(|it| strict.check_ip(it))) {
        address.check_syntax(routable_ip);
    }
    if let Some(old) = write.old {
        validate_update(spec, old.at("spec"));
    }
}

fn is_headless(spec: &Value) -> bool {
    spec.list("clusterIPs") == ["None"]
}

fn validate_ports(spec: Cursor) {
    let ports = spec.field("ports");
    let headless = is_headless(spec.value);
    ports.missing_if(ports.is_empty() && !headless && has_cluster_ip(spec.value), "");
    let mut names = HashSet::new();
    let mut numbers = HashSet::new();
    let mut node_ports = HashSet::new();
    for port in ports.items() {
        let name = port.field("name");
        let protocol = port.field("protocol");
        name.missing_if(name.is_empty() && ports.len() > 1, "");
        name.check_syntax_if_set(dns_label);
        name.nonempty().into_iter().for_each(|name| name.unique(&mut names));
        port.field("port").port();
        protocol.one_of(PROTOCOLS);
        port.field("targetPort").port_or_name();
        port.if_set("appProtocol", |protocol| protocol.check_syntax(qualified_name));
        port.unique_by((protocol.text(), port.value.int("port")), &mut numbers);
        if let Some(node_port) = port.field_if_set("nodePort") {
            node_port
                .forbidden_if(spec.value.text("type") == "ClusterIP", "may not be used when `type` is 'ClusterIP'");
            node_port.unique_by((protocol.text(), node_port.int()), &mut node_ports);
        }
    }
}

fn validate_external_name(spec: Cursor) {
    for field in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
        spec.field(field).forbid_if_set("may not be set for ExternalName services");
    }
    let name = spec.field("externalName");
    match name.text().strip_suffix('.').unwrap_or(name.text()) {
        "" => name.missing(""),
        host => name.check_syntax_of(host, dns_subdomain),
    }
}

fn validate_addresses(spec: Cursor) {
    let [all, families, policy] = ["clusterIPs", "ipFamilies", "ipFamilyPolicy"].map(|field| spec.field(field));
    if all.is_set() {
        all.invalid_if(all.value[0] != *spec.value.at("clusterIP"), "the first must be `clusterIP`");
    }
    let mut seen = HashSet::new();
    for family in families.items() {
        family.one_of(&["IPv4", "IPv6"]);
        family.unique(&mut seen);
    }
    policy.one_of_if_set(&["PreferDualStack", "RequireDualStack", "SingleStack"]);
    let strict = StrictAddresses::except(spec, spec.stored().texts("spec.clusterIPs"));
    let well_formed = all.passes(|_| {
        for (index, address) in all.items().enumerate() {
            if index == 0 && address.text() == "None" {
                all.invalid_if(all.len() > 1, "'None' must be the first and only value");
            } else {
                address.check_syntax(ip);
                strict.check_ip(address);
            }
        }
    });
    all.invalid_if(all.len() > 2, "may only hold up to 2 values");
    if well_formed && !is_headless(spec.value) {
        let parsed = || all.items().map(|address| parse_ip(address.text()));
        all.invalid_if(all.len() > 1 && !is_dual_stack(parsed()), "may specify no more than one IP for each IP family");
        for ((address, parsed), family) in all.items().zip(parsed()).zip(families.items()) {
            let other = if parsed.is_some_and(|parsed| parsed.is_ipv4()) { "IPv6" } else { "IPv4" };
            address.invalid_if(family.text() == other, "must be of the family that `ipFamilies` gives");
        }
    }
}

fn validate_load_balancer(service: Cursor, spec: Cursor) {
    let load_balancer = is_load_balancer(spec.value);
    let ranges = spec.field_as("loadBalancerSourceRanges", "LoadBalancerSourceRanges");
    let annotated = service.field("metadata.annotations").key("service.beta.kubernetes.io/load-balancer-source-ranges");
    if ranges.is_set() {
        ranges.forbidden_if(!load_balancer, ONLY_FOR_LOAD_BALANCER);
        let strict = StrictAddresses::except(spec, spec.stored().texts("spec.loadBalancerSourceRanges").map(str::trim));
        for range in ranges.items() {
            range.check_syntax_of(range.text().trim(), cidr);
            strict.check_cidr(range.text().trim(), range);
        }
    } else if annotated.is_set() {
        annotated.forbidden_if(!load_balancer, ONLY_FOR_LOAD_BALANCER);
        let listed = annotated.text().split(',').filter(|_| !annotated.text().trim().is_empty());
        for range in listed.map(str::trim) {
            annotated.check_syntax_of(range, cidr);
            StrictAddresses::new(spec).check_cidr(range, annotated);
        }
    }
    validate_load_balancer_class(spec);
    if !load_balancer {
        spec.field("allocateLoadBalancerNodePorts").forbid_if_set(ONLY_FOR_LOAD_BALANCER);
    }
    let health_check = spec.field("healthCheckNodePort");
    if has_health_check(spec.value) {
        health_check.required().into_iter().for_each(Cursor::port);
    } else {
        health_check.invalid_if(health_check.is_set(), "needs `type: LoadBalancer` and `externalTrafficPolicy: Local`");
    }
}

fn validate_load_balancer_class(spec: Cursor) {
    spec.if_set("loadBalancerClass", |class| {
        if is_load_balancer(spec.value) {
            class.check_syntax(qualified_name)
        } else {
            class.forbidden(ONLY_FOR_LOAD_BALANCER)
        }
    });
}

fn validate_traffic(spec: Cursor) {
    spec.field("sessionAffinity").one_of(&["ClientIP", "None"]);
    if spec.value.text("sessionAffinity") == "ClientIP" {
        spec.field("sessionAffinityConfig.clientIP.timeoutSeconds").within(1..=24 * 60 * 60);
    }
    let external = spec.field("externalTrafficPolicy");
    if is_externally_accessible(spec.value) {
        external.require_one_of(POLICIES);
    } else {
        external.invalid_if(external.is_set(), "may only be set for externally-accessible services");
    }
    spec.field("internalTrafficPolicy").one_of_if_set(POLICIES);
    let distributions: &[&str] = if spec.profile().has(Gate::PreferSameTrafficDistribution) {
        &["PreferClose", "PreferSameZone", "PreferSameNode"]
    } else {
        &["PreferClose"]
    };
    spec.field("trafficDistribution").one_of_if_set(distributions);
}

fn validate_update(spec: Cursor, old: &Value) {
    const DETAIL: &str = "may not change once set";
    if has_cluster_ip(old) && has_cluster_ip(spec.value) {
        let stays_headless = is_headless(old) && is_headless(spec.value);
        let families_are_free = stays_headless || is_headless(old) != is_headless(spec.value);
        for list in ["clusterIPs", "ipFamilies"].into_iter().take(if families_are_free { 1 } else { 2 }) {
            spec.items_at(list).zip(old.list(list)).for_each(|(new, old)| new.invalid_if(new.value != old, DETAIL));
        }
    }
    validate_load_balancer_class(spec);
    if is_load_balancer(old) && is_load_balancer(spec.value) {
        spec.field("loadBalancerClass").invalid_if(spec.value.differs("loadBalancerClass", old), DETAIL);
    }
    if has_health_check(old) && has_health_check(spec.value) {
        spec.field("healthCheckNodePort")
            .forbidden_if(spec.value.differs("healthCheckNodePort", old), "field is immutable");
    }
}

pub(super) fn validate_status(service: Cursor, old: &Value, _: &str) {
    let points = service.field("status.loadBalancer.ingress");
    if !is_load_balancer(service.value.at("spec")) {
        return points.forbid_if_set("may only be used when `spec.type` is 'LoadBalancer'");
    }
    let strict =
        StrictAddresses::except(service, old.list("status.loadBalancer.ingress").iter().map(|it| it.text("ip")));
    for point in points.items() {
        let mode = point.field("ipMode");
        let host = point.field("hostname");
        point.field("ip").check_syntax_if_set(ip);
        strict.check_ip(point.field("ip"));
        if point.has("ip") {
            mode.require_one_of(&["Proxy", "VIP"])
        } else {
            mode.forbid_if_set("may not be specified when `ip` is not set")
        }
        host.check_syntax_if_set(dns_subdomain);
        host.invalid_if(parse_ip(host.text()).is_some(), "must be a DNS name, not an IP address");
    }
}
