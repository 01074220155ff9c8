//! Authenticated users, and the built-in identities that every cluster has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The key in a user's `extra` that identifies the credential with which they authenticated.
pub(crate) const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";
const MASTERS: &str = "system:masters";
const ANONYMOUS: &str = "system:anonymous";
const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const NODES: &str = "system:nodes";
const NODE_PREFIX: &str = "system:node:";
const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";

/// A user with their groups. It serializes as Kubernetes' UserInfo.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    /// The user name that RBAC subjects refer to.
    #[serde(rename = "username", alias = "user")]
    pub name: String,
    /// An identifier that distinguishes users who had the same name at different times. It may be empty.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// The groups that the user belongs to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// Further information from the authenticator.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Vec<String>>,
}

impl User {
    /// Returns a user without a uid or extra fields.
    pub fn new(name: &str, groups: &[&str]) -> Self {
        Self { name: name.to_owned(), groups: groups.iter().map(ToString::to_string).collect(), ..Self::default() }
    }

    /// Returns the user of a request without credentials.
    pub fn anonymous() -> Self {
        Self::new(ANONYMOUS, &[UNAUTHENTICATED])
    }

    /// Returns the user of the requests that the API server makes on its own behalf.
    pub fn apiserver() -> Self {
        Self::new("system:apiserver", &[MASTERS])
    }

    /// Returns a user in the `system:masters` group.
    pub fn admin(name: &str) -> Self {
        Self::new(name, &[MASTERS])
    }

    pub(crate) fn service_account(namespace: &str, name: &str) -> Self {
        let groups = ["system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
        Self::new(&format!("{SERVICE_ACCOUNT_PREFIX}{namespace}:{name}"), &groups)
    }

    /// Returns the namespace and the name of the service account, if this user is one.
    pub(crate) fn as_service_account(&self) -> Option<(&str, &str)> {
        self.name.strip_prefix(SERVICE_ACCOUNT_PREFIX)?.split_once(':')
    }

    /// Returns the node of the pod to which a service account's token is bound.
    pub(crate) fn associated_node(&self) -> Option<&str> {
        let [node] = &self.extra.get("authentication.kubernetes.io/node-name")?[..] else { return None };
        self.as_service_account().map(|_| node.as_str())
    }

    /// Returns the node whose user name this is, whatever the user's groups.
    pub(crate) fn node_name(&self) -> Option<&str> {
        self.name.strip_prefix(NODE_PREFIX)
    }

    pub(crate) fn node(name: &str) -> Self {
        Self::new(&format!("{NODE_PREFIX}{name}"), &[NODES])
    }

    /// The node's name, if this is a node.
    pub fn as_node(&self) -> Option<&str> {
        self.node_name().filter(|_| self.groups.iter().any(|group| group == NODES))
    }

    /// Adds the group `system:authenticated`, or `system:unauthenticated` for the anonymous user, unless the user has
    /// one of them.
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

    /// Whether this is `system:anonymous`.
    pub fn is_anonymous(&self) -> bool {
        self.name == ANONYMOUS
    }

    /// Whether the user is in `system:masters`, whose members are authorized for everything.
    pub fn is_privileged(&self) -> bool {
        self.groups.iter().any(|group| group == MASTERS)
    }
}

/// A built-in identity for which the server issues credentials.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// The cluster's administrator, who is in `system:masters`.
    Admin,
    /// The scheduler.
    Scheduler,
    /// The node controller.
    NodeController,
    /// The controller manager.
    Controllers,
    /// The agent that runs nodes.
    Agent,
    /// The informers that components in one process share.
    Informers,
}

impl Identity {
    /// The components that can run as programs of their own.
    pub const COMPONENTS: [Self; 4] = [Self::Scheduler, Self::NodeController, Self::Controllers, Self::Agent];

    /// Returns the short name, which is part of the user name and of the kubeconfig's file name.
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

    /// Returns the file name of this identity's kubeconfig.
    pub fn kubeconfig_name(self) -> String {
        if self == Self::Admin { "kubeconfig".to_owned() } else { format!("{}.kubeconfig", self.name()) }
    }

    /// Returns the user that this identity authenticates as.
    pub fn user(self) -> User {
        match self {
            Self::Admin => User::admin(self.name()),
            component => User::new(&format!("system:coracle:{}", component.name()), &[]),
        }
    }
}
