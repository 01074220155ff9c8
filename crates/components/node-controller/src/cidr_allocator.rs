//! Allocates a distinct pod subnet of each IP family to each node.
//!
//! The nodes' `spec.podCIDRs` fields are the only stored record. The allocator rebuilds its state from them at each
//! start.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_client::{Subscription, WorkQueue};
use coracle_objects::network::{address_at, offset_of};
use coracle_objects::{Node, Resource, View};
use ipnet::IpNet;
use parking_lot::Mutex;

use crate::config::Config;
use crate::context::ControllerContext;

/// The subnets of one IP family.
struct CidrSet {
    range: IpNet,
    prefix_len: u8,
    /// Each node's subnet. It includes subnets that have been allocated but not yet written to the node.
    by_node_uid: HashMap<String, IpNet>,
    /// How many nodes have each subnet. An administrator may give any subnet, of any size, to more than one node.
    use_counts: BTreeMap<IpNet, usize>,
    /// Every subnet that begins below this offset in the range is taken, or is in `released`.
    search_start: u128,
    /// The subnets below `search_start` that may be free again.
    released: BTreeSet<IpNet>,
    /// The nodes that could not be given a subnet, because none was free.
    waiting: BTreeSet<ObjectKey>,
}

impl CidrSet {
    fn new(range: IpNet, prefix_len: u8) -> Self {
        Self {
            range,
            prefix_len,
            by_node_uid: HashMap::new(),
            use_counts: BTreeMap::new(),
            search_start: 0,
            released: BTreeSet::new(),
            waiting: BTreeSet::new(),
        }
    }

    fn occupy(&mut self, uid: &str, subnet: IpNet) {
        if self.by_node_uid.get(uid) != Some(&subnet) {
            self.release(uid);
            self.by_node_uid.insert(uid.to_owned(), subnet);
            *self.use_counts.entry(subnet).or_default() += 1;
        }
    }

    fn release(&mut self, uid: &str) {
        let Some(subnet) = self.by_node_uid.remove(uid) else { return };
        if let Some(count) = self.use_counts.remove(&subnet).filter(|count| *count > 1) {
            self.use_counts.insert(subnet, count - 1);
        }
        match offset_of(self.range, subnet.network()).filter(|_| subnet.prefix_len() == self.prefix_len) {
            Some(offset) => self.released.extend((offset < self.search_start).then_some(subnet)),
            None => {
                self.search_start = 0;
                self.released.clear();
            }
        }
    }

    /// Returns the subnet that the node has, or else allocates the lowest free one.
    fn allocate_for(&mut self, uid: &str) -> Option<IpNet> {
        if let Some(subnet) = self.by_node_uid.get(uid) {
            return Some(*subnet);
        }
        while let Some(subnet) = self.released.pop_first() {
            if self.overlapping(subnet).is_none() {
                self.occupy(uid, subnet);
                return Some(subnet);
            }
        }
        loop {
            let subnet = IpNet::new(address_at(self.range, self.search_start)?, self.prefix_len).ok()?;
            let Some(taken) = self.overlapping(subnet) else {
                self.occupy(uid, subnet);
                return Some(subnet);
            };
            self.search_start = offset_of(self.range, taken.broadcast().max(subnet.broadcast()))?.checked_add(1)?;
        }
    }

    /// Returns a subnet in use that lies inside `subnet` or contains it.
    fn overlapping(&self, subnet: IpNet) -> Option<IpNet> {
        let inside = self.use_counts.range(subnet..).next().map(|(used, _)| *used).filter(|used| subnet.contains(used));
        let mut around = std::iter::successors(subnet.supernet(), IpNet::supernet);
        inside.or_else(|| around.find(|wider| self.use_counts.contains_key(wider)))
    }
}

pub(crate) struct CidrAllocator {
    /// The primary family comes first.
    families: Arc<Mutex<Vec<CidrSet>>>,
    _subscription: Subscription,
}

impl CidrAllocator {
    /// Starts following the nodes. Whenever a subnet is released, the nodes that wait for one are added to `queue`.
    pub(crate) fn new(context: &ControllerContext, config: &Config, queue: WorkQueue) -> Self {
        let families = config.cluster_cidr.iter().map(|range| CidrSet::new(range, config.mask_size(range).1));
        let families = Arc::new(Mutex::new(families.collect::<Vec<_>>()));
        let shared_families = families.clone();
        let _subscription = context.nodes.on_change(move |before, after| {
            for subnets in &mut *shared_families.lock() {
                if let Some(node) = after {
                    let is_ipv4 = subnets.range.addr().is_ipv4();
                    let mut held = node.spec.pod_cidrs.iter().filter_map(|subnet| subnet.parse::<IpNet>().ok());
                    if let Some(subnet) = held.find(|subnet| subnet.addr().is_ipv4() == is_ipv4) {
                        subnets.occupy(&node.metadata.uid, subnet.trunc());
                    }
                } else if let Some(node) = before {
                    subnets.release(&node.metadata.uid);
                    std::mem::take(&mut subnets.waiting).into_iter().for_each(|key| queue.add(key));
                }
            }
        });
        Self { families, _subscription }
    }

    /// Returns the subnets to write to `node`, or `None` if it already has any or a family has none free.
    pub(crate) fn allocate(&self, node: &Node, context: &ControllerContext) -> Option<Vec<IpNet>> {
        // The node is read again under the lock. If it had been deleted already, nothing would release its subnet.
        let mut families = self.families.lock();
        context
            .nodes
            .get(&node.key())
            .filter(|now| now.metadata.uid == node.metadata.uid && now.spec.pod_cidr.is_empty())?;
        let allocate = |subnets: &mut CidrSet| {
            let subnet = subnets.allocate_for(&node.metadata.uid);
            if subnet.is_none() && subnets.waiting.insert(node.key()) {
                let message = format!("No pod subnet is left in {}", subnets.range);
                tracing::warn!(node = node.metadata.name, "{message}");
                context.cidr_recorder.normal(node.reference(), "CIDRNotAvailable", message);
            }
            subnet
        };
        families.iter_mut().map(allocate).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subnets(range: &str) -> CidrSet {
        CidrSet::new(range.parse().unwrap(), 24)
    }

    fn drain(subnets: &mut CidrSet) -> Vec<u128> {
        let range = subnets.range;
        let allocated = (0..).map_while(|n| subnets.allocate_for(&format!("new{n}")));
        allocated.map(|subnet| offset_of(range, subnet.addr()).unwrap() / 256).collect()
    }

    #[test]
    fn nothing_that_overlaps_an_existing_subnet_is_assigned() {
        for (existing, free) in [
            (vec![], vec![0, 1, 2, 3]),
            (vec!["10.0.1.0/24", "192.168.0.0/24"], vec![0, 2, 3]),
            (vec!["10.0.0.0/23"], vec![2, 3]),
            (vec!["10.0.2.128/25", "10.0.0.0/26"], vec![1, 3]),
            (vec!["0.0.0.0/0"], vec![]),
        ] {
            let mut subnets = subnets("10.0.0.0/22");
            existing.iter().for_each(|subnet| subnets.occupy(subnet, subnet.parse().unwrap()));
            assert_eq!(drain(&mut subnets), free, "{existing:?}");
        }
    }

    #[test]
    fn released_subnets_are_reused_lowest_first_without_a_new_search() {
        let mut subnets = subnets("10.0.0.0/21");
        ["a", "b", "c", "d", "e"].into_iter().for_each(|uid| _ = subnets.allocate_for(uid));
        ["d", "a", "e"].into_iter().for_each(|uid| subnets.release(uid));
        assert_eq!(subnets.search_start, 4 * 256);
        assert_eq!(drain(&mut subnets), [0, 3, 4, 5, 6, 7]);
    }

    #[test]
    fn ipv6_subnets_run_out_at_the_last_address() {
        let mut subnets = CidrSet::new("ffff:ffff:ffff:ffff:ffff:ffff:ffff:fe00/119".parse().unwrap(), 120);
        assert_eq!(drain(&mut subnets), [0, 1]);
    }

    #[test]
    fn a_subnet_is_reused_once_its_last_holder_is_gone() {
        let mut subnets = subnets("255.255.255.0/24");
        let only = subnets.allocate_for("a").unwrap();
        assert_eq!(subnets.allocate_for("a"), Some(only));
        subnets.occupy("b", only);
        subnets.release("a");
        assert_eq!(subnets.allocate_for("c"), None);
        subnets.release("b");
        assert_eq!(subnets.allocate_for("c"), Some(only));
    }
}
