//! The kind LimitRange.

use std::collections::{BTreeSet, HashSet};

use coracle_api::Quantity;
use coracle_json::Value;

use super::resources::{self, can_overcommit, inherit, round};
use crate::column::{NAME, field};
use crate::row::{MetadataChecks, Row};
use crate::validation::Cursor;
use crate::validation::syntax::qualified_name;
use crate::{ValueExt, Write};

const LISTS: [&str; 5] = ["max", "min", "default", "defaultRequest", "maxLimitRequestRatio"];

pub(super) const ROW: Row = Row {
    name: "LimitRange",
    plural: "limitranges",
    short_names: &["limits"],
    creates_on_update: true,
    defaults: &[("LimitRangeItem", set_defaults)],
    // Kubernetes names a LimitRange that has no name with a UUID.
    prepare: |range, _| {
        if !range.has("metadata.name") {
            range.put("metadata.name", range.at("metadata.uid").clone());
        }
    },
    metadata_checks: MetadataChecks::OBJECT_META,
    validate,
    columns: &[NAME, field("Created At", "When it was created.", "metadata.creationTimestamp").typed("date")],
    ..Row::NAMESPACED
};

fn set_defaults(item: &mut Value) {
    if item.text("type") == "Container" {
        inherit(item, "max", "default");
        inherit(item, "default", "defaultRequest");
        inherit(item, "min", "defaultRequest");
    }
    round(item, &LISTS);
}

fn validate(range: Cursor, _: Write) {
    let mut types = HashSet::new();
    for item in range.items_at("spec.limits") {
        let r#type = item.field("type");
        if r#type.passes(|r#type| r#type.check_syntax(qualified_name)) {
            let known =
                matches!(r#type.text(), "Pod" | "Container" | "PersistentVolumeClaim") || r#type.text().contains('/');
            r#type.invalid_if(!known, "must be a standard limit type or fully qualified");
        }
        r#type.unique(&mut types);
        if r#type.text() == "PersistentVolumeClaim" {
            let unbounded = item.count(&["min.storage", "max.storage"]) == 0;
            item.pseudo_field("limits").missing_if(unbounded, "either minimum or maximum storage value is required");
        }
        let of_pods = matches!(r#type.text(), "Pod" | "Container");
        let lists = LISTS.map(|list| item.field(list));
        let mut usable = lists.map(|list| list.value);
        if r#type.text() == "Pod" {
            lists[2..4].iter().for_each(|list| list.forbid_if_set("may not be specified when `type` is 'Pod'"));
            usable[2..4].fill(&Value::Null);
        }
        let mut names = BTreeSet::new();
        for (name, entry) in
            lists.iter().zip(usable).filter(|(_, usable)| !usable.is_null()).flat_map(|(list, _)| list.entries())
        {
            entry.check_syntax_of(name, if of_pods { resources::container_name } else { resources::name });
            names.insert(name);
        }
        for name in names {
            let amounts = usable.map(|list| list.get(name).map(|amount| amount.quantity("")));
            validate_bounds(name, lists.map(|list| list.key(name)), amounts);
        }
    }
}

/// Validates that the amounts for one resource, in the order of `LISTS`, are consistent with each other.
fn validate_bounds(name: &str, places: [Cursor; 5], amounts: [Option<Quantity>; 5]) {
    let [_, at_min, at_default, at_request, at_ratio] = places;
    let [max, min, default, request, ratio] = amounts;
    let exceeds = |low: Option<Quantity>, high: Option<Quantity>| low.zip(high).is_some_and(|(low, high)| low > high);
    at_min.invalid_if(exceeds(min, max), "min is greater than max");
    at_request.invalid_if(exceeds(min, request), "min is greater than the default request");
    at_request.invalid_if(exceeds(request, max), "the default request is greater than max");
    at_request.invalid_if(exceeds(request, default), "the default request is greater than the default limit");
    at_default.invalid_if(exceeds(min, default), "min is greater than the default limit");
    at_default.invalid_if(exceeds(default, max), "the default limit is greater than max");
    at_ratio.invalid_if(exceeds(Some(Quantity::from_units(1)), ratio), "the ratio is less than 1");
    if let (Some(ratio), Some(min), Some(max)) = (ratio, min, max) {
        let widest = max.millis() as f64 / min.millis() as f64 * 1000.0;
        at_ratio.invalid_if(ratio.millis() as f64 > widest, "the ratio is greater than max/min");
    }
    let unequal = exceeds(default, request) || exceeds(request, default);
    at_request.invalid_if(unequal && !can_overcommit(name), "must equal the default limit for this resource");
}
