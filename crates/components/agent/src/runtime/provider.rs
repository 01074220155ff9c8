//! How a program hands a runtime of real containers to the agent, which depends on none.

use std::sync::Arc;

use coracle_client::{Context, Informer};
use coracle_objects::{Node, Pod};
use ipnet::Ipv4Net;

use super::Runtime;
use super::error::RuntimeFuture;
use crate::pod_certificates::PodCertificates;

/// A container engine, such as Docker, that gives each node of a cluster its [`Runtime`].
///
/// Several clusters may share one engine. Each is identified by `authority`, its CA certificate in PEM.
pub trait RuntimeProvider: Send + Sync {
    /// Fails with advice for the user if the engine cannot be reached.
    fn check_available(&self) -> RuntimeFuture<'_>;

    /// Reserves a part of `range` that no other cluster uses, and returns it as the range for this cluster's pods.
    fn reserve_pod_network<'a>(&'a self, authority: &'a str, range: Ipv4Net) -> RuntimeFuture<'a, Ipv4Net>;

    /// Connects to the engine on behalf of one node.
    fn connect<'a>(&'a self, cluster: Arc<ClusterInfo>, node: NodeContext<'a>) -> RuntimeFuture<'a, Box<dyn Runtime>>;

    /// Removes everything that the cluster's nodes have created in the engine.
    fn clean_up<'a>(&'a self, authority: &'a str) -> RuntimeFuture<'a>;

    /// Like [`Self::clean_up`], but keeps the data of PersistentVolumes, for a cluster that can be started again.
    fn clean_up_pods<'a>(&'a self, authority: &'a str) -> RuntimeFuture<'a> {
        self.clean_up(authority)
    }
}

/// A provider of real containers, and the cluster that it is to run them for.
#[derive(Clone)]
pub struct ExternalRuntime {
    /// The container engine.
    pub provider: Arc<dyn RuntimeProvider>,
    /// What the engine must know about the cluster.
    pub cluster: Arc<ClusterInfo>,
}

/// What a runtime of real containers must know about its cluster.
#[derive(Debug)]
pub struct ClusterInfo {
    /// The cluster's CA certificate, in PEM.
    pub authority: String,
    /// The URLs of the API servers.
    pub servers: Vec<String>,
    /// The range from which nodes get the subnets for their pods.
    pub pod_cidr: Ipv4Net,
    /// The range of Services' cluster IPs.
    pub service_cidr: Ipv4Net,
}

/// What an agent shares with the runtime of its node.
pub struct NodeContext<'a> {
    /// The agent's client, informers and clock.
    pub context: &'a Context,
    /// The name of the Node.
    pub node_name: &'a str,
    /// An informer that holds only this node.
    pub nodes: Informer<Node>,
    /// An informer that holds only the pods that are bound to this node.
    pub pods: Informer<Pod>,
    /// What signers have issued for the node's pods.
    pub pod_certificates: PodCertificates,
}
