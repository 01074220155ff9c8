//! How webhooks and policies say which requests they are for.

use std::collections::HashSet;

use coracle_json::{Value, json};

use crate::toolkit::labels::selector;
use crate::toolkit::syntax::path_segment;
use crate::toolkit::{At, ValueExt};

pub(super) fn default(matching: &mut Value) {
    matching.set_default("matchPolicy", "Equivalent");
    matching.set_default("namespaceSelector", json!({}));
    matching.set_default("objectSelector", json!({}));
}

pub(super) fn selectors(matching: At) {
    matching.field("matchPolicy").one_of(&["Equivalent", "Exact"]);
    selector(matching.field("namespaceSelector"));
    selector(matching.field("objectSelector"));
}

/// A MatchResources.
pub(super) fn resources(matching: At) {
    selectors(matching);
    for named in matching.each("resourceRules").chain(matching.each("excludeResourceRules")) {
        let mut names = HashSet::new();
        for name in named.each("resourceNames") {
            name.syntax(path_segment);
            name.unique(&mut names);
        }
        rule(named);
    }
}

pub(super) fn rule(rule: At) {
    for list in ["operations", "apiGroups", "apiVersions"].into_iter().filter_map(|list| rule.field(list).required()) {
        list.invalid_if(list.len() > 1 && list.value.texts("").any(|item| item == "*"), "'*' must stand alone");
    }
    rule.each("operations").for_each(|operation| operation.one_of(&["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]));
    rule.each("apiVersions").for_each(|version| version.missing_if(version.is_empty(), ""));
    resource_patterns(rule.field("resources"));
    rule.field("scope").one_of(&["*", "Cluster", "Namespaced"]);
}

/// No pattern may repeat what a wildcard before it covers.
fn resource_patterns(patterns: At) {
    patterns.required();
    let (mut seen, mut ends_with_plain) = (HashSet::new(), false);
    for pattern in patterns.items().filter_map(At::required) {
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
