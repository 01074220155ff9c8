//! Writes the devices that were picked for a claim as its `status.allocation`.

use coracle_api::selector::Requirement;
use coracle_objects::devices::ResourceClaim;
use serde_json::{Value, json};

use super::requests::Alternative;
use super::search::Pick;
use crate::cluster::Allocation;

pub(super) fn allocation(claim: &ResourceClaim, picks: &[&Pick]) -> Allocation {
    let result = |pick: &&Pick| {
        let slice = &pick.candidate.slice_info.slice.spec;
        json!({
            "request": pick.alternative.name,
            "driver": slice.driver,
            "pool": slice.pool.name,
            "device": pick.candidate.device.name,
            "adminAccess": pick.alternative.spec.admin_access.then_some(true),
        })
    };
    let results: Vec<Value> = picks.iter().map(result).collect();
    let mut chosen: Vec<&Alternative> = picks.iter().map(|pick| pick.alternative).collect();
    chosen.dedup_by_key(|alternative| alternative.index);
    let devices = json!({"results": results, "config": configuration(claim, &chosen)});
    let exclusive = picks.iter().filter(|pick| !pick.alternative.spec.admin_access);
    Allocation {
        result: json!({"devices": devices, "nodeSelector": node_selector(picks)}),
        taken: exclusive.map(|pick| pick.candidate.device.id.clone()).collect(),
    }
}

/// Returns the configuration of each class that is used, and then that of the claim for the alternatives that were
/// chosen.
fn configuration(claim: &ResourceClaim, chosen: &[&Alternative]) -> Vec<Value> {
    let entry =
        |source, requests: Value, opaque: &Value| json!({"source": source, "requests": requests, "opaque": opaque});
    let mut entries = Vec::new();
    for (position, alternative) in chosen.iter().enumerate() {
        let has_same_class = |other: &&&Alternative| other.class.metadata.name == alternative.class.metadata.name;
        if chosen[..position].iter().any(|other| has_same_class(&other)) {
            continue;
        }
        let names: Value = chosen.iter().filter(has_same_class).map(|each| each.name.as_str()).collect();
        entries
            .extend(alternative.class.spec.config.iter().map(|each| entry("FromClass", names.clone(), &each.opaque)));
    }
    for config in &claim.spec.devices.config {
        // Kubernetes repeats an entry for each request that it names.
        let named = chosen.iter().filter(|alternative| alternative.is_among(&config.requests)).count();
        let copies = if config.requests.is_empty() { 1 } else { named };
        entries.extend(std::iter::repeat_n(entry("FromClaim", json!(config.requests), &config.opaque), copies));
    }
    entries
}

/// Returns the selector of the nodes that can reach all the devices, or `None` if every node can.
fn node_selector(picks: &[&Pick]) -> Option<Value> {
    let slices = || picks.iter().map(|pick| &pick.candidate.slice_info.slice.spec);
    if let Some(local) = slices().find(|slice| !slice.node_name.is_empty()) {
        let name = json!({"key": "metadata.name", "operator": "In", "values": [local.node_name]});
        return Some(json!({"nodeSelectorTerms": [{"matchFields": [name]}]}));
    }
    let mut expressions = Vec::new();
    let mut fields = Vec::new();
    // Validation allows a slice only one term.
    for term in slices().flat_map(|slice| &slice.node_selector).flat_map(|selector| &selector.node_selector_terms) {
        add_new(&mut expressions, &term.match_expressions);
        add_new(&mut fields, &term.match_fields);
    }
    (!expressions.is_empty() || !fields.is_empty())
        .then(|| json!({"nodeSelectorTerms": [{"matchExpressions": expressions, "matchFields": fields}]}))
}

fn add_new<'a>(all: &mut Vec<&'a Requirement>, more: &'a [Requirement]) {
    for requirement in more {
        if !all.contains(&requirement) {
            all.push(requirement);
        }
    }
}
