//! The API group `discovery.k8s.io`, whose only kind is EndpointSlice.

use std::collections::HashSet;

use coracle_json::Value;

use super::core::pod::PROTOCOLS;
use crate::column::{AGE, NAME, field, first_few, text};
use crate::row::{GenerationTrigger, Group, MetadataChecks, Row};
use crate::validation::addresses::StrictAddresses;
use crate::validation::syntax::{
    canonical_ip, dns_label, dns_subdomain, domain, ip, label_value, parse_ip, qualified_name, routable_ip,
};
use crate::validation::{Cursor, warnings};
use crate::{ValueExt, Write};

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
    generation_trigger: GenerationTrigger::DisabledField,
    prepare,
    metadata_checks: MetadataChecks::OBJECT_META,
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

fn validate(slice: Cursor, write: Write) {
    let family = slice.field("addressType");
    family.require_one_of(&["FQDN", "IPv4", "IPv6"]);
    if write.old.is_none_or(|old| slice.value.differs("endpoints", old)) {
        slice.field("endpoints").max_items(1000);
        slice.items_at("endpoints").for_each(|each| validate_endpoint(each, family.text()));
    }
    slice.field("ports").max_items(20_000);
    let mut names = HashSet::new();
    for port in slice.items_at("ports") {
        port.field("name").check_syntax_if_set(dns_label);
        port.field("name").unique(&mut names);
        port.field("protocol").one_of(PROTOCOLS);
        port.if_set("appProtocol", |protocol| protocol.check_syntax(qualified_name));
    }
    if let Some(old) = write.old {
        slice.check_immutable(old, &["addressType"]);
    }
}

fn warn(slice: Cursor, write: Write) {
    let family = slice.field("addressType");
    if write.old.is_none() && family.text() == "FQDN" {
        family.warn("FQDN endpoints are deprecated");
    }
    // Skip the slices of the built-in controllers, which copy addresses that have already caused a warning.
    let manager = slice.value.at("metadata.labels")["endpointslice.kubernetes.io/managed-by"].text("");
    if !matches!(manager, "endpointslice-controller.k8s.io" | "endpointslicemirroring-controller.k8s.io") {
        slice.items_at("endpoints").flat_map(|endpoint| endpoint.items_at("addresses")).for_each(warnings::ip);
    }
}

fn validate_endpoint(endpoint: Cursor, family: &str) {
    endpoint.field("addresses").required();
    endpoint.field("addresses").max_items(100);
    for address in endpoint.items_at("addresses") {
        match (family, parse_ip(address.text())) {
            ("FQDN", _) => address.require_syntax(|name| domain(name.strip_suffix('.').unwrap_or(name), 2)),
            ("IPv4", None) => address.check_syntax(ip),
            ("IPv4", _) if !address.passes(|address| StrictAddresses::new(address).check_ip(address)) => {}
            ("IPv6", _) if !address.passes(|address| address.check_syntax(canonical_ip)) => {}
            ("IPv4" | "IPv6", Some(parsed)) => {
                let list = address.reported_at(endpoint.field("addresses"));
                list.invalid_if(parsed.is_ipv4() != (family == "IPv4"), &format!("must be an {family} address"));
                address.check_syntax(routable_ip);
            }
            _ => {}
        }
    }
    endpoint.if_set("nodeName", |name| name.check_syntax(dns_subdomain));
    endpoint.if_set("hostname", |name| name.check_syntax(dns_label));
    for (hints, check) in [("hints.forZones", label_value as fn(&str) -> _), ("hints.forNodes", dns_subdomain)] {
        endpoint.field(hints).max_items(8);
        let mut seen = HashSet::new();
        for name in endpoint.items_at(hints).map(|hint| hint.field("name")) {
            name.unique(&mut seen);
            name.check_syntax(check);
        }
    }
}
