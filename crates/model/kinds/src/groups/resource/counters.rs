//! Validates the counters that the partitions of a device share.
//!
//! In 1.34 a slice defines the counters that its own devices consume. From 1.35 it has either counters or devices, and
//! the devices of the whole pool consume them.

use std::collections::{HashMap, HashSet};

use coracle_api::{Cause, Version};
use coracle_json::Value;

use super::list;
use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::syntax::dns_label;

const MAX_COUNTERS: usize = 32;
const MAX_CONSUMED_IN_SLICE: usize = 1024;

pub(super) fn validate(spec: Cursor) {
    if !spec.profile().is_at_least(Version::V1_35) {
        return validate_within_slice(spec);
    }
    let is_sent = |list: Cursor| list.is_set() || list.was_sent_empty();
    let has_both = is_sent(spec.field("sharedCounters")) && is_sent(spec.field("devices"));
    spec.invalid_if(has_both, "only one of `sharedCounters` or `devices` is allowed");
    validate_sets(spec.field("sharedCounters"), "name", 8, MAX_COUNTERS, true);
    for device in spec.items_at("devices") {
        validate_sets(device.field("consumesCounters"), "counterSet", 2, MAX_COUNTERS, true);
    }
}

/// Validates a list whose items each have counters, and the name of a counter set in the field `key`.
fn validate_sets<'a>(sets: Cursor<'a>, key: &'a str, max_sets: usize, max_counters: usize, checks_syntax: bool) {
    let mut names = HashSet::new();
    for set in list::items(sets, max_sets) {
        if let Some(name) = set.field(key).required().filter(|_| checks_syntax) {
            name.check_syntax(dns_label);
        }
        if let Some(counters) = set.field("counters").required().filter(|each| list::limit(*each, max_counters)) {
            list::keys(counters).for_each(|(name, place)| place.check_syntax_of(name, dns_label));
        }
        list::unique(set, key, &mut names);
    }
}

fn validate_within_slice(spec: Cursor) {
    let total = |sets: Cursor| sets.items().map(|set| set.field("counters").len()).sum::<usize>();
    let shared = spec.field("sharedCounters");
    validate_sets(shared, "name", usize::MAX, usize::MAX, true);
    shared.invalid_if(total(shared) > MAX_COUNTERS, "the total number of shared counters must not exceed 32");
    let defined: HashMap<&str, &Value> =
        shared.value.items().iter().map(|set| (set.text("name"), set.at("counters"))).collect();
    let mut consumed_in_slice = 0;
    for device in spec.items_at("devices") {
        let consumed = device.field("consumesCounters");
        validate_sets(consumed, "counterSet", usize::MAX, usize::MAX, false);
        device.invalid_if(total(consumed) > MAX_COUNTERS, "the total number of counters must not exceed 32");
        consumed_in_slice += total(consumed);
        for consumption in consumed.items() {
            let name = consumption.field("counterSet");
            let Some(set) = defined.get(name.text()) else {
                name.invalid("must be the name of a counter set in `sharedCounters`");
                continue;
            };
            let counters = consumption.field("counters");
            for (counter, _) in counters.entries().filter(|(counter, _)| set.get(counter).is_none()) {
                counters.report(Cause::invalid(counters, counter, "must be a counter of that counter set"));
            }
        }
    }
    spec.field("devices").invalid_if(
        consumed_in_slice > MAX_CONSUMED_IN_SLICE,
        "the total number of counters in devices must not exceed 1024",
    );
}
