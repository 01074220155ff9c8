//! Writes the devices that were picked for a claim as its `status.allocation`.

use coracle_api::selector::Requirement;
use coracle_api::{Gate, Version};
use coracle_objects::Node;
use coracle_objects::devices::ResourceClaim;
use serde_json::{Value, json};

use super::requests::Alternative;
use super::search::Pick;
use crate::cluster::{Allocation, Devices, Holding};

pub(super) fn allocation(claim: &ResourceClaim, picks: &[&Pick], node: &Node, devices: &Devices) -> Allocation {
    let mut results = Vec::new();
    let mut taken = Vec::new();
    for Pick { alternative, candidate, .. } in picks {
        let slice = &candidate.slice_info.slice.spec;
        let mut result = json!({
            "request": alternative.name,
            "driver": slice.driver,
            "pool": slice.pool.name,
            "device": candidate.spec.name,
            "adminAccess": alternative.spec.admin_access.then_some(true),
        });
        // Kubernetes 1.34 does not copy them, so there no toleration prevents an eviction.
        if devices.profile.has(Gate::DRADeviceTaints) && devices.profile.is_at_least(Version::V1_35) {
            result["tolerations"] = json!(alternative.spec.tolerations);
        }
        if !candidate.spec.binding_conditions.is_empty() {
            result["bindingConditions"] = json!(candidate.spec.binding_conditions);
            result["bindingFailureConditions"] = json!(candidate.spec.binding_failure_conditions);
        }
        let share = (candidate.spec.allow_multiple_allocations)
            .then(|| (uuid::Uuid::new_v4().to_string(), alternative.consumption(candidate.device).unwrap_or_default()));
        if let Some((id, consumed)) = &share {
            result["shareID"] = json!(id);
            result["consumedCapacity"] = json!(consumed);
        }
        results.push(result);
        if !alternative.spec.admin_access {
            taken.push(Holding { device_id: candidate.device.id.clone(), share });
        }
    }
    let mut chosen: Vec<&Alternative> = picks.iter().map(|pick| pick.alternative).collect();
    chosen.dedup_by_key(|alternative| alternative.index);
    let mut result = json!({
        "devices": {"results": results, "config": configuration(claim, &chosen)},
        "nodeSelector": node_selector(picks, node),
    });
    if devices.profile.has(Gate::DRADeviceBindingConditions) {
        result["allocationTimestamp"] = json!(devices.now);
    }
    let has_binding_conditions = picks.iter().any(|pick| !pick.candidate.spec.binding_conditions.is_empty());
    Allocation { result, taken, has_binding_conditions }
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
fn node_selector(picks: &[&Pick], node: &Node) -> Option<Value> {
    let places = || picks.iter().map(|pick| (&pick.candidate.slice_info.slice.spec, pick.candidate.spec));
    if places()
        .any(|(slice, device)| !slice.node_name.is_empty() || !device.node_name.is_empty() || device.binds_to_node)
    {
        let name = json!({"key": "metadata.name", "operator": "In", "values": [node.metadata.name]});
        return Some(json!({"nodeSelectorTerms": [{"matchFields": [name]}]}));
    }
    let mut expressions = Vec::new();
    let mut fields = Vec::new();
    let selectors = places().flat_map(|(slice, device)| slice.node_selector.iter().chain(&device.node_selector));
    // Validation allows each selector only one term.
    for term in selectors.flat_map(|selector| &selector.node_selector_terms) {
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
