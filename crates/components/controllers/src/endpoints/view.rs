//! The fields of EndpointSlices and Endpoints that the controllers read and write.

use std::collections::BTreeMap;

use coracle_objects::{ObjectMeta, ObjectReference, resource};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct EndpointSlice {
    pub(super) metadata: ObjectMeta,
    pub(super) address_type: String,
    pub(super) ports: Option<Vec<Port>>,
    pub(super) endpoints: Option<Vec<Endpoint>>,
}

resource!(EndpointSlice, "discovery.k8s.io", "v1", "endpointslices");

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Port {
    pub(super) name: String,
    pub(super) port: i32,
    pub(super) protocol: String,
    pub(super) app_protocol: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Endpoint {
    pub(super) addresses: Vec<String>,
    pub(super) conditions: Conditions,
    pub(super) hostname: Option<String>,
    pub(super) target_ref: Option<ObjectReference>,
    pub(super) node_name: Option<String>,
    pub(super) zone: Option<String>,
    pub(super) hints: Option<Hints>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Conditions {
    pub(super) ready: Option<bool>,
    pub(super) serving: Option<bool>,
    pub(super) terminating: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Hints {
    pub(super) for_zones: Vec<HintTarget>,
    pub(super) for_nodes: Vec<HintTarget>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct HintTarget {
    pub(super) name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Endpoints {
    pub(super) metadata: ObjectMeta,
    pub(super) subsets: Vec<Subset>,
}

resource!(Endpoints, "", "v1", "endpoints");

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Subset {
    pub(super) addresses: Vec<Address>,
    pub(super) not_ready_addresses: Vec<Address>,
    pub(super) ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Address {
    pub(super) ip: String,
    pub(super) hostname: Option<String>,
    pub(super) node_name: Option<String>,
    pub(super) target_ref: Option<ObjectReference>,
}

/// Returns the uid of an address's target, or an empty string if it has none.
pub(super) fn uid(target: &Option<ObjectReference>) -> &str {
    target.as_ref().map_or("", |target| &target.uid)
}

impl Subset {
    pub(super) fn new(ports: Vec<Port>, members: impl IntoIterator<Item = (Address, bool)>) -> Self {
        let mut subset = Self { ports, ..Self::default() };
        for (address, ready) in members {
            if ready { &mut subset.addresses } else { &mut subset.not_ready_addresses }.push(address);
        }
        subset
    }

    /// Returns each address with whether it is ready, the ready ones first.
    pub(super) fn members(&self) -> impl Iterator<Item = (&Address, bool)> {
        let ready = self.addresses.iter().map(|address| (address, true));
        ready.chain(self.not_ready_addresses.iter().map(|address| (address, false)))
    }

    /// Returns the canonical form of `subsets`, in which ports that have the same addresses share a subset and
    /// everything is sorted. Two lists mean the same exactly if their canonical forms are equal.
    pub(super) fn repack(subsets: &[Self]) -> Vec<Self> {
        let mut by_port = BTreeMap::<Option<&Port>, BTreeMap<_, (&Address, bool)>>::new();
        for subset in subsets {
            for port in subset.ports.iter().map(Some).chain(subset.ports.is_empty().then_some(None)) {
                for (address, ready) in subset.members() {
                    let member = by_port.entry(port).or_default().entry((&address.ip, uid(&address.target_ref)));
                    member.or_insert((address, ready)).1 &= ready;
                }
            }
        }
        let mut packed = BTreeMap::<Vec<_>, Self>::new();
        for (port, members) in by_port {
            let identity = members.iter().map(|(id, (_, ready))| (*id, *ready)).collect();
            let members = members.into_values().map(|(address, ready)| (address.clone(), ready));
            packed.entry(identity).or_insert_with(|| Self::new(Vec::new(), members)).ports.extend(port.cloned());
        }
        packed.into_values().collect()
    }
}
