//! Endpoints.

use serde_json::Value;

use crate::toolkit::column::{AGE, NAME, first_few, text};
use crate::toolkit::{Json, Row};

pub(super) const ROW: Row = Row {
    name: "Endpoints",
    plural: "endpoints",
    short_names: &["ep"],
    creates_on_update: true,
    defaults: &[("EndpointPort", |port| port.fill("protocol", "TCP"))],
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
