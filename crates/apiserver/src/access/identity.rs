//! Users, and those of them that a cluster has from its start.

use serde::{Deserialize, Serialize};

const MASTERS: &str = "system:masters";
const ANONYMOUS: &str = "system:anonymous";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) groups: Vec<String>,
}

impl User {
    pub(crate) fn anonymous() -> Self {
        Self { name: ANONYMOUS.to_owned(), groups: vec!["system:unauthenticated".to_owned()] }
    }

    /// The server itself, when it writes on nobody's behalf.
    pub(crate) fn apiserver() -> Self {
        Self { name: "system:apiserver".to_owned(), groups: vec![MASTERS.to_owned()] }
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.name == ANONYMOUS
    }

    pub(crate) fn is_privileged(&self) -> bool {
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

    pub(crate) fn kubeconfig_name(self) -> String {
        if self == Self::Admin { "kubeconfig".to_owned() } else { format!("{}.kubeconfig", self.name()) }
    }

    pub(crate) fn user(self) -> User {
        let name = if self == Self::Admin { self.name().to_owned() } else { format!("system:coracle:{}", self.name()) };
        User { name, groups: vec![MASTERS.to_owned(), "system:authenticated".to_owned()] }
    }
}
