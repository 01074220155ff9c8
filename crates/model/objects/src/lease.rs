//! The view of Lease, which node heartbeats and leader election use.

use coracle_api::Time;
use serde::Deserialize;

use crate::{ObjectMeta, resource};

/// A lock that expires unless its holder renews it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lease {
    pub metadata: ObjectMeta,
    pub spec: LeaseSpec,
}

resource!(Lease, "coordination.k8s.io", "v1", "leases");

impl Lease {
    /// The namespace of the node heartbeat leases. Each lease is named after its node.
    pub const NODE_NAMESPACE: &str = "kube-node-lease";
}

/// The spec of a Lease.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    pub holder_identity: String,
    pub lease_duration_seconds: i64,
    pub renew_time: Option<Time>,
    pub lease_transitions: i32,
}
