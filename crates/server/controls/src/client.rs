//! Identifies the client of a request, so that faults and the journal can select requests by client.

use coracle_json::Text;
use coracle_registry::attributes::User;

/// The user name of each of Coracle's own components starts with this.
const COMPONENT_PREFIX: &str = "system:coracle:";
/// The user as which a test's own cluster handle makes its requests.
const KIT_USER: &str = "coracle";
/// The program in the test kit's user agent, whichever cluster the kit connects to.
const KIT_PROGRAM: &str = "coracle-kit";
/// The length of the longest valid Kubernetes name.
const MAX_NAME_BYTES: usize = 253;

/// Decides whether faults and the journal apply to a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ClientKind {
    /// One of Coracle's own components. Only a fault that names it applies to it, and the journal leaves it out.
    Component,
    /// The test kit. No fault applies to it and the journal leaves it out, so that a test can always read the cluster.
    Kit,
    /// Any other client, such as the controller under test or kubectl.
    External,
}

/// The sender of a request.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Client {
    pub(crate) user: Text,
    /// The program in the user agent, such as `kubectl` in `kubectl/v1.34.3 (linux/amd64)`.
    pub(crate) program: Text,
    pub(crate) kind: ClientKind,
}

impl Client {
    pub(crate) fn new(user: &User, user_agent: &str) -> Self {
        let program = truncate_name(user_agent.split(['/', ' ']).next().unwrap_or_default());
        let kind = if user.name.starts_with(COMPONENT_PREFIX) {
            ClientKind::Component
        } else if user.is_privileged() && (user.name == KIT_USER || program == KIT_PROGRAM) {
            ClientKind::Kit
        } else {
            ClientKind::External
        };
        Self { user: truncate_name(&user.name), program, kind }
    }

    /// Returns whether `name` is this client's user or its program.
    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.user == name || self.program == name
    }
}

/// Cuts `text` to the length of the longest valid name, so that an invalid request cannot fill the journal's memory.
pub(crate) fn truncate_name(text: &str) -> Text {
    text[..text.floor_char_boundary(MAX_NAME_BYTES)].into()
}
