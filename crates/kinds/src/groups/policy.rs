//! `policy`.

use serde_json::Value;

use crate::toolkit::column::{AGE, NAME, count, text};
use crate::toolkit::syntax::path_segment;
use crate::toolkit::{Group, Json, Row, STATUS};

pub(super) const GROUP: Group = Group { name: "policy", version: "v1", package: "api.policy.v1", rows: &[BUDGET] };

const BUDGET: Row = Row {
    name: "PodDisruptionBudget",
    plural: "poddisruptionbudgets",
    short_names: &["pdb"],
    subresources: &[STATUS],
    update_needs_version: true,
    generation: &["spec"],
    name_check: path_segment,
    bare_finalizers: true,
    columns: &[
        NAME,
        text("Min Available", "How many pods must stay.", |budget| amount(budget.at("spec.minAvailable"))),
        text("Max Unavailable", "How many pods may go.", |budget| amount(budget.at("spec.maxUnavailable"))),
        count("Allowed Disruptions", "How many pods may go now.", "status.disruptionsAllowed"),
        AGE,
    ],
    ..Row::NAMESPACED
};

fn amount(amount: &Value) -> String {
    match amount {
        Value::Null => "N/A".to_owned(),
        Value::String(percent) => percent.clone(),
        count => count.to_string(),
    }
}
