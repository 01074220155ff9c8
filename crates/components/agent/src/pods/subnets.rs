//! The subnets from which a node's pods get their addresses.
//!
//! On a dual-stack node, a pod's two addresses have the same offset in their subnets. So only the first is allocated,
//! and no runtime needs to know of the second.

use std::net::IpAddr;

use coracle_objects::Node;
use coracle_objects::network::{address_at, last_host_offset, offset_of};
use ipnet::IpNet;

/// A node's pod subnet of each IP family.
#[derive(Clone, Copy)]
pub(super) struct PodSubnets {
    pub(super) primary: IpNet,
    secondary: Option<IpNet>,
}

impl PodSubnets {
    /// Returns `None` until the node has a subnet.
    pub(super) fn of(node: &Node) -> Option<Self> {
        let secondary = node.spec.pod_cidrs.get(1).and_then(|subnet| subnet.parse().ok());
        Some(Self { primary: node.spec.pod_cidr.parse().ok()?, secondary })
    }

    /// Returns the highest offset that is a host's in both subnets.
    pub(super) fn last_offset(self) -> u128 {
        last_host_offset(self.primary).min(self.secondary.map_or(u128::MAX, last_host_offset))
    }

    /// Returns the address that goes with a pod's primary one.
    pub(super) fn secondary_address(self, primary: IpAddr) -> Option<IpAddr> {
        address_at(self.secondary?, offset_of(self.primary, primary)?)
    }
}
