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
use std::rc::Rc;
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
/// The most subrequests that `firstAvailable` can have.
const MAX_SUBREQUESTS: i64 = 8;

pub(crate) struct Allocator<'a> {
    devices: &'a Devices,
    claims: Vec<&'a Arc<ResourceClaim>>,
    /// The requests of all the claims, in order.
    requests: Vec<Request<'a>>,
    shared_steps: Rc<Cell<usize>>,
}

impl<'a> Allocator<'a> {
    /// Prepares to allocate these claims. Fails if one of them names a DeviceClass that does not exist.
    pub(crate) fn new(claims: Vec<&'a Arc<ResourceClaim>>, devices: &'a Devices) -> Result<Self, String> {
        Ok(Self {
            devices,
            requests: requests::prepare(&claims, devices)?,
            claims,
            shared_steps: Rc::new(SHARED_STEPS.into()),
        })
    }

    /// Returns an allocator for one more claim, whose searches count against the same limit.
    pub(crate) fn with_claim(&self, claim: &'a Arc<ResourceClaim>) -> Result<Self, String> {
        let claims = self.claims.iter().copied().chain([claim]).collect();
        Ok(Self { shared_steps: self.shared_steps.clone(), ..Self::new(claims, self.devices)? })
    }

    /// Returns whether some request has several subrequests.
    pub(crate) fn has_alternatives(&self) -> bool {
        self.requests.iter().any(|request| request.len() > 1)
    }

    /// Returns a number that is higher the earlier the subrequests are that the node can meet.
    pub(crate) fn preference(&self, node: &Node) -> i64 {
        let mut picks = self.search(node).ok().flatten().unwrap_or_default();
        picks.dedup_by_key(|pick| pick.alternative.index);
        let subrequests = picks.iter().filter(|pick| !pick.alternative.spec.name.is_empty());
        subrequests.map(|pick| MAX_SUBREQUESTS - pick.alternative.rank as i64).sum()
    }

    /// Returns whether the node has devices for all the claims.
    pub(crate) fn fits(&self, node: &Node) -> Result<bool, SearchError> {
        Ok(self.claims.is_empty() || self.search(node)?.is_some())
    }

    /// Returns each claim with its devices, or `None` if they do not all fit on the node.
    pub(crate) fn allocate(&self, node: &Node) -> Option<Vec<(Arc<ResourceClaim>, Allocation)>> {
        let picks = self.search(node).ok()??;
        let allocation = |(index, claim): (usize, &&'a Arc<ResourceClaim>)| {
            let own: Vec<&Pick> = picks.iter().filter(|pick| pick.alternative.claim_index == index).collect();
            (Arc::clone(claim), result::allocation(claim, &own, node, self.devices))
        };
        Some(self.claims.iter().enumerate().map(allocation).collect())
    }

    fn search(&self, node: &Node) -> Result<Option<Vec<Pick<'_>>>, SearchError> {
        let pools = pools::gather(self.devices, node);
        let mut search =
            Search::new(&self.requests, &pools, self.devices, node, STEPS_PER_NODE + self.shared_steps.get());
        let found = search.run();
        self.shared_steps.set(self.shared_steps.get().min(search.steps_left));
        found
    }
}
