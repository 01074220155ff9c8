//! What the dialer is asked for, what it finds, and how it fails.

use std::fmt;

use coracle_api::ObjectKey;

/// A port of a Service.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ServicePort {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// The Service's own port, not the target port.
    pub(crate) port: u16,
}

impl ServicePort {
    /// Returns the Service's DNS name, which its certificate must have.
    pub(crate) fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}

/// A port of a pod that is on a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodPort {
    pub(crate) key: ObjectKey,
    pub(crate) uid: String,
    pub(crate) node: String,
    pub(crate) port: u16,
}

/// Something that can be connected to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Backend {
    /// A name or an address on the host's network.
    Host { host: String, port: u16 },
    /// A pod, which is reached through the agent of its node.
    Pod(PodPort),
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host { host, port } => write!(out, "{host}:{port}"),
            Self::Pod(PodPort { key, port, .. }) => write!(out, "port {port} of the pod {key}"),
        }
    }
}

/// Why there is no connection.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum DialError {
    ServiceNotFound(ServicePort),
    PortNotFound(ServicePort),
    NoEndpoints(ServicePort),
    /// The endpoint is a simulated pod, or an address that belongs to no pod. Nothing was dialled.
    Simulated(String),
    Failed(String),
}

impl fmt::Display for DialError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The first three are Kubernetes' phrases, which clients and installers match on.
        match self {
            Self::ServiceNotFound(service) => write!(out, "service {:?} not found", service.name),
            Self::PortNotFound(ServicePort { name, port, .. }) => {
                write!(out, "no service port {port} found for service {name:?}")
            }
            Self::NoEndpoints(service) => write!(out, "no endpoints available for service {:?}", service.name),
            Self::Simulated(message) | Self::Failed(message) => out.write_str(message),
        }
    }
}

impl std::error::Error for DialError {}
