//! Validates the names, selectors and configuration of devices.

use coracle_api::Cause;

use crate::groups::core::volume::validate_driver_name;
use crate::validation::Cursor;
use crate::validation::syntax::{consists_of, dns_subdomain};

const MAX_BYTES: usize = 10 * 1024;
const MAX_COST: u64 = 1_000_000;

pub(super) fn validate_selectors(selectors: Cursor) {
    selectors.max_items(32);
    for cel in selectors.items().filter_map(|selector| selector.field("cel").required()) {
        let source = cel.field("expression");
        if !source.passes(|_| source.max_bytes(MAX_BYTES)) {
            continue;
        }
        match coracle_cel::device::environment().compile(source.text()) {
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
    let parameters = opaque.field("parameters");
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
    if let Some(domain) = domain {
        place.missing_if(domain.is_empty(), "the domain must not be empty");
        if domain.len() > 63 {
            place.report(Cause::too_long(place, 63));
        }
        place.invalid_if(
            !domain.is_empty() && !dns_subdomain(&domain.to_lowercase()).is_empty(),
            "must begin with a domain",
        );
    }
    if identifier.is_empty() {
        return place.missing("the name must not be empty");
    }
    if identifier.len() > 32 {
        place.report(Cause::too_long(place, 32));
    }
    if !consists_of(identifier, "_") || identifier.starts_with(char::is_numeric) {
        place.report(Cause::invalid(place, identifier, "must be a C identifier"));
    }
}

pub(super) fn validate_pool_name(name: Cursor) {
    name.max_bytes(253);
    name.require_syntax(|name| name.split('/').flat_map(dns_subdomain).collect());
}
