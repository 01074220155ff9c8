//! The allocator of dynamic resource allocation. It chooses devices for all the claims of a pod on one node.
//!
//! An [`Allocator`] is prepared once for a pod. For each node it gathers the `pools` that the node can reach, runs a
//! `search` over their devices, and writes the `result`. Like Kubernetes, it takes the first solution.

mod pools;
mod requests;
mod result;
mod search;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::sync::Arc;

use coracle_objects::Node;
use coracle_objects::devices::ResourceClaim;

use self::requests::Request;
pub(crate) use self::search::SearchError;
use self::search::{Pick, Search};
use crate::cluster::{Allocation, Devices};

/// The search can take exponential time, and no other pod is scheduled meanwhile. So the search on each node may look
/// at this many devices, and the searches of one attempt share [`SHARED_STEPS`] beyond that.
const STEPS_PER_NODE: usize = 20_000;
const SHARED_STEPS: usize = 5_000_000;

pub(crate) struct Allocator<'a> {
    devices: &'a Devices,
    claims: Vec<&'a Arc<ResourceClaim>>,
    /// The requests of all the claims, in order.
    requests: Vec<Request<'a>>,
    shared_steps: Cell<usize>,
}

impl<'a> Allocator<'a> {
    /// Prepares to allocate these claims. Fails if one of them names a DeviceClass that does not exist.
    pub(crate) fn new(claims: Vec<&'a Arc<ResourceClaim>>, devices: &'a Devices) -> Result<Self, String> {
        Ok(Self { devices, requests: requests::prepare(&claims, devices)?, claims, shared_steps: SHARED_STEPS.into() })
    }

    /// Returns whether the node has devices for all the claims.
    pub(crate) fn fits(&self, node: &Node) -> Result<bool, SearchError> {
        Ok(self.claims.is_empty() || self.search(node)?.is_some())
    }

    /// Returns each claim with its devices, or `None` if they do not all fit on the node.
    pub(crate) fn allocate(&self, node: &Node) -> Option<Vec<(&'a Arc<ResourceClaim>, Allocation)>> {
        let picks = self.search(node).ok()??;
        let allocation = |(index, claim): (usize, &&'a Arc<ResourceClaim>)| {
            let own: Vec<&Pick> = picks.iter().filter(|pick| pick.alternative.claim_index == index).collect();
            (*claim, result::allocation(claim, &own))
        };
        Some(self.claims.iter().enumerate().map(allocation).collect())
    }

    fn search(&self, node: &Node) -> Result<Option<Vec<Pick<'_>>>, SearchError> {
        let pools = pools::gather(self.devices.slices_for(node));
        let mut search = Search::new(&self.requests, &pools, self.devices, STEPS_PER_NODE + self.shared_steps.get());
        let found = search.run();
        self.shared_steps.set(self.shared_steps.get().min(search.steps_left));
        found
    }
}
