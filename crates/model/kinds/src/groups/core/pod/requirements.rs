//! The rules for the resources and claims of a container or a whole pod.

use std::collections::HashSet;

use coracle_api::Cause;

use super::defaults::{is_pod_level, total};
use crate::groups::core::resources::{self, can_overcommit, huge_pages_need_more, is_huge_pages};
use crate::toolkit::syntax::{dns_label, dns_subdomain};
use crate::toolkit::{At, ValueExt};

pub(super) fn claim_names(spec: At<'_>) -> HashSet<&str> {
    spec.value.list("resourceClaims").iter().map(|claim| claim.text("name")).collect()
}

fn container_name(name: &str, entry: At) {
    entry.syntax_of(name, resources::container_name);
}

fn pod_level_name(name: &str, entry: At) {
    if entry.passes(|entry| entry.syntax_of(name, resources::name)) && !is_pod_level(name) {
        entry.report(Cause::not_supported(entry, name, &["cpu", "hugepages-", "memory"]));
    }
}

fn amounts(requirements: At, check_name: fn(&str, At)) {
    let (limits, requests) = (requirements.field("limits"), requirements.field("requests"));
    resources::list(limits, check_name);
    resources::list(requests, check_name);
    for (name, request) in requests.entries() {
        let (request, amount) = (request.reported_at(requests), request.value.quantity(""));
        match limits.value.get(name).map(|limit| limit.quantity("")) {
            None => limits.missing_if(!can_overcommit(name), "Limit must be set for non overcommitable resources"),
            Some(limit) if amount != limit && !can_overcommit(name) => {
                request.invalid(&format!("must be equal to {name} limit of {limit}"));
            }
            Some(limit) if amount > limit => {
                request.invalid(&format!("must be less than or equal to {name} limit of {limit}"));
            }
            Some(_) => {}
        }
    }
    huge_pages_need_more(requirements, &["limits", "requests"]);
}

pub(super) fn of_container(requirements: At, claims: &HashSet<&str>) {
    amounts(requirements, container_name);
    used_claims(requirements, claims);
}

fn used_claims(requirements: At, claims: &HashSet<&str>) {
    let (mut whole, mut named, mut parts) = (HashSet::new(), HashSet::new(), HashSet::new());
    for claim in requirements.each("claims") {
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
        request.may_be(dns_label);
        named.insert(name.text());
        whole.extend(request.is_empty().then_some(name.text()));
        if !claims.contains(name.text()) {
            name.not_found();
        }
    }
}

fn overhead(overhead: At) {
    resources::list(overhead.field_as("", "limits"), container_name);
    huge_pages_need_more(overhead, &[""]);
}

pub(super) fn of_pod(spec: At, is_mirror: bool) {
    spec.when("overhead", overhead);
    let mut names = HashSet::new();
    for claim in spec.each("resourceClaims") {
        if is_mirror {
            claim.rooted("").key("").forbidden("static pods do not support resourceClaims");
            continue;
        }
        if let Some(name) = claim.field("name").required()
            && name.passes(|name| if names.contains(name.text()) { name.duplicate() } else { name.syntax(dns_label) })
        {
            names.insert(name.text());
        }
        let sources = ["resourceClaimName", "resourceClaimTemplateName"];
        claim.invalid_if(claim.count(&sources) != 1, "must name exactly one of a claim and a template");
        sources.into_iter().for_each(|source| claim.when(source, |name| name.syntax(dns_subdomain)));
    }
    spec.when("resources", |shared| pod_level(shared, spec));
}

fn pod_level(shared: At, spec: At) {
    if spec.value.text("os.name") == "windows" {
        return shared.forbidden("may not be set for a windows pod");
    }
    shared.field("claims").omitted("claims may not be set for Resources at pod-level");
    amounts(shared, pod_level_name);
    used_claims(shared, &claim_names(spec));
    for (list, path) in [("requests", "resources.requests"), ("limits", "resources.limits")] {
        let totals = total(spec.value, path);
        for (name, entry) in shared.field(list).entries().filter(|(name, _)| list == "requests" || is_huge_pages(name))
        {
            if let Some(needed) = totals.get(name).filter(|needed| **needed > entry.value.quantity("")) {
                entry.invalid(&format!("must be at least the {needed} that the containers add up to"));
            }
        }
    }
    for (index, container) in spec.value.list("containers").iter().enumerate() {
        for (name, limit) in container.map("resources.limits") {
            if shared.value["limits"].get(name).is_some_and(|most| limit.quantity("") > most.quantity("")) {
                let place = format_args!("{shared}.containers[{index}][{name}].limits");
                shared.report(Cause::invalid(place, limit, "must not be more than the pod's limit"));
            }
        }
    }
}
