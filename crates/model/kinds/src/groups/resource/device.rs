//! Validates the names, selectors, configuration and binding conditions of devices.

use std::collections::HashSet;

use coracle_api::{Cause, Version};

use super::list;
use crate::groups::core::volume::validate_driver_name;
use crate::validation::Cursor;
use crate::validation::syntax::{consists_of, dns_subdomain, qualified_name};

const MAX_BYTES: usize = 10 * 1024;
const MAX_COST: u64 = 1_000_000;

pub(super) fn validate_selectors(selectors: Cursor) {
    for cel in list::items(selectors, 32).filter_map(|selector| selector.field("cel").required()) {
        let source = cel.field("expression");
        if !source.passes(|_| source.max_bytes(MAX_BYTES)) {
            continue;
        }
        match coracle_cel::device::environment().compile_new(source.text(), source.profile()) {
            Err(error) => source.invalid(&format!("compilation failed: {error}")),
            Ok(program) if !matches!(program.result_type().as_str(), "bool" | "any") => {
                source.invalid("must evaluate to bool");
            }
            Ok(program) => source.forbidden_if(program.estimated_cost() > MAX_COST, "too complex, exceeds cost limit"),
        }
    }
}

pub(super) fn validate_configuration(configuration: Cursor) {
    let Some(opaque) = configuration.field("opaque").required() else { return };
    validate_driver_name(opaque.field("driver"));
    validate_json_object(opaque.field("parameters"));
}

/// Validates a field that only a driver interprets.
pub(super) fn validate_json_object(parameters: Cursor) {
    if !parameters.is_set() {
        parameters.missing("");
    } else if parameters.value.to_string().len() > MAX_BYTES {
        parameters.report(Cause::too_long(parameters, MAX_BYTES));
    } else {
        parameters.invalid_if(!parameters.value.is_object(), "must be a JSON object");
    }
}

/// Validates the name of an attribute or a capacity, which is a C identifier with an optional domain prefix.
pub(super) fn validate_property_name(name: &str, place: Cursor) {
    let (domain, identifier) = name.split_once('/').map_or((None, name), |(domain, rest)| (Some(domain), rest));
    if identifier.contains('/') {
        return;
    }
    let report_empty =
        |why| if place.profile().is_at_least(Version::V1_35) { place.invalid(why) } else { place.missing(why) };
    if let Some(domain) = domain {
        if domain.is_empty() {
            report_empty("the domain must not be empty");
        }
        if domain.len() > 63 {
            place.report(Cause::too_long(place, 63));
        }
        place.invalid_if(
            !domain.is_empty() && !dns_subdomain(&domain.to_lowercase()).is_empty(),
            "must begin with a domain",
        );
    }
    if identifier.is_empty() {
        return report_empty("the name must not be empty");
    }
    if identifier.len() > 32 {
        place.report(Cause::too_long(place, 32));
    }
    if !consists_of(identifier, "_") || identifier.starts_with(char::is_numeric) {
        place.report(Cause::invalid(place, identifier, "must be a C identifier"));
    }
}

/// Validates the conditions that a device, or the result that allocates it, waits for before its pod is bound.
pub(super) fn validate_binding_conditions(device: Cursor) {
    let awaited = device.field("bindingConditions");
    let failures = device.field("bindingFailureConditions");
    let [awaited_types, _] = [awaited, failures].map(|conditions| {
        list::items(conditions, 4).for_each(|condition| condition.check_syntax(qualified_name));
        let mut types = HashSet::new();
        conditions.items().for_each(|condition| condition.unique(&mut types));
        types
    });
    for failure in failures.items() {
        failure.invalid_if(awaited_types.contains(failure.text()), "must not also be in bindingConditions");
    }
    awaited.invalid_if(awaited.is_empty() && !failures.is_empty(), "are required to use bindingFailureConditions");
    failures.invalid_if(failures.is_empty() && !awaited.is_empty(), "are required to use bindingConditions");
}

pub(super) fn validate_pool_name(name: Cursor) {
    name.max_bytes(253);
    name.require_syntax(|name| name.split('/').flat_map(dns_subdomain).collect());
}
