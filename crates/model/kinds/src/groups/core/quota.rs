//! The kind ResourceQuota.

use std::collections::HashSet;

use coracle_json::Value;

use super::resources;
use crate::column::{AGE, NAME, text};
use crate::row::{MetadataChecks, Row, STATUS};
use crate::validation::Cursor;
use crate::{ValueExt, Write};

pub(super) const ROW: Row = Row {
    name: "ResourceQuota",
    plural: "resourcequotas",
    short_names: &["quota"],
    subresources: &[STATUS],
    returns_deleted: true,
    defaults: &[("ResourceQuota", |quota| resources::round(quota, &["spec.hard", "status.hard", "status.used"]))],
    metadata_checks: MetadataChecks::UPDATE,
    validate,
    validate_subresource: |quota, _, _| {
        ["status.hard", "status.used"].into_iter().for_each(|list| validate_amounts(quota.field(list)))
    },
    columns: &[
        NAME,
        text("Request", "What is requested, and the most that may be.", |quota| usage_column(quota, false)),
        text("Limit", "The sum of the limits, and the most that it may be.", |quota| usage_column(quota, true)),
        AGE,
    ],
    ..Row::NAMESPACED
};

fn usage_column(quota: &Value, of_limits: bool) -> String {
    let listed = quota.map("status.hard").filter(|(name, _)| name.starts_with("limits.") == of_limits);
    let used = |name: &str| quota.at("status.used")[name].as_str().unwrap_or("0");
    listed.map(|(name, hard)| format!("{name}: {}/{}", used(name), hard.text(""))).collect::<Vec<_>>().join(", ")
}

const COMPUTE: &[&str] = &["pods", "cpu", "memory", "limits.cpu", "limits.memory", "requests.cpu", "requests.memory"];

/// Each scope, with the standard resources that a quota of that scope may limit.
const SCOPES: [(&str, &[&str]); 7] = [
    ("Terminating", COMPUTE),
    ("NotTerminating", COMPUTE),
    ("BestEffort", &["pods"]),
    ("NotBestEffort", COMPUTE),
    ("PriorityClass", COMPUTE),
    ("CrossNamespacePodAffinity", COMPUTE),
    ("VolumeAttributesClass", &["persistentvolumeclaims", "requests.storage"]),
];

fn validate(quota: Cursor, write: Write) {
    let spec = quota.field("spec");
    validate_spec(spec);
    if let Some(old) = write.old {
        let changed = old.texts("spec.scopes").collect::<HashSet<_>>() != spec.value.texts("scopes").collect();
        spec.field("scopes").invalid_if(changed, "field is immutable");
    }
}

fn validate_spec(spec: Cursor) {
    validate_amounts(spec.field("hard"));
    let hard = spec.value.at("hard");
    let listed = spec.field("scopes");
    validate_scopes(listed, listed, listed.value.texts("").collect(), hard);
    let selected = spec.field("scopeSelector.matchExpressions");
    let names = selected.value.list("").iter().map(|requirement| requirement.text("scopeName"));
    validate_scopes(selected, selected.pseudo_field("scopeName"), names.collect(), hard);
    for requirement in selected.items().map(|requirement| requirement.reported_at(selected)) {
        let operator = requirement.field("operator");
        let values = requirement.field("values");
        let scope = requirement.value.text("scopeName");
        let is_flag = SCOPES.iter().any(|(name, _)| *name == scope) && !scope.ends_with("Class");
        operator.invalid_if(is_flag && operator.text() != "Exists", "must be 'Exists' for this scope");
        match operator.text() {
            "In" | "NotIn" => values.missing_if(values.is_empty(), "In and NotIn need values"),
            "Exists" | "DoesNotExist" => values.invalid_if(values.is_set(), "Exists and DoesNotExist take no values"),
            _ => operator.invalid("not a valid selector operator"),
        }
    }
}

fn is_standard(name: &str) -> bool {
    name != "storage" && !name.contains('/') && resources::name(name).is_empty()
}

fn validate_amounts(list: Cursor) {
    for (name, amount) in list.entries() {
        amount.check_syntax_of(name, resources::name);
        amount.invalid_if(!name.contains('/') && !is_standard(name), "must be a standard resource for quota");
        resources::validate_amount(name, amount);
    }
}

fn validate_scopes(list: Cursor, place_of_names: Cursor, names: Vec<&str>, hard: &Value) {
    for name in &names {
        let Some((_, limited)) = SCOPES.iter().find(|(scope, _)| scope == name) else {
            place_of_names.invalid("unsupported scope");
            continue;
        };
        for (resource, _) in hard.map("") {
            list.invalid_if(
                is_standard(resource) && !limited.contains(&resource),
                "unsupported scope applied to resource",
            );
        }
    }
    for pair in [["BestEffort", "NotBestEffort"], ["Terminating", "NotTerminating"]] {
        list.invalid_if(pair.iter().all(|scope| names.contains(scope)), "conflicting scopes");
    }
}
