//! `discovery.k8s.io`.

use std::collections::HashSet;

use coracle_json::Value;

use super::core::pod::PROTOCOLS;
use crate::Write;
use crate::toolkit::column::{AGE, NAME, field, first_few, text};
use crate::toolkit::syntax::{
    canonical_ip, dns_label, dns_subdomain, domain, ip, label_value, parse_ip, qualified_name, routable_ip,
};
use crate::toolkit::{AlsoChanged, At, Group, Rechecks, Row, ValueExt, warnings};

pub(super) const GROUP: Group =
    Group { name: "discovery.k8s.io", version: "v1", package: "api.discovery.v1", rows: &[ENDPOINT_SLICE] };

const ENDPOINT_SLICE: Row = Row {
    name: "EndpointSlice",
    plural: "endpointslices",
    defaults: &[("EndpointPort", |port| {
        port.set_default("name", "");
        port.set_default("protocol", "TCP");
    })],
    generation: &["addressType", "endpoints", "ports", "metadata.labels"],
    also_changed: AlsoChanged::DisabledField,
    prepare,
    rechecks: Rechecks::WHOLE,
    validate,
    warn,
    columns: &[
        NAME,
        field("AddressType", "The family of its addresses.", "addressType"),
        text("Ports", "Its ports.", |slice| first_few(slice.list("ports").iter().map(port).collect(), "<unset>")),
        text("Endpoints", "Its addresses.", |slice| {
            let addresses = slice.list("endpoints").iter().flat_map(|endpoint| endpoint.texts("addresses"));
            first_few(addresses.map(str::to_owned).collect(), "<unset>")
        }),
        AGE,
    ],
    ..Row::NAMESPACED
};

fn prepare(slice: &mut Value, _: Write) {
    for endpoint in slice.list_mut("endpoints") {
        endpoint.remove_field("deprecatedTopology");
    }
}

fn port(port: &Value) -> String {
    if port.has("port") { port.int("port").to_string() } else { port.text("name").to_owned() }
}

fn validate(slice: At, write: Write) {
    let family = slice.field("addressType");
    family.needs_one_of(&["FQDN", "IPv4", "IPv6"]);
    if write.old.is_none_or(|old| slice.value.differs("endpoints", old)) {
        slice.field("endpoints").max_items(1000);
        slice.each("endpoints").for_each(|each| endpoint(each, family.text()));
    }
    slice.field("ports").max_items(20_000);
    let mut names = HashSet::new();
    for port in slice.each("ports") {
        port.field("name").may_be(dns_label);
        port.field("name").unique(&mut names);
        port.field("protocol").one_of(PROTOCOLS);
        port.when("appProtocol", |protocol| protocol.syntax(qualified_name));
    }
    if let Some(old) = write.old {
        slice.keeps(old, &["addressType"]);
    }
}

fn warn(slice: At, write: Write) {
    let family = slice.field("addressType");
    if write.old.is_none() && family.text() == "FQDN" {
        family.advise("FQDN endpoints are deprecated");
    }
    // The controllers copy addresses that have already been warned of.
    let manager = slice.value.at("metadata.labels")["endpointslice.kubernetes.io/managed-by"].text("");
    if !matches!(manager, "endpointslice-controller.k8s.io" | "endpointslicemirroring-controller.k8s.io") {
        slice.each("endpoints").flat_map(|endpoint| endpoint.each("addresses")).for_each(warnings::ip);
    }
}

fn endpoint(endpoint: At, family: &str) {
    endpoint.field("addresses").required();
    endpoint.field("addresses").max_items(100);
    for address in endpoint.each("addresses") {
        match (family, parse_ip(address.text())) {
            ("FQDN", _) => address.needs(|name| domain(name.strip_suffix('.').unwrap_or(name), 2)),
            ("IPv4", None) => address.syntax(ip),
            ("IPv6", _) if !address.passes(|address| address.syntax(canonical_ip)) => {}
            ("IPv4" | "IPv6", Some(parsed)) => {
                let list = address.reported_at(endpoint.field("addresses"));
                list.invalid_if(parsed.is_ipv4() != (family == "IPv4"), &format!("must be an {family} address"));
                address.syntax(routable_ip);
            }
            _ => {}
        }
    }
    endpoint.when("nodeName", |name| name.syntax(dns_subdomain));
    endpoint.when("hostname", |name| name.syntax(dns_label));
    for (hints, check) in [("hints.forZones", label_value as fn(&str) -> _), ("hints.forNodes", dns_subdomain)] {
        endpoint.field(hints).max_items(8);
        let mut seen = HashSet::new();
        for name in endpoint.each(hints).map(|hint| hint.field("name")) {
            name.unique(&mut seen);
            name.syntax(check);
        }
    }
}
