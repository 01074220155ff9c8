//! Validates the policy by which claims may request a part of a device's capacity.

use std::collections::HashSet;

use coracle_api::Quantity;

use super::list;
use crate::ValueExt;
use crate::validation::Cursor;

fn amount(field: Cursor) -> Quantity {
    field.value.quantity("")
}

pub(super) fn validate(capacity: Cursor, allows_multiple_allocations: bool) {
    let Some(policy) = capacity.field_if_set("requestPolicy") else { return };
    if !allows_multiple_allocations {
        return policy.forbidden("allowMultipleAllocations must be true");
    }
    let total = amount(capacity.field("value"));
    let default = policy.field("default");
    match (policy.field_if_set("validValues"), policy.field_if_set("validRange")) {
        (None, None) => {}
        (Some(_), Some(_)) => policy.forbidden("only one of `validValues` and `validRange` may be given"),
        _ if !default.is_set() => default.missing("required with `validValues` or `validRange`"),
        (Some(values), None) => validate_values(values, amount(default), total),
        (None, Some(range)) => validate_range(range, amount(default), total),
    }
}

fn validate_values(values: Cursor, default: Quantity, total: Quantity) {
    for (before, value) in values.items().zip(values.items().skip(1)) {
        value.invalid_if(amount(before) > amount(value), "values must be sorted in ascending order");
    }
    let mut seen = HashSet::new();
    let mut has_default = false;
    for value in list::items(values, 10) {
        value.invalid_if(amount(value) > total, "must not be larger than the capacity");
        // Kubernetes compares the values after rounding them up to whole numbers.
        value.unique_by(amount(value).units(), &mut seen);
        has_default |= amount(value) == default;
    }
    values.invalid_if(!has_default, "must include the default");
}

fn validate_range(range: Cursor, default: Quantity, total: Quantity) {
    let Some(min) = range.field("min").required() else { return };
    min.invalid_if(amount(min) > total, "must not be larger than the capacity");
    min.invalid_if(default < amount(min), "must not be larger than the default");
    let max = range.field_if_set("max");
    if let Some(max) = max {
        max.invalid_if(amount(min) > amount(max), "must not be less than `min`");
        max.invalid_if(amount(max) > total, "must not be larger than the capacity");
        max.invalid_if(default > amount(max), "must not be less than the default");
    }
    let Some(step) = range.field_if_set("step") else { return };
    step.invalid_if(amount(min) + amount(step) > total, "one step from `min` must not exceed the capacity");
    for (name, value) in [("the default", Some(default)), ("`max`", max.map(amount))] {
        let Some(value) = value else { continue };
        let remainder = value.units().wrapping_sub(amount(min).units()).checked_rem(amount(step).units());
        step.invalid_if(remainder != Some(0), &format!("{name} must be a whole number of steps from `min`"));
    }
}
