//! Validates the resource requirements and resource claims of containers and pods.

use std::collections::HashSet;

use coracle_api::{Cause, Gate};

use super::defaults::{is_pod_level, peak_resources};
use crate::ValueExt;
use crate::groups::core::resources::{self, can_overcommit, is_huge_pages, validate_huge_pages};
use crate::validation::Cursor;
use crate::validation::syntax::{dns_label, dns_subdomain};

pub(super) fn claim_names(spec: Cursor<'_>) -> HashSet<&str> {
    spec.value.list("resourceClaims").iter().map(|claim| claim.text("name")).collect()
}

fn validate_container_name(name: &str, entry: Cursor) {
    entry.check_syntax_of(name, resources::container_name);
}

fn validate_pod_level_name(name: &str, entry: Cursor) {
    if entry.passes(|entry| entry.check_syntax_of(name, resources::name)) && !is_pod_level(name) {
        entry.report(Cause::not_supported(entry, name, &["cpu", "hugepages-", "memory"]));
    }
}

fn validate_amounts(requirements: Cursor, check_name: fn(&str, Cursor)) {
    let limits = requirements.field("limits");
    let requests = requirements.field("requests");
    resources::validate_list(limits, check_name);
    resources::validate_list(requests, check_name);
    for (name, request) in requests.entries() {
        let request = request.reported_at(requests);
        match limits.value.get(name).map(|limit| (request.value.quantity(""), limit.quantity(""))) {
            None => limits.missing_if(!can_overcommit(name), "Limit must be set for non overcommitable resources"),
            Some((amount, limit)) if amount != limit && !can_overcommit(name) => {
                request.invalid(&format!("must be equal to {name} limit of {limit}"));
            }
            Some((amount, limit)) if amount > limit => {
                request.invalid(&format!("must be less than or equal to {name} limit of {limit}"));
            }
            Some(_) => {}
        }
    }
    validate_huge_pages(requirements, &["limits", "requests"]);
}

pub(super) fn validate_for_container(requirements: Cursor, claims: &HashSet<&str>) {
    validate_amounts(requirements, validate_container_name);
    validate_used_claims(requirements, claims);
}

fn validate_used_claims(requirements: Cursor, claims: &HashSet<&str>) {
    let mut whole = HashSet::new();
    let mut named = HashSet::new();
    let mut parts = HashSet::new();
    for claim in requirements.items_at("claims") {
        let Some(name) = claim.field_as("name", "").required() else { continue };
        let request = claim.field("request");
        let repeated = whole.contains(name.text())
            || if request.is_set() {
                !parts.insert((name.text(), request.text()))
            } else {
                named.contains(name.text())
            };
        if repeated {
            name.duplicate();
        }
        request.check_syntax_if_set(dns_label);
        named.insert(name.text());
        whole.extend(request.is_empty().then_some(name.text()));
        if !claims.contains(name.text()) {
            name.not_found();
        }
    }
}

fn validate_overhead(overhead: Cursor) {
    resources::validate_list(overhead.field_as("", "limits"), validate_container_name);
    validate_huge_pages(overhead, &[""]);
}

pub(super) fn validate_for_pod(spec: Cursor, is_mirror: bool) {
    spec.if_set("overhead", validate_overhead);
    let mut names = HashSet::new();
    for claim in spec.items_at("resourceClaims") {
        if is_mirror {
            claim.with_root_path("").key("").forbidden("static pods do not support resourceClaims");
            continue;
        }
        if let Some(name) = claim.field("name").required()
            && name.passes(
                |name| if names.contains(name.text()) { name.duplicate() } else { name.check_syntax(dns_label) },
            )
        {
            names.insert(name.text());
        }
        let sources = ["resourceClaimName", "resourceClaimTemplateName"];
        claim.invalid_if(claim.count(&sources) != 1, "must name exactly one of a claim and a template");
        sources.into_iter().for_each(|source| claim.if_set(source, |name| name.check_syntax(dns_subdomain)));
    }
    if spec.profile().has(Gate::PodLevelResources) {
        spec.if_set("resources", |shared| validate_pod_level(shared, spec));
    }
}

fn validate_pod_level(shared: Cursor, spec: Cursor) {
    if spec.value.text("os.name") == "windows" {
        return shared.forbidden("may not be set for a windows pod");
    }
    shared.field("claims").forbid_if_sent("claims may not be set for Resources at pod-level");
    validate_amounts(shared, validate_pod_level_name);
    validate_used_claims(shared, &claim_names(spec));
    for (list, path) in [("requests", "resources.requests"), ("limits", "resources.limits")] {
        let totals = peak_resources(spec.value, path);
        for (name, entry) in shared.field(list).entries().filter(|(name, _)| list == "requests" || is_huge_pages(name))
        {
            if let Some(needed) = totals.get(name).filter(|needed| **needed > entry.value.quantity("")) {
                entry.invalid(&format!("must be at least the {needed} that the containers add up to"));
            }
        }
    }
    for (index, container) in spec.value.list("containers").iter().enumerate() {
        for (name, limit) in container.map("resources.limits") {
            if shared.value["limits"].get(name).is_some_and(|max| limit.quantity("") > max.quantity("")) {
                let place = format_args!("{shared}.containers[{index}][{name}].limits");
                shared.report(Cause::invalid(place, limit, "must not be more than the pod's limit"));
            }
        }
    }
}
