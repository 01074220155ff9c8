//! The kind Endpoints.

use coracle_json::Value;

use super::pod::PROTOCOLS;
use crate::column::{AGE, NAME, first_few, text};
use crate::row::Row;
use crate::validation::addresses::StrictAddresses;
use crate::validation::syntax::{dns_label, dns_subdomain, ip, qualified_name, routable_ip};
use crate::validation::{Cursor, warnings};
use crate::{ValueExt, Write};

pub(super) const ROW: Row = Row {
    name: "Endpoints",
    plural: "endpoints",
    short_names: &["ep"],
    creates_on_update: true,
    deprecation_warning: Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice"),
    defaults: &[("EndpointPort", |port| port.set_default("protocol", "TCP"))],
    validate,
    warn,
    columns: &[NAME, text("Endpoints", "The addresses that are ready.", addresses_column), AGE],
    ..Row::NAMESPACED
};

fn addresses_column(endpoints: &Value) -> String {
    let mut shown = Vec::new();
    for subset in endpoints.list("subsets") {
        let ips = || subset.list("addresses").iter().map(|address| address.text("ip"));
        if !subset.has("ports") {
            shown.extend(ips().map(str::to_owned));
        }
        for port in subset.list("ports").iter().map(|port| port.int("port")) {
            shown.extend(
                ips().map(|ip| if ip.contains(':') { format!("[{ip}]:{port}") } else { format!("{ip}:{port}") }),
            );
        }
    }
    first_few(shown, if endpoints.has("subsets") { "" } else { "<none>" })
}

fn validate(endpoints: Cursor, write: Write) {
    if write.old.is_some_and(|old| !endpoints.value.differs("subsets", old)) {
        return;
    }
    let strict = StrictAddresses::new(endpoints);
    for subset in endpoints.items_at("subsets") {
        let empty = subset.count(&["addresses", "notReadyAddresses"]) == 0;
        subset.missing_if(empty, "must specify `addresses` or `notReadyAddresses`");
        for address in subset.items_at("addresses").chain(subset.items_at("notReadyAddresses")) {
            address.field("ip").check_syntax(ip);
            strict.check_ip(address.field("ip"));
            address.field("hostname").check_syntax_if_set(dns_label);
            address.if_set("nodeName", |name| name.check_syntax(dns_subdomain));
            address.field("ip").check_syntax(routable_ip);
        }
        for port in subset.items_at("ports") {
            port.field("name").missing_if(subset.field("ports").len() > 1 && !port.has("name"), "");
            port.field("name").check_syntax_if_set(dns_label);
            port.field("port").port();
            port.field("protocol").one_of(PROTOCOLS);
            port.if_set("appProtocol", |protocol| protocol.check_syntax(qualified_name));
        }
    }
}

/// Warns about non-standard addresses, except in objects of the endpoints controller, which copies them from pods.
fn warn(endpoints: Cursor, _: Write) {
    if endpoints.value.at("metadata.labels")["endpoints.kubernetes.io/managed-by"] != "endpoint-controller" {
        for subset in endpoints.items_at("subsets") {
            subset
                .items_at("addresses")
                .chain(subset.items_at("notReadyAddresses"))
                .for_each(|it| warnings::ip(it.field("ip")));
        }
    }
}
