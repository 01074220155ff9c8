//! Rejects a node that cannot reach the devices of the pod's ResourceClaims, or has none to allocate to them. From
//! 1.35, it prefers a node that meets the earlier subrequests of `firstAvailable`.

use std::sync::Arc;

use coracle_api::{Profile, Time, Version};
use coracle_objects::devices::{EXTENDED_RESOURCE_CLAIM, MAX_CONSUMERS, ResourceClaim};
use coracle_objects::{Node, Pod, View};
use coracle_placement::selector_matches;

use crate::allocator::{Allocator, SearchError};
use crate::cluster::{ClaimChange, ClaimWrite, Cluster, Devices, NodeInfo, PodInfo};
use crate::extended_resources::{self, NewClaim, Providers};
use crate::framework::{FailureCode, FilterFailure, PreFilterResult, node_filter, normalize_scores};

const UNREACHABLE: &str = "resourceclaim not available on the node";
const NO_DEVICES: &str = "cannot allocate all claims";
const TOO_LONG: &str = "timed out trying to allocate devices";
const INVALID_POOL: &str = "invalid resource pools were encountered";
/// How long after its allocation a device may take to meet its binding conditions.
const BINDING_TIMEOUT_SECONDS: i64 = 600;

/// What a pod's ResourceClaims require of a node.
struct DeviceNeeds<'a> {
    allocated: Vec<&'a Arc<ResourceClaim>>,
    /// The allocator of the other claims.
    allocator: Allocator<'a>,
    /// The extended resources for which a claim has yet to be made, on a node that lacks them.
    providers: Providers<'a>,
}

impl<'a> DeviceNeeds<'a> {
    /// Collects a pod's needs, or returns `None` if it has none. Fails if one of its claims cannot be used on any node
    /// yet.
    fn of(pod: &'a Pod, devices: &'a Devices) -> Result<Option<Self>, String> {
        let providers = match extended_resource_claim(pod, devices) {
            Some(_) => Providers::new(),
            None => extended_resources::providers(pod, devices),
        };
        let (allocated, unallocated): (Vec<_>, Vec<_>) =
            usable_claims(pod, devices)?.into_iter().partition(|claim| claim.status.allocation.is_some());
        if allocated.is_empty() && unallocated.is_empty() && providers.is_empty() {
            return Ok(None);
        }
        if allocated.iter().any(|claim| claim.status.reserved_for.len() >= MAX_CONSUMERS && !claim.is_reserved_for(pod))
        {
            return Err("resourceclaim in use".to_owned());
        }
        Ok(Some(Self { allocated, allocator: Allocator::new(unallocated, devices)?, providers }))
    }

    fn fits(&self, pod: &Pod, node: &Node, profile: Profile) -> Result<bool, SearchError> {
        match extended_resources::claim_for(pod, &self.providers, node, profile) {
            Some(new) => self.allocator.with_claim(&new.claim).map_err(SearchError::Invalid)?.fits(node),
            None => self.allocator.fits(node),
        }
    }
}

/// Returns the claim for the pod's extended resources, if an earlier attempt has completed it.
fn extended_resource_claim<'a>(pod: &Pod, devices: &'a Devices) -> Option<&'a Arc<ResourceClaim>> {
    let key = pod.extended_resource_claim()?;
    let mut claims = devices.extended_resource_claims(pod).into_iter();
    claims.find(|claim| claim.key() == key && claim.status.allocation.is_some())
}

/// Returns the write that deletes a claim for the pod's extended resources which an earlier attempt did not complete.
pub(crate) fn clean_up(pod: &Pod, devices: &Devices) -> Option<ClaimWrite> {
    let complete = extended_resource_claim(pod, devices);
    let mut claims = devices.extended_resource_claims(pod).into_iter();
    let claim = claims.find(|claim| complete.is_none_or(|complete| !Arc::ptr_eq(complete, claim)))?;
    Some(ClaimWrite { claim: claim.clone(), change: ClaimChange::Delete })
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
    claims.extend(extended_resource_claim(pod, devices));
    Ok(claims)
}

fn can_reach(node: &Node, claim: &ResourceClaim) -> bool {
    let selector = claim.status.allocation.as_ref().and_then(|allocation| allocation.node_selector.as_ref());
    selector.is_none_or(|selector| selector_matches(selector, node))
}

fn has_unmet_conditions(claim: &ResourceClaim) -> bool {
    let mut devices = claim.allocated_devices().iter();
    devices.any(|device| !device.binding_conditions.iter().all(|r#type| claim.has_device_condition(device, r#type)))
}

fn binding_deadline(claim: &ResourceClaim) -> Option<Time> {
    Some(claim.status.allocation.as_ref()?.allocation_timestamp?.plus_seconds(BINDING_TIMEOUT_SECONDS))
}

/// Returns whether a device of the claim has a failure condition, or has not met its binding conditions in time.
fn has_failed(claim: &ResourceClaim, now: Time) -> bool {
    let mut devices = claim.allocated_devices().iter();
    devices.any(|device| device.binding_failure_conditions.iter().any(|it| claim.has_device_condition(device, it)))
        || (has_unmet_conditions(claim) && binding_deadline(claim).is_some_and(|deadline| deadline <= now))
}

/// The binding conditions that keep a pod from being bound yet.
pub(crate) struct UnmetConditions {
    /// When the first of them times out. It is not known before the allocation is stored.
    pub(crate) deadline: Option<Time>,
}

/// Returns what the pod has to wait for once these writes are done.
pub(crate) fn unmet_conditions(pod: &Pod, writes: &[ClaimWrite], devices: &Devices) -> Option<UnmetConditions> {
    let mut claims = usable_claims(pod, devices).ok()?;
    claims.retain(|claim| has_unmet_conditions(claim));
    let mut allocations = writes.iter().filter_map(|write| write.change.allocation());
    (!claims.is_empty() || allocations.any(|allocation| allocation.has_binding_conditions))
        .then(|| UnmetConditions { deadline: claims.iter().filter_map(|claim| binding_deadline(claim)).min() })
}

/// Returns whether the pod should not be tried yet, because one of its claims is missing or is being written for
/// another pod. As with a PreEnqueue plugin in Kubernetes, the pod gets no condition and no event.
pub(crate) fn must_wait(pod: &Pod, devices: &Devices) -> bool {
    usable_claims(pod, devices).is_err()
        || pod.resource_claims().any(|(_, key)| key.is_some_and(|key| devices.is_being_written(&key)))
}

/// Returns the writes that let the pod use its claims on a node that has passed the filter.
pub(crate) fn reservations(pod: &Pod, node: &Node, devices: &Devices) -> Vec<ClaimWrite> {
    let Ok(Some(DeviceNeeds { allocated, allocator, providers })) = DeviceNeeds::of(pod, devices) else {
        return Vec::new();
    };
    let new_claim = extended_resources::claim_for(pod, &providers, node, devices.profile);
    let mut allocations = match &new_claim {
        Some(new) => allocator.with_claim(&new.claim).ok().and_then(|allocator| allocator.allocate(node)),
        None => allocator.allocate(node),
    }
    .unwrap_or_default();
    let creation = new_claim.and_then(|NewClaim { object, mappings, .. }| {
        let (claim, allocation) = allocations.pop()?;
        Some((claim, ClaimChange::Create { object, allocation, mappings }))
    });
    let shared = allocated.into_iter().filter(|claim| !claim.is_reserved_for(pod));
    (shared.map(|claim| (claim.clone(), ClaimChange::Reserve)))
        .chain(allocations.into_iter().map(|(claim, allocation)| (claim, ClaimChange::Allocate(allocation))))
        .chain(creation)
        .map(|(claim, change)| ClaimWrite { claim, change })
        .collect()
}

/// Returns the write that frees a claim which keeps the pod from one of the rejected nodes. Once no other consumer uses
/// it, the next attempt can allocate it anywhere.
pub(crate) fn deallocation(
    pod: &Pod,
    rejected: &[(&NodeInfo, FilterFailure)],
    devices: &Devices,
) -> Option<ClaimWrite> {
    usable_claims(pod, devices).ok()?.into_iter().find_map(|claim| {
        let is_failed = has_failed(claim, devices.now);
        let is_in_the_way = rejected.iter().any(|(node_info, failure)| {
            failure.reasons.iter().any(|reason| reason == UNREACHABLE)
                && (is_failed || !can_reach(&node_info.node, claim))
        });
        let change = if claim.status.reserved_for.iter().any(|consumer| consumer.uid != pod.metadata.uid) {
            (is_failed && claim.is_reserved_for(pod)).then_some(ClaimChange::Unreserve)?
        } else if claim.metadata.annotations.contains_key(EXTENDED_RESOURCE_CLAIM) && !pod_names(pod, claim) {
            ClaimChange::Delete
        } else {
            ClaimChange::Deallocate
        };
        is_in_the_way.then(|| ClaimWrite { claim: claim.clone(), change })
    })
}

/// Returns whether the claim is among the pod's `spec.resourceClaims`.
fn pod_names(pod: &Pod, claim: &ResourceClaim) -> bool {
    pod.resource_claims().any(|(_, key)| key == Some(claim.key()))
}

pub(super) fn filter<'a>(pod_info: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    let Some(needs) = DeviceNeeds::of(&pod_info.pod, &cluster.devices)? else { return Ok(None) };
    let is_failed = needs.allocated.iter().any(|claim| has_failed(claim, cluster.devices.now));
    node_filter(move |state| {
        let node = &state.node_info.node;
        // Kubernetes preempts no pod for its devices, so every failure is unresolvable.
        let reason = match needs.fits(&pod_info.pod, node, cluster.profile) {
            Err(SearchError::Invalid(problem)) => {
                return Some(FilterFailure::new(FailureCode::Error, vec![problem.into()]));
            }
            Err(SearchError::TooLong) => TOO_LONG,
            Err(SearchError::InvalidPool) => INVALID_POOL,
            Ok(false) => NO_DEVICES,
            Ok(true) if !is_failed && needs.allocated.iter().all(|claim| can_reach(node, claim)) => return None,
            Ok(true) => UNREACHABLE,
        };
        Some(FilterFailure::unresolvable(reason))
    })
}

pub(super) fn score(pod_info: &PodInfo, cluster: &Cluster, node_infos: &[&NodeInfo]) -> Option<Vec<i64>> {
    if pod_info.pod.spec.resource_claims.is_empty() || !cluster.profile.is_at_least(Version::V1_35) {
        return None;
    }
    let needs = DeviceNeeds::of(&pod_info.pod, &cluster.devices).ok()?.filter(|it| it.allocator.has_alternatives())?;
    normalize_scores(node_infos.iter().map(|node_info| needs.allocator.preference(&node_info.node)).collect())
}
