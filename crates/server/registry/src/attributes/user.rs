//! Users, and those of them that a cluster has from its start.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The key in a user's `extra` that tells one of their credentials from another.
pub(crate) const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";
const MASTERS: &str = "system:masters";
const ANONYMOUS: &str = "system:anonymous";
const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const NODES: &str = "system:nodes";
const NODE_PREFIX: &str = "system:node:";
const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";

/// It serializes as Kubernetes' UserInfo.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    #[serde(rename = "username", alias = "user")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Vec<String>>,
}

impl User {
    pub(crate) fn new(name: &str, groups: &[&str]) -> Self {
        Self { name: name.to_owned(), groups: groups.iter().map(ToString::to_string).collect(), ..Self::default() }
    }

    pub fn anonymous() -> Self {
        Self::new(ANONYMOUS, &[UNAUTHENTICATED])
    }

    /// The server itself, when it writes on nobody's behalf.
    pub fn apiserver() -> Self {
        Self::new("system:apiserver", &[MASTERS])
    }

    pub fn admin(name: &str) -> Self {
        Self::new(name, &[MASTERS])
    }

    pub(crate) fn service_account(namespace: &str, name: &str) -> Self {
        let groups = ["system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
        Self::new(&format!("{SERVICE_ACCOUNT_PREFIX}{namespace}:{name}"), &groups)
    }

    /// The namespace and the name, if this is a service account.
    pub(crate) fn as_service_account(&self) -> Option<(&str, &str)> {
        self.name.strip_prefix(SERVICE_ACCOUNT_PREFIX)?.split_once(':')
    }

    pub(crate) fn node(name: &str) -> Self {
        Self::new(&format!("{NODE_PREFIX}{name}"), &[NODES])
    }

    /// The node's name, if this is a node.
    pub fn as_node(&self) -> Option<&str> {
        self.name.strip_prefix(NODE_PREFIX).filter(|_| self.groups.iter().any(|group| group == NODES))
    }

    /// Joins the group of all who have shown who they are, or of all who have not.
    pub(crate) fn authenticated(mut self) -> Self {
        if !self.groups.iter().any(|group| group == AUTHENTICATED || group == UNAUTHENTICATED) {
            self.groups.push(if self.is_anonymous() { UNAUTHENTICATED } else { AUTHENTICATED }.to_owned());
        }
        self
    }

    /// Whether this is one of Coracle's own components, or the server itself.
    pub fn is_component(&self) -> bool {
        self.name.starts_with("system:coracle:") || self.name == "system:apiserver"
    }

    pub fn is_anonymous(&self) -> bool {
        self.name == ANONYMOUS
    }

    pub fn is_privileged(&self) -> bool {
        self.groups.iter().any(|group| group == MASTERS)
    }
}

/// Those to whom the server gives a kubeconfig.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    Admin,
    Scheduler,
    NodeController,
    Controllers,
    Agent,
    /// The informers that components in one process share.
    Informers,
}

impl Identity {
    /// The components that can run as programs of their own.
    pub const COMPONENTS: [Self; 4] = [Self::Scheduler, Self::NodeController, Self::Controllers, Self::Agent];

    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Scheduler => "scheduler",
            Self::NodeController => "node-controller",
            Self::Controllers => "controllers",
            Self::Agent => "agent",
            Self::Informers => "informers",
        }
    }

    pub fn kubeconfig_name(self) -> String {
        if self == Self::Admin { "kubeconfig".to_owned() } else { format!("{}.kubeconfig", self.name()) }
    }

    pub fn user(self) -> User {
        match self {
            Self::Admin => User::admin(self.name()),
            component => User::new(&format!("system:coracle:{}", component.name()), &[]),
        }
    }
}
