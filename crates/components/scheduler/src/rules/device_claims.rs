//! Rejects a node that cannot reach the devices of the pod's ResourceClaims, or has none to allocate to them.

use std::sync::Arc;

use coracle_objects::devices::{MAX_CONSUMERS, ResourceClaim};
use coracle_objects::{Node, Pod};
use coracle_placement::selector_matches;

use crate::allocator::{Allocator, SearchError};
use crate::cluster::{ClaimChange, ClaimWrite, Cluster, Devices, NodeInfo, PodInfo};
use crate::framework::{FailureCode, FilterFailure, PreFilterResult, node_filter};

const UNREACHABLE: &str = "resourceclaim not available on the node";
const NO_DEVICES: &str = "cannot allocate all claims";
const TOO_LONG: &str = "timed out trying to allocate devices";

/// What a pod's ResourceClaims require of a node.
struct DeviceNeeds<'a> {
    allocated: Vec<&'a Arc<ResourceClaim>>,
    /// The allocator of the other claims.
    allocator: Allocator<'a>,
}

impl<'a> DeviceNeeds<'a> {
    /// Collects a pod's needs. Fails if one of its claims cannot be used on any node yet.
    fn of(pod: &Pod, devices: &'a Devices) -> Result<Self, String> {
        let (allocated, unallocated): (Vec<_>, Vec<_>) =
            usable_claims(pod, devices)?.into_iter().partition(|claim| claim.status.allocation.is_some());
        if allocated.iter().any(|claim| claim.status.reserved_for.len() >= MAX_CONSUMERS && !claim.is_reserved_for(pod))
        {
            return Err("resourceclaim in use".to_owned());
        }
        Ok(Self { allocated, allocator: Allocator::new(unallocated, devices)? })
    }
}

/// Returns the pod's claims, each once.
fn usable_claims<'a>(pod: &Pod, devices: &'a Devices) -> Result<Vec<&'a Arc<ResourceClaim>>, String> {
    let mut claims: Vec<&Arc<ResourceClaim>> = Vec::new();
    for (entry, key) in pod.resource_claims() {
        let Some(key) = key else {
            return Err(format!("the resourceclaim for {:?} has yet to be created", entry.name));
        };
        let is_ours =
            |claim: &ResourceClaim| claim.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid);
        let problem = match devices.claim(&key) {
            None => "not found",
            Some(claim) if claim.metadata.is_deleting() => "is being deleted",
            Some(claim) if entry.resource_claim_name.is_none() && !is_ours(claim) => "was not created for this pod",
            Some(claim) => {
                if !claims.iter().any(|other| Arc::ptr_eq(other, claim)) {
                    claims.push(claim);
                }
                continue;
            }
        };
        return Err(format!("resourceclaim {:?} {problem}", key.name));
    }
    Ok(claims)
}

fn can_reach(node: &Node, claim: &ResourceClaim) -> bool {
    let selector = claim.status.allocation.as_ref().and_then(|allocation| allocation.node_selector.as_ref());
    selector.is_none_or(|selector| selector_matches(selector, node))
}

/// Returns whether the pod should not be tried yet, because one of its claims is missing or is being written for
/// another pod. As with a PreEnqueue plugin in Kubernetes, the pod gets no condition and no event.
pub(crate) fn must_wait(pod: &Pod, devices: &Devices) -> bool {
    usable_claims(pod, devices).is_err()
        || pod.resource_claims().any(|(_, key)| key.is_some_and(|key| devices.is_being_written(&key)))
}

/// Returns the writes that let the pod use its claims on a node that has passed the filter.
pub(crate) fn reservations(pod: &Pod, node: &Node, devices: &Devices) -> Vec<ClaimWrite> {
    if pod.spec.resource_claims.is_empty() {
        return Vec::new();
    }
    let Ok(DeviceNeeds { allocated, allocator }) = DeviceNeeds::of(pod, devices) else { return Vec::new() };
    let shared = allocated.into_iter().filter(|claim| !claim.is_reserved_for(pod));
    let new = allocator.allocate(node).into_iter().flatten();
    (shared.map(|claim| (claim, ClaimChange::Reserve)))
        .chain(new.map(|(claim, allocation)| (claim, ClaimChange::Allocate(allocation))))
        .map(|(claim, change)| ClaimWrite { claim: claim.clone(), change })
        .collect()
}

/// Returns the write that deallocates a claim which keeps the pod from one of the rejected nodes, and which no other
/// consumer uses. The next attempt can then allocate it anywhere.
pub(crate) fn deallocation(
    pod: &Pod,
    rejected: &[(&NodeInfo, FilterFailure)],
    devices: &Devices,
) -> Option<ClaimWrite> {
    let is_in_the_way = |claim: &&Arc<ResourceClaim>| {
        claim.status.reserved_for.iter().all(|consumer| consumer.uid == pod.metadata.uid)
            && rejected.iter().any(|(node_info, failure)| {
                failure.reasons.iter().any(|reason| reason == UNREACHABLE) && !can_reach(&node_info.node, claim)
            })
    };
    let claim = usable_claims(pod, devices).ok()?.into_iter().find(is_in_the_way)?;
    Some(ClaimWrite { claim: claim.clone(), change: ClaimChange::Deallocate })
}

pub(super) fn filter<'a>(pod_info: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    if pod_info.pod.spec.resource_claims.is_empty() {
        return Ok(None);
    }
    let needs = DeviceNeeds::of(&pod_info.pod, &cluster.devices)?;
    node_filter(move |state| {
        let node = &state.node_info.node;
        // Kubernetes preempts no pod for its devices, so every failure is unresolvable.
        let reason = match needs.allocator.fits(node) {
            Err(SearchError::Invalid(problem)) => {
                return Some(FilterFailure::new(FailureCode::Error, vec![problem.into()]));
            }
            Err(SearchError::TooLong) => TOO_LONG,
            Ok(false) => NO_DEVICES,
            Ok(true) if needs.allocated.iter().all(|claim| can_reach(node, claim)) => return None,
            Ok(true) => UNREACHABLE,
        };
        Some(FilterFailure::unresolvable(reason))
    })
}
