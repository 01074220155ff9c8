//! Endpoints.

use coracle_json::Value;

use super::pod::PROTOCOLS;
use crate::Write;
use crate::toolkit::column::{AGE, NAME, first_few, text};
use crate::toolkit::syntax::{dns_label, dns_subdomain, ip, qualified_name, routable_ip};
use crate::toolkit::{At, Row, ValueExt, warnings};

pub(super) const ROW: Row = Row {
    name: "Endpoints",
    plural: "endpoints",
    short_names: &["ep"],
    creates_on_update: true,
    deprecation_warning: Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice"),
    defaults: &[("EndpointPort", |port| port.set_default("protocol", "TCP"))],
    validate,
    warn,
    columns: &[NAME, text("Endpoints", "The addresses that are ready.", addresses), AGE],
    ..Row::NAMESPACED
};

fn addresses(endpoints: &Value) -> String {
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

fn validate(endpoints: At, write: Write) {
    if write.old.is_some_and(|old| !endpoints.value.differs("subsets", old)) {
        return;
    }
    for subset in endpoints.each("subsets") {
        let empty = subset.count(&["addresses", "notReadyAddresses"]) == 0;
        subset.missing_if(empty, "must specify `addresses` or `notReadyAddresses`");
        for address in subset.each("addresses").chain(subset.each("notReadyAddresses")) {
            address.field("ip").syntax(ip);
            address.field("hostname").may_be(dns_label);
            address.when("nodeName", |name| name.syntax(dns_subdomain));
            address.field("ip").syntax(routable_ip);
        }
        for port in subset.each("ports") {
            port.field("name").missing_if(subset.field("ports").len() > 1 && !port.has("name"), "");
            port.field("name").may_be(dns_label);
            port.field("port").port();
            port.field("protocol").one_of(PROTOCOLS);
            port.when("appProtocol", |protocol| protocol.syntax(qualified_name));
        }
    }
}

/// The controller copies addresses that have already been warned of.
fn warn(endpoints: At, _: Write) {
    if endpoints.value.at("metadata.labels")["endpoints.kubernetes.io/managed-by"] != "endpoint-controller" {
        for subset in endpoints.each("subsets") {
            subset
                .each("addresses")
                .chain(subset.each("notReadyAddresses"))
                .for_each(|it| warnings::ip(it.field("ip")));
        }
    }
}
