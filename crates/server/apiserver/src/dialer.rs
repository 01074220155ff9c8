//! Connects the API server to Services and pods, for webhooks, APIServices and the `proxy` subresources.
//!
//! A pod's address and a cluster IP are never dialled. They may be simulated, and on the host's network they may then
//! belong to an unrelated machine. A connection to a pod is a session on the stream of its node's agent instead.

mod backend;
mod endpoints;
mod mapping;
mod session;
mod stream;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use coracle_api::ObjectKey;
use coracle_objects::IpRanges;
use coracle_objects::network::{IP_ADDRESSES, is_cluster_ip};
use coracle_proto::v1::SessionRequest;
use coracle_proto::v1::session_request::Purpose;
use coracle_registry::storage::Reader;
use tokio::net::{TcpStream, lookup_host};

pub(crate) use self::backend::{Backend, DialError, PodPort, ServicePort};
pub use self::mapping::{ServiceMapping, ServiceMappings, ServicePorts, ServiceTarget};
pub(crate) use self::stream::{Io, Stream};
use crate::node_streams::NodeStreams;

/// A connection to a backend, without TLS.
pub(crate) type Connection = Box<dyn Io>;

/// The cluster's Service and pod ranges.
#[derive(Clone, Copy)]
pub(crate) struct ClusterRanges {
    pub(crate) services: IpRanges,
    pub(crate) pods: Option<IpRanges>,
}

impl ClusterRanges {
    /// Fails if `address` is in one of the ranges, or is a cluster IP from another ServiceCIDR.
    fn ensure_outside(self, address: &SocketAddr, reader: &Reader) -> Result<(), DialError> {
        let ip = address.ip().to_canonical();
        let refuse = |reason: String| Err(DialError::Failed(format!("{reason}; see --webhook-service")));
        let allocated = reader.get(&IP_ADDRESSES.to_string(), &ObjectKey::cluster(ip.to_string()));
        if self.services.contains(ip) || allocated.is_some_and(|record| is_cluster_ip(&record.summary.labels)) {
            return refuse("a cluster IP is never dialled".to_owned());
        }
        if self.pods.is_some_and(|pods| pods.contains(ip)) {
            return refuse(format!("a pod's address is never dialled, and {ip} is in --cluster-cidr"));
        }
        Ok(())
    }
}

/// Finds what answers for a Service or a pod, and connects to it.
pub(crate) struct Dialer {
    pub(crate) mappings: Arc<ServiceMappings>,
    ranges: ClusterRanges,
    node_streams: Arc<NodeStreams>,
    /// The registry needs the webhook client, and so the dialer, before it can give out its reader.
    reader: OnceLock<Reader>,
}

impl Dialer {
    pub(crate) fn new(mappings: Vec<ServiceMapping>, ranges: ClusterRanges, node_streams: Arc<NodeStreams>) -> Self {
        Self { mappings: Arc::new(ServiceMappings::new(mappings)), ranges, node_streams, reader: OnceLock::new() }
    }

    /// Sets where Services, EndpointSlices and pods are read.
    pub(crate) fn read_from(&self, reader: Reader) {
        self.reader.get_or_init(|| reader);
    }

    fn reader(&self) -> Result<&Reader, DialError> {
        self.reader.get().ok_or_else(|| DialError::Failed("the server is starting".to_owned()))
    }

    /// Returns the loopback address that the user has mapped a Service's port to.
    pub(crate) fn mapped_address(&self, service: &ServicePort) -> Option<SocketAddr> {
        match self.mappings.find(service)? {
            ServiceTarget::Address(address) => Some(address),
            ServiceTarget::AdmitAll => None,
        }
    }

    /// Chooses a backend for one request: the mapped address, else the external name, else one of the endpoints.
    pub(crate) async fn resolve_service(&self, service: &ServicePort) -> Result<Backend, DialError> {
        match self.mapped_address(service) {
            Some(address) => Ok(Backend::Host { host: address.ip().to_string(), port: address.port() }),
            None => endpoints::resolve(self.reader()?, service).await,
        }
    }

    /// Returns the backend for a port of a pod.
    pub(crate) fn resolve_pod(&self, pod: &ObjectKey, port: u16) -> Result<Backend, DialError> {
        let record = self.reader()?.get("pods", pod);
        let record = record.ok_or_else(|| DialError::Failed(format!("pods {:?} not found", pod.name)))?;
        endpoints::pod_backend(&record, port)
    }

    /// Resolves a Service, and connects to the backend.
    pub(crate) async fn connect_service(&self, service: &ServicePort) -> Result<Connection, DialError> {
        self.connect(&self.resolve_service(service).await?).await
    }

    /// Opens a new connection to a backend.
    pub(crate) async fn connect(&self, backend: &Backend) -> Result<Connection, DialError> {
        match backend {
            Backend::Host { host, port } => self.connect_to_host(host, *port).await,
            Backend::Pod(pod) => self.connect_to_pod(pod).await,
        }
    }

    async fn connect_to_host(&self, host: &str, port: u16) -> Result<Connection, DialError> {
        let failed = |error: io::Error| match error.kind() {
            // The error kind's message is in lower case, which is the wording that clients match on.
            io::ErrorKind::ConnectionRefused => DialError::Failed(error.kind().to_string()),
            _ => DialError::Failed(error.to_string()),
        };
        let addresses: Vec<SocketAddr> = lookup_host((host, port)).await.map_err(failed)?.collect();
        let reader = self.reader()?;
        addresses.iter().try_for_each(|address| self.ranges.ensure_outside(address, reader))?;
        let stream = TcpStream::connect(&*addresses).await.map_err(failed)?;
        stream.set_nodelay(true).map_err(failed)?;
        Ok(Box::new(stream))
    }

    async fn connect_to_pod(&self, PodPort { key, uid, node, port }: &PodPort) -> Result<Connection, DialError> {
        let request = SessionRequest {
            namespace: key.namespace.clone(),
            pod: key.name.clone(),
            pod_uid: uid.clone(),
            pod_revision: self.reader()?.get("pods", key).map_or(0, |record| record.revision.0),
            container: String::new(),
            purpose: Some(Purpose::Port((*port).into())),
        };
        match self.node_streams.open(node, request).await {
            Ok(session) => Ok(session::into_connection(session)),
            // An agent refuses a port only of a pod that runs no program.
            Err(status) if status.code == 400 => {
                Err(DialError::Simulated(format!("the pod {key} is simulated, so nothing listens on its port {port}")))
            }
            Err(status) => Err(DialError::Failed(status.message)),
        }
    }
}
