//! A distinct pod subnet for each node. The nodes themselves are the only record.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_client::{Subscription, WorkQueue};
use coracle_objects::{Node, Resource, View};
use ipnet::Ipv4Net;
use parking_lot::Mutex;

use crate::Config;
use crate::cluster::Cluster;

struct Subnets {
    range: Ipv4Net,
    prefix_len: u8,
    /// By the node's uid. It includes subnets that are still being written.
    held: HashMap<String, Ipv4Net>,
    /// How many nodes hold each: an administrator may assign any subnet, of any size, twice.
    holders: BTreeMap<Ipv4Net, usize>,
    /// Every subnet that begins below this address is taken.
    floor: u64,
    /// Nodes for which none was left.
    waiting: BTreeSet<ObjectKey>,
}

impl Subnets {
    fn new(range: Ipv4Net, prefix_len: u8) -> Self {
        Self { range, prefix_len, held: HashMap::new(), holders: BTreeMap::new(), floor: 0, waiting: BTreeSet::new() }
    }

    fn hold(&mut self, uid: &str, subnet: Ipv4Net) {
        if self.held.get(uid) != Some(&subnet) {
            self.release(uid);
            self.held.insert(uid.to_owned(), subnet);
            *self.holders.entry(subnet).or_default() += 1;
        }
    }

    fn release(&mut self, uid: &str) {
        let Some(subnet) = self.held.remove(uid) else { return };
        if let Some(others) = self.holders.remove(&subnet).filter(|holders| *holders > 1) {
            self.holders.insert(subnet, others - 1);
        }
        self.floor = 0;
    }

    /// The subnet that the node holds, or else the lowest free one.
    fn assign(&mut self, uid: &str) -> Option<Ipv4Net> {
        if let Some(subnet) = self.held.get(uid) {
            return Some(*subnet);
        }
        let size = 1_u64 << (32 - self.prefix_len);
        let mut start = self.floor.max(self.range.network().to_bits().into());
        loop {
            let subnet = Ipv4Net::new(u32::try_from(start).ok()?.into(), self.prefix_len).ok()?;
            if !self.range.contains(&subnet) {
                return None;
            }
            let Some(taken) = self.overlapping(subnet) else {
                self.hold(uid, subnet);
                return Some(subnet);
            };
            start = (u64::from(taken.broadcast().to_bits()) + 1).next_multiple_of(size);
            self.floor = start;
        }
    }

    fn overlapping(&self, subnet: Ipv4Net) -> Option<Ipv4Net> {
        let inside = self.holders.range(subnet..).next().map(|(held, _)| *held).filter(|held| subnet.contains(held));
        let mut around = std::iter::successors(subnet.supernet(), Ipv4Net::supernet);
        inside.or_else(|| around.find(|wider| self.holders.contains_key(wider)))
    }
}

pub(crate) struct Allocator {
    subnets: Arc<Mutex<Subnets>>,
    _following: Subscription,
}

impl Allocator {
    /// The nodes that wait for a subnet are queued whenever one is released.
    pub(crate) fn new(cluster: &Cluster, config: &Config, queue: WorkQueue) -> Self {
        let subnets = Arc::new(Mutex::new(Subnets::new(config.cluster_cidr, config.node_cidr_mask_size)));
        let followed = subnets.clone();
        let _following = cluster.nodes.on_change(move |before, after| {
            let mut subnets = followed.lock();
            if let Some(node) = after {
                if let Ok(subnet) = node.spec.pod_cidr.parse::<Ipv4Net>() {
                    subnets.hold(&node.metadata.uid, subnet.trunc());
                }
            } else if let Some(node) = before {
                subnets.release(&node.metadata.uid);
                std::mem::take(&mut subnets.waiting).into_iter().for_each(|key| queue.add(key));
            }
        });
        Self { subnets, _following }
    }

    /// The subnet to write to a node that has none, if one is left.
    pub(crate) fn owed_to(&self, node: &Node, cluster: &Cluster) -> Option<Ipv4Net> {
        // The node is read again under the lock, so that its deletion releases whatever is assigned here.
        let mut subnets = self.subnets.lock();
        cluster
            .nodes
            .get(&node.key())
            .filter(|now| now.metadata.uid == node.metadata.uid && now.spec.pod_cidr.is_empty())?;
        let subnet = subnets.assign(&node.metadata.uid);
        if subnet.is_none() && subnets.waiting.insert(node.key()) {
            let message = format!("No pod subnet is left in {}", subnets.range);
            tracing::warn!(node = node.metadata.name, "{message}");
            cluster.allocations.normal(node.reference(), "CIDRNotAvailable", message);
        }
        subnet
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subnets(range: &str) -> Subnets {
        Subnets::new(range.parse().unwrap(), 24)
    }

    fn drain(subnets: &mut Subnets) -> Vec<u8> {
        (0..).map_while(|n| subnets.assign(&format!("new{n}"))).map(|subnet| subnet.addr().octets()[2]).collect()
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
            existing.iter().for_each(|subnet| subnets.hold(subnet, subnet.parse().unwrap()));
            assert_eq!(drain(&mut subnets), free, "{existing:?}");
        }
    }

    #[test]
    fn a_subnet_is_reused_once_its_last_holder_is_gone() {
        let mut subnets = subnets("255.255.255.0/24");
        let only = subnets.assign("a").unwrap();
        assert_eq!(subnets.assign("a"), Some(only));
        subnets.hold("b", only);
        subnets.release("a");
        assert_eq!(subnets.assign("c"), None);
        subnets.release("b");
        assert_eq!(subnets.assign("c"), Some(only));
    }
}
