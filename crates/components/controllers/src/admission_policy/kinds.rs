//! Finds the kinds against which a policy is type-checked.

use coracle_json::Value;

use crate::discovery::ServedKind;

/// The search ends once a single rule has named this many kinds.
const MAX_KINDS: usize = 10;

/// Returns the kinds that the policy's rules name without a wildcard, in order of group, version and kind.
pub(super) fn matched<'a>(spec: &Value, served: &'a [ServedKind]) -> Vec<&'a ServedKind> {
    let mut kinds = Vec::new();
    for rule in spec["matchConstraints"]["resourceRules"].items() {
        let named = named_by(rule, served);
        kinds.extend(named.iter().copied().take(MAX_KINDS));
        if named.len() >= MAX_KINDS {
            break;
        }
    }
    kinds.sort_by_key(|kind| (&kind.resource.group, &kind.resource.version, &kind.name));
    kinds.dedup_by(|one, other| one.resource == other.resource);
    kinds
}

fn named_by<'a>(rule: &Value, served: &'a [ServedKind]) -> Vec<&'a ServedKind> {
    let [groups, versions, resources] = ["apiGroups", "apiVersions", "resources"].map(|field| {
        let mut names: Vec<&str> = rule[field].items().iter().filter_map(Value::as_str).collect();
        names.sort_unstable();
        names
    });
    let mut kinds = Vec::new();
    for group in &groups {
        for version in &versions {
            for resource in &resources {
                // As in a RESTMapper, the empty group stands for any group, and a resource may be named in the singular.
                kinds.extend(served.iter().filter(|kind| {
                    (group.is_empty() || kind.resource.group == *group)
                        && kind.resource.version == *version
                        && (kind.resource.plural == *resource || kind.name.eq_ignore_ascii_case(resource))
                }));
            }
        }
    }
    kinds
}

/// Returns the kind of the policy's parameters, if it has one that is served.
pub(super) fn parameter<'a>(spec: &Value, served: &'a [ServedKind]) -> Option<&'a ServedKind> {
    let api_version = spec["paramKind"]["apiVersion"].as_str()?;
    let name = spec["paramKind"]["kind"].as_str()?;
    served.iter().find(|kind| kind.name == name && kind.resource.api_version() == api_version)
}
