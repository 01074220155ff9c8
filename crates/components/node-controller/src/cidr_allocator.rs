//! Allocates a distinct pod subnet to each node.
//!
//! The nodes' `spec.podCIDR` fields are the only stored record. The allocator rebuilds its state from them at each
//! start.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_client::{Subscription, WorkQueue};
use coracle_objects::{Node, Resource, View};
use ipnet::Ipv4Net;
use parking_lot::Mutex;

use crate::config::Config;
use crate::context::ControllerContext;

struct CidrSet {
    range: Ipv4Net,
    prefix_len: u8,
    /// Each node's subnet. It includes subnets that have been allocated but not yet written to the node.
    by_node_uid: HashMap<String, Ipv4Net>,
    /// How many nodes have each subnet. An administrator may give any subnet, of any size, to more than one node.
    use_counts: BTreeMap<Ipv4Net, usize>,
    /// Every subnet that begins below this address is taken.
    search_start: u64,
    /// The nodes that could not be given a subnet, because none was free.
    waiting: BTreeSet<ObjectKey>,
}

impl CidrSet {
    fn new(range: Ipv4Net, prefix_len: u8) -> Self {
        Self {
            range,
            prefix_len,
            by_node_uid: HashMap::new(),
            use_counts: BTreeMap::new(),
            search_start: 0,
            waiting: BTreeSet::new(),
        }
    }

    fn occupy(&mut self, uid: &str, subnet: Ipv4Net) {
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
        self.search_start = 0;
    }

    /// Returns the subnet that the node has, or else allocates the lowest free one.
    fn allocate_for(&mut self, uid: &str) -> Option<Ipv4Net> {
        if let Some(subnet) = self.by_node_uid.get(uid) {
            return Some(*subnet);
        }
        let size = 1_u64 << (32 - self.prefix_len);
        let mut start = self.search_start.max(self.range.network().to_bits().into());
        loop {
            let subnet = Ipv4Net::new(u32::try_from(start).ok()?.into(), self.prefix_len).ok()?;
            if !self.range.contains(&subnet) {
                return None;
            }
            let Some(taken) = self.overlapping(subnet) else {
                self.occupy(uid, subnet);
                return Some(subnet);
            };
            start = (u64::from(taken.broadcast().to_bits()) + 1).next_multiple_of(size);
            self.search_start = start;
        }
    }

    /// Returns a subnet in use that lies inside `subnet` or contains it.
    fn overlapping(&self, subnet: Ipv4Net) -> Option<Ipv4Net> {
        let inside = self.use_counts.range(subnet..).next().map(|(used, _)| *used).filter(|used| subnet.contains(used));
        let mut around = std::iter::successors(subnet.supernet(), Ipv4Net::supernet);
        inside.or_else(|| around.find(|wider| self.use_counts.contains_key(wider)))
    }
}

pub(crate) struct CidrAllocator {
    subnets: Arc<Mutex<CidrSet>>,
    _subscription: Subscription,
}

impl CidrAllocator {
    /// Starts following the nodes. Whenever a subnet is released, the nodes that wait for one are added to `queue`.
    pub(crate) fn new(context: &ControllerContext, config: &Config, queue: WorkQueue) -> Self {
        let subnets = Arc::new(Mutex::new(CidrSet::new(config.cluster_cidr, config.node_cidr_mask_size)));
        let shared_subnets = subnets.clone();
        let _subscription = context.nodes.on_change(move |before, after| {
            let mut subnets = shared_subnets.lock();
            if let Some(node) = after {
                if let Ok(subnet) = node.spec.pod_cidr.parse::<Ipv4Net>() {
                    subnets.occupy(&node.metadata.uid, subnet.trunc());
                }
            } else if let Some(node) = before {
                subnets.release(&node.metadata.uid);
                std::mem::take(&mut subnets.waiting).into_iter().for_each(|key| queue.add(key));
            }
        });
        Self { subnets, _subscription }
    }

    /// Returns the subnet to write to `node`, or `None` if it already has one or none is free.
    pub(crate) fn allocate(&self, node: &Node, context: &ControllerContext) -> Option<Ipv4Net> {
        // The node is read again under the lock. If it had been deleted already, nothing would release its subnet.
        let mut subnets = self.subnets.lock();
        context
            .nodes
            .get(&node.key())
            .filter(|now| now.metadata.uid == node.metadata.uid && now.spec.pod_cidr.is_empty())?;
        let subnet = subnets.allocate_for(&node.metadata.uid);
        if subnet.is_none() && subnets.waiting.insert(node.key()) {
            let message = format!("No pod subnet is left in {}", subnets.range);
            tracing::warn!(node = node.metadata.name, "{message}");
            context.cidr_recorder.normal(node.reference(), "CIDRNotAvailable", message);
        }
        subnet
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subnets(range: &str) -> CidrSet {
        CidrSet::new(range.parse().unwrap(), 24)
    }

    fn drain(subnets: &mut CidrSet) -> Vec<u8> {
        (0..).map_while(|n| subnets.allocate_for(&format!("new{n}"))).map(|subnet| subnet.addr().octets()[2]).collect()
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
