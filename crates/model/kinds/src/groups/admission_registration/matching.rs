//! Defaults and validates the rules by which webhooks and admission policies select requests.

use std::collections::HashSet;

use coracle_json::{Value, json};

use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::labels::validate_selector;
use crate::validation::syntax::path_segment;

pub(super) fn set_defaults(matching: &mut Value) {
    matching.set_default("matchPolicy", "Equivalent");
    matching.set_default("namespaceSelector", json!({}));
    matching.set_default("objectSelector", json!({}));
}

pub(super) fn validate_selectors(matching: Cursor) {
    matching.field("matchPolicy").one_of(&["Equivalent", "Exact"]);
    validate_selector(matching.field("namespaceSelector"));
    validate_selector(matching.field("objectSelector"));
}

/// Validates a `MatchResources`.
pub(super) fn validate_resources(matching: Cursor) {
    validate_selectors(matching);
    for named in matching.items_at("resourceRules").chain(matching.items_at("excludeResourceRules")) {
        let mut names = HashSet::new();
        for name in named.items_at("resourceNames") {
            name.check_syntax(path_segment);
            name.unique(&mut names);
        }
        validate_rule(named);
    }
}

pub(super) fn validate_rule(rule: Cursor) {
    for list in ["operations", "apiGroups", "apiVersions"].into_iter().filter_map(|list| rule.field(list).required()) {
        list.invalid_if(list.len() > 1 && list.value.texts("").any(|item| item == "*"), "'*' must stand alone");
    }
    rule.items_at("operations").for_each(|operation| operation.one_of(&["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]));
    rule.items_at("apiVersions").for_each(|version| version.missing_if(version.is_empty(), ""));
    validate_resource_patterns(rule.field("resources"));
    rule.field("scope").one_of(&["*", "Cluster", "Namespaced"]);
}

/// Validates the `resources` of a rule. An entry must not repeat what an earlier wildcard covers.
fn validate_resource_patterns(patterns: Cursor) {
    patterns.required();
    let mut seen = HashSet::new();
    let mut ends_with_plain = false;
    for pattern in patterns.items().filter_map(Cursor::required) {
        match pattern.text().split_once('/') {
            None => ends_with_plain = pattern.text() != "*",
            Some((resource, part)) => {
                for wider in [format!("{resource}/*"), format!("*/{part}")] {
                    pattern.invalid_if(seen.contains(wider.as_str()), &format!("is already covered by '{wider}'"));
                }
            }
        }
        seen.insert(pattern.text());
    }
    patterns.invalid_if(patterns.len() > 1 && seen.contains("*/*"), "'*/*' must stand alone");
    patterns.invalid_if(ends_with_plain && seen.contains("*"), "beside '*', only subresources may be listed");
}
