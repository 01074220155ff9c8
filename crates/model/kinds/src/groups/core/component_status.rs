//! The kind ComponentStatus, which the API server computes and does not store.

use coracle_json::Value;

use crate::ValueExt;
use crate::column::{NAME, text};
use crate::row::{Group, Row};

pub(crate) const GROUP: Group = Group { rows: &[ROW], ..super::GROUP };

const ROW: Row = Row {
    name: "ComponentStatus",
    plural: "componentstatuses",
    short_names: &["cs"],
    deprecation_warning: Some("v1 ComponentStatus is deprecated in v1.19+"),
    columns: &[
        NAME,
        text("Status", "Whether it is healthy.", |component| {
            if health(component, "status") == "True" { "Healthy" } else { "Unhealthy" }.to_owned()
        }),
        text("Message", "Why.", |component| health(component, "message")),
        text("Error", "Why its health is not known.", |component| health(component, "error")),
    ],
    ..Row::CLUSTER
};

fn health(component: &Value, field: &str) -> String {
    component["conditions"][0].text(field).to_owned()
}
