//! Defaults and validates resource lists, such as `{cpu: 500m, memory: 1Gi}`.

use coracle_api::Quantity;
use coracle_json::Value;

use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::syntax::{failed_rules, qualified_name};

/// Rounds each quantity in these normalised lists up to a thousandth.
pub(crate) fn round(holder: &mut Value, lists: &[&str]) {
    for list in lists {
        for (_, amount) in holder.at_mut(list).map(Value::fields_mut).unwrap_or_default() {
            // Only a fraction, a suffix below `m` or a negative exponent can give less than a thousandth.
            if !amount.text("").bytes().any(|byte| matches!(byte, b'.' | b'n' | b'u' | b'-')) {
                continue;
            }
            let exact = amount.quantity("");
            if exact.rounded_to_millis() != exact {
                *amount = exact.rounded_to_millis().to_string().into();
            }
        }
    }
}

/// Copies to the list `to` each resource of the list `from` that it lacks.
pub(crate) fn inherit(holder: &mut Value, from: &str, to: &str) {
    if let Some(mut merged) = holder.at(from).as_object().cloned() {
        merged.extend(holder.map(to).map(|(name, amount)| (name.to_owned(), amount.clone())));
        holder.put(to, merged);
    }
}

/// Returns whether a resource is one of Kubernetes' own, as opposed to an extended resource.
pub(crate) fn is_native(name: &str) -> bool {
    !name.as_bytes().contains(&b'/') || name.contains("kubernetes.io/")
}

pub(crate) fn is_extended(name: &str) -> bool {
    !is_native(name) && !name.starts_with("requests.") && qualified_name(&format!("requests.{name}")).is_empty()
}

pub(crate) fn is_huge_pages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

/// Returns whether the request for a resource may be below its limit.
pub(crate) fn can_overcommit(name: &str) -> bool {
    is_native(name) && !is_huge_pages(name)
}

fn is_object_count(name: &str) -> bool {
    let counted = ["pods", "resourcequotas", "services", "replicationcontrollers", "secrets", "configmaps"];
    counted.contains(&name)
        || matches!(name, "persistentvolumeclaims" | "services.nodeports" | "services.loadbalancers")
}

/// Checks the name of any resource.
pub(crate) fn name(name: &str) -> Vec<String> {
    let errors = qualified_name(name);
    let bare = name.strip_prefix("requests.").or(name.strip_prefix("limits.")).unwrap_or(name);
    let standard = matches!(bare, "cpu" | "memory" | "ephemeral-storage")
        || (!name.starts_with("limits.") && (bare == "storage" || is_huge_pages(bare)))
        || is_object_count(name);
    let unknown = errors.is_empty() && !name.contains('/') && !standard;
    [errors, failed_rules(&[(unknown, "must be a standard resource type or fully qualified")])].concat()
}

/// Checks the name of a resource that a container uses.
pub(crate) fn container_name(text: &str) -> Vec<String> {
    if matches!(text, "cpu" | "memory" | "ephemeral-storage") {
        return Vec::new();
    }
    let errors = failed_rules(&[
        (!text.contains('/') && !is_huge_pages(text), "must be a standard resource for containers"),
        (!is_native(text) && !is_extended(text), "doesn't follow extended resource name standard"),
    ]);
    [name(text), errors].concat()
}

/// Validates the quantity of the named resource.
pub(crate) fn validate_amount(name: &str, amount: Cursor) {
    amount.non_negative();
    let counted = is_object_count(name) || is_extended(name);
    amount.invalid_if(counted && !amount.value.quantity("").rounded_to_millis().is_whole(), "must be an integer");
}

/// Validates a list of requests or limits, checking each name with `check_name`.
pub(crate) fn validate_list(list: Cursor, check_name: fn(&str, Cursor)) {
    for (name, entry) in list.entries() {
        check_name(name, entry);
        validate_amount(name, entry);
        if let Some(size) = name.strip_prefix("hugepages-") {
            let page = size.parse::<Quantity>().ok().filter(|page| *page > Quantity::ZERO && page.is_whole());
            let is_well_formed = page.is_some_and(|page| entry.value.quantity("").units() % page.units() == 0);
            entry.invalid_if(!is_well_formed, "must be a whole number of pages");
        }
    }
}

/// Validates that huge pages are requested only together with CPU or memory.
pub(crate) fn validate_huge_pages(place: Cursor, lists: &[&str]) {
    let names = || lists.iter().flat_map(|list| place.value.map(list)).map(|(name, _)| name);
    let alone = names().any(is_huge_pages) && !names().any(|name| matches!(name, "cpu" | "memory"));
    place.forbidden_if(alone, "HugePages require cpu or memory");
}
