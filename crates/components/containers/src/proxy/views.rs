//! The fields of Services and EndpointSlices that the runtime reads.

use std::net::Ipv4Addr;

use coracle_objects::{ObjectMeta, resource};
use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: ObjectMeta,
    pub spec: ServiceSpec,
}

resource!(Service, "", "v1", "services");

impl Service {
    /// Returns the cluster IP, or `None` for a Service without one.
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.spec.cluster_ip.parse().ok()
    }

    /// Returns whether this is the `kubernetes` Service.
    pub fn is_api_server(&self) -> bool {
        self.metadata.namespace == "default" && self.metadata.name == "kubernetes"
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    #[serde(rename = "clusterIP")]
    pub(super) cluster_ip: String,
    pub(super) external_name: String,
    pub ports: Vec<Port>,
    pub(super) session_affinity: String,
    pub(super) internal_traffic_policy: String,
    pub(super) external_traffic_policy: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub protocol: String,
    pub port: u16,
    pub(super) node_port: u16,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct EndpointSlice {
    pub(super) metadata: ObjectMeta,
    pub(super) endpoints: Option<Vec<Endpoint>>,
    pub(super) ports: Option<Vec<SlicePort>>,
}

resource!(EndpointSlice, "discovery.k8s.io", "v1", "endpointslices");

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct SlicePort {
    pub(super) name: String,
    /// Unlike a Service's port, this one is not validated when it is stored, so it may be out of range.
    pub(super) port: i64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Endpoint {
    pub(super) addresses: Vec<String>,
    pub(super) conditions: Conditions,
    pub(super) hostname: Option<String>,
    pub(super) node_name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Conditions {
    pub(super) ready: Option<bool>,
}
