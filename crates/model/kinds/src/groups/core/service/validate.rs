//! The rules for a Service.

use std::collections::HashSet;

use coracle_json::Value;

use super::{TOPOLOGY_HINTS, TOPOLOGY_MODE, has_cluster_ip, has_health_check, is_balanced, is_reached_from_outside};
use crate::Write;
use crate::groups::core::pod::PROTOCOLS;
use crate::toolkit::labels::labels;
use crate::toolkit::syntax::{
    cidr, dns_label, dns_subdomain, ip, is_dual_stack, parse_ip, qualified_name, routable_ip,
};
use crate::toolkit::{At, ValueExt};

const ONLY_BALANCED: &str = "may only be used when `type` is 'LoadBalancer'";
const POLICIES: &[&str] = &["Cluster", "Local"];

/// Kubernetes judges the addresses before it allocates, and goes no further if they are wrong.
pub(super) fn before_allocation(service: At, write: Write) {
    let spec = service.field("spec");
    if has_cluster_ip(spec.value) && spec.passes(addresses) {
        single_stack(spec, write.old.map_or(&Value::Null, |old| old.at("spec")));
    }
}

pub(super) fn service(service: At, write: Write) {
    let annotations = service.field("metadata.annotations");
    if let (Some(hints), Some(mode)) = (annotations.value.get(TOPOLOGY_HINTS), annotations.value.get(TOPOLOGY_MODE)) {
        annotations.key(TOPOLOGY_MODE).invalid_if(hints != mode, &format!("must match {TOPOLOGY_HINTS}"));
    }
    let spec = service.field("spec");
    if !has_cluster_ip(spec.value) {
        external_name(spec);
    } else if is_headless(spec.value) && super::has_node_ports(spec.value) {
        spec.field("clusterIPs").index(0).invalid("may not be set to 'None' for NodePort and LoadBalancer services");
    }
    spec.field("type").one_of(&["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    ports(spec);
    balancing(service, spec);
    traffic(spec);
    labels(spec.field("selector"));
    for address in spec.each("externalIPs") {
        address.syntax(routable_ip);
    }
    if let Some(old) = write.old {
        update(spec, old.at("spec"));
    }
}

fn is_headless(spec: &Value) -> bool {
    spec.list("clusterIPs") == ["None"]
}

fn ports(spec: At) {
    let (ports, headless) = (spec.field("ports"), is_headless(spec.value));
    ports.missing_if(ports.is_empty() && !headless && has_cluster_ip(spec.value), "");
    let (mut names, mut numbers, mut node_ports) = (HashSet::new(), HashSet::new(), HashSet::new());
    for port in ports.items() {
        let (name, protocol) = (port.field("name"), port.field("protocol"));
        name.missing_if(name.is_empty() && ports.len() > 1, "");
        name.may_be(dns_label);
        name.nonempty().into_iter().for_each(|name| name.unique(&mut names));
        port.field("port").port();
        protocol.one_of(PROTOCOLS);
        port.field("targetPort").port_or_name();
        port.when("appProtocol", |protocol| protocol.syntax(qualified_name));
        port.unique_by((protocol.text(), port.value.int("port")), &mut numbers);
        if let Some(node_port) = port.given("nodePort") {
            node_port
                .forbidden_if(spec.value.text("type") == "ClusterIP", "may not be used when `type` is 'ClusterIP'");
            node_port.unique_by((protocol.text(), node_port.int()), &mut node_ports);
        }
    }
}

fn external_name(spec: At) {
    for field in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
        spec.field(field).absent("may not be set for ExternalName services");
    }
    let name = spec.field("externalName");
    match name.text().strip_suffix('.').unwrap_or(name.text()) {
        "" => name.missing(""),
        host => name.syntax_of(host, dns_subdomain),
    }
}

fn addresses(spec: At) {
    let [all, families, policy] = ["clusterIPs", "ipFamilies", "ipFamilyPolicy"].map(|field| spec.field(field));
    if all.is_set() {
        all.invalid_if(all.value[0] != *spec.value.at("clusterIP"), "the first must be `clusterIP`");
    }
    let mut seen = HashSet::new();
    for family in families.items() {
        family.one_of(&["IPv4", "IPv6"]);
        family.unique(&mut seen);
    }
    policy.maybe_one_of(&["PreferDualStack", "RequireDualStack", "SingleStack"]);
    let well_formed = all.passes(|_| {
        for (index, address) in all.items().enumerate() {
            if index == 0 && address.text() == "None" {
                all.invalid_if(all.len() > 1, "'None' must be the first and only value");
            } else {
                address.syntax(ip);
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

/// What a cluster with IPv4 alone cannot give.
fn single_stack(spec: At, old: &Value) {
    let (families, policy) = (spec.field("ipFamilies"), spec.field("ipFamilyPolicy"));
    if policy.text() == "SingleStack" {
        policy.invalid_if(spec.value.list("clusterIPs").len() == 2, "must allow two stacks for two `clusterIPs`");
        policy.invalid_if(families.len() == 2, "must allow two stacks for two `ipFamilies`");
    } else if families.len() < old.list("ipFamilies").len() {
        return policy.invalid("must be 'SingleStack' to release the second family");
    }
    let overfull = policy.text() == "SingleStack" && families.len() == 2;
    if !overfull && (!is_headless(spec.value) || spec.has("selector")) {
        policy
            .invalid_if(policy.text() == "RequireDualStack", "this cluster is not configured for dual-stack services");
        families
            .items()
            .for_each(|family| family.invalid_if(family.text() == "IPv6", "not configured on this cluster"));
    }
}

fn balancing(service: At, spec: At) {
    let (balanced, ranges) =
        (is_balanced(spec.value), spec.field_as("loadBalancerSourceRanges", "LoadBalancerSourceRanges"));
    let annotated = service.field("metadata.annotations").key("service.beta.kubernetes.io/load-balancer-source-ranges");
    if ranges.is_set() {
        ranges.forbidden_if(!balanced, ONLY_BALANCED);
        ranges.items().for_each(|range| range.syntax_of(range.text().trim(), cidr));
    } else if annotated.is_set() {
        annotated.forbidden_if(!balanced, ONLY_BALANCED);
        let listed = annotated.text().split(',').filter(|_| !annotated.text().trim().is_empty());
        listed.for_each(|range| annotated.syntax_of(range.trim(), cidr));
    }
    balancer_class(spec);
    if !balanced {
        spec.field("allocateLoadBalancerNodePorts").absent(ONLY_BALANCED);
    }
    let health_check = spec.field("healthCheckNodePort");
    if has_health_check(spec.value) {
        health_check.required().into_iter().for_each(At::port);
    } else {
        health_check.invalid_if(health_check.is_set(), "needs `type: LoadBalancer` and `externalTrafficPolicy: Local`");
    }
}

fn balancer_class(spec: At) {
    spec.when("loadBalancerClass", |class| {
        if is_balanced(spec.value) { class.syntax(qualified_name) } else { class.forbidden(ONLY_BALANCED) }
    });
}

fn traffic(spec: At) {
    spec.field("sessionAffinity").one_of(&["ClientIP", "None"]);
    if spec.value.text("sessionAffinity") == "ClientIP" {
        spec.field("sessionAffinityConfig.clientIP.timeoutSeconds").within(1..=24 * 60 * 60);
    }
    let external = spec.field("externalTrafficPolicy");
    if is_reached_from_outside(spec.value) {
        external.needs_one_of(POLICIES);
    } else {
        external.invalid_if(external.is_set(), "may only be set for externally-accessible services");
    }
    spec.field("internalTrafficPolicy").maybe_one_of(POLICIES);
    spec.field("trafficDistribution").maybe_one_of(&["PreferClose", "PreferSameZone", "PreferSameNode"]);
}

fn update(spec: At, old: &Value) {
    const DETAIL: &str = "may not change once set";
    if has_cluster_ip(old) && has_cluster_ip(spec.value) {
        let stays_headless = is_headless(old) && is_headless(spec.value);
        let families_are_free = stays_headless || is_headless(old) != is_headless(spec.value);
        for list in ["clusterIPs", "ipFamilies"].into_iter().take(if families_are_free { 1 } else { 2 }) {
            spec.each(list).zip(old.list(list)).for_each(|(new, old)| new.invalid_if(new.value != old, DETAIL));
        }
    }
    balancer_class(spec);
    if is_balanced(old) && is_balanced(spec.value) {
        spec.field("loadBalancerClass").invalid_if(spec.value.differs("loadBalancerClass", old), DETAIL);
    }
    if has_health_check(old) && has_health_check(spec.value) {
        spec.field("healthCheckNodePort")
            .forbidden_if(spec.value.differs("healthCheckNodePort", old), "field is immutable");
    }
}

pub(super) fn status(service: At, _: &Value, _: &str) {
    let points = service.field("status.loadBalancer.ingress");
    if !is_balanced(service.value.at("spec")) {
        return points.absent("may only be used when `spec.type` is 'LoadBalancer'");
    }
    for point in points.items() {
        let (mode, host) = (point.field("ipMode"), point.field("hostname"));
        point.field("ip").may_be(ip);
        if point.has("ip") {
            mode.needs_one_of(&["Proxy", "VIP"])
        } else {
            mode.absent("may not be specified when `ip` is not set")
        }
        host.may_be(dns_subdomain);
        host.invalid_if(parse_ip(host.text()).is_some(), "must be a DNS name, not an IP address");
    }
}
