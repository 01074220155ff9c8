//! `discovery.k8s.io`.

use serde_json::Value;

use crate::Write;
use crate::toolkit::column::{AGE, NAME, field, first_few, or, text};
use crate::toolkit::{Group, Json, Row};

pub(super) const GROUP: Group =
    Group { name: "discovery.k8s.io", version: "v1", package: "api.discovery.v1", rows: &[ENDPOINT_SLICE] };

const ENDPOINT_SLICE: Row = Row {
    name: "EndpointSlice",
    plural: "endpointslices",
    defaults: &[("EndpointPort", |port| {
        port.fill("name", "");
        port.fill("protocol", "TCP");
    })],
    generation: &["addressType", "endpoints", "ports", "metadata.labels"],
    prepare,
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
        endpoint.cut("deprecatedTopology");
    }
}

fn port(port: &Value) -> String {
    if port.has("port") { port.int("port").to_string() } else { or(port.text("name"), "") }
}
