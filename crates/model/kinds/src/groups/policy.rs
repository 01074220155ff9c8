//! The API group `policy`, whose only stored kind is PodDisruptionBudget.

use coracle_json::Value;

use crate::Write;
use crate::column::{AGE, NAME, count, text};
use crate::row::{Group, MetadataChecks, Row, STATUS};
use crate::validation::Cursor;
use crate::validation::labels::{validate_conditions, validate_selector};
use crate::validation::syntax::path_segment;

pub(super) const GROUP: Group = Group { name: "policy", version: "v1", package: "api.policy.v1", rows: &[BUDGET] };

const BUDGET: Row = Row {
    name: "PodDisruptionBudget",
    plural: "poddisruptionbudgets",
    short_names: &["pdb"],
    subresources: &[STATUS],
    update_needs_version: true,
    generation: &["spec"],
    name_check: path_segment,
    allows_unqualified_finalizers: true,
    metadata_checks: MetadataChecks::NONE,
    subresource_metadata_checks: |_| MetadataChecks::NONE,
    validate,
    validate_subresource: validate_status,
    columns: &[
        NAME,
        text("Min Available", "How many pods must stay.", |budget| amount_column(budget.at("spec.minAvailable"))),
        text("Max Unavailable", "How many pods may go.", |budget| amount_column(budget.at("spec.maxUnavailable"))),
        count("Allowed Disruptions", "How many pods may go now.", "status.disruptionsAllowed"),
        AGE,
    ],
    ..Row::NAMESPACED
};

fn amount_column(amount: &Value) -> String {
    match amount {
        Value::Null => "N/A".to_owned(),
        Value::String(percent) => percent.to_string(),
        count => count.to_string(),
    }
}

fn validate(budget: Cursor, _: Write) {
    let spec = budget.field("spec");
    let bounds = ["minAvailable", "maxUnavailable"];
    spec.invalid_if(spec.count(&bounds) == 2, "minAvailable and maxUnavailable cannot be both set");
    for bound in bounds.map(|bound| spec.field(bound)) {
        bound.count_or_percent();
        bound.at_most_100_percent();
    }
    validate_selector(spec.field("selector"));
    spec.field("unhealthyPodEvictionPolicy").one_of_if_set(&["AlwaysAllow", "IfHealthyBudget"]);
}

fn validate_status(budget: Cursor, _: &Value, _: &str) {
    let status = budget.field("status");
    validate_conditions(status.field("conditions"));
    for count in ["disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods"] {
        status.field(count).non_negative();
    }
}
