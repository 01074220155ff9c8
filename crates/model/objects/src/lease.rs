//! Leases: node heartbeats and leadership.

use coracle_api::Time;
use serde::Deserialize;

use crate::{ObjectMeta, resource};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lease {
    pub metadata: ObjectMeta,
    pub spec: LeaseSpec,
}

resource!(Lease, "coordination.k8s.io", "v1", "leases");

impl Lease {
    /// Where each node has a lease of its own name.
    pub const NODE_NAMESPACE: &str = "kube-node-lease";
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    pub holder_identity: String,
    pub lease_duration_seconds: i64,
    pub renew_time: Option<Time>,
    pub lease_transitions: i32,
}
