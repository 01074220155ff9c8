//! `policy`.

use coracle_json::Value;

use crate::Write;
use crate::toolkit::column::{AGE, NAME, count, text};
use crate::toolkit::labels::{conditions, selector};
use crate::toolkit::syntax::path_segment;
use crate::toolkit::{At, Group, Rechecks, Row, STATUS};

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
    rechecks: Rechecks::NONE,
    part_rechecks: |_| Rechecks::NONE,
    validate,
    validate_part: status,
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
        Value::String(percent) => percent.to_string(),
        count => count.to_string(),
    }
}

fn validate(budget: At, _: Write) {
    let (spec, bounds) = (budget.field("spec"), ["minAvailable", "maxUnavailable"]);
    spec.invalid_if(spec.count(&bounds) == 2, "minAvailable and maxUnavailable cannot be both set");
    for bound in bounds.map(|bound| spec.field(bound)) {
        bound.count_or_percent();
        bound.at_most_100_percent();
    }
    selector(spec.field("selector"));
    spec.field("unhealthyPodEvictionPolicy").maybe_one_of(&["AlwaysAllow", "IfHealthyBudget"]);
}

fn status(budget: At, _: &Value, _: &str) {
    let status = budget.field("status");
    conditions(status.field("conditions"));
    for count in ["disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods"] {
        status.field(count).non_negative();
    }
}
