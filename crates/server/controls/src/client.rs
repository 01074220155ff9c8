//! The client of a request, as faults and the journal identify it.

use coracle_json::Text;
use coracle_registry::attributes::User;

const COMPONENT_PREFIX: &str = "system:coracle:";
/// The user of a test's own cluster handle, and the program of the kit wherever it runs.
const KIT: (&str, &str) = ("coracle", "coracle-kit");
/// No valid name is longer, and what the controls keep of a request stays small.
const MAX_TEXT_BYTES: usize = 253;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Standing {
    Component,
    Kit,
    Outsider,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Client {
    pub(crate) user: Text,
    pub(crate) program: Text,
    pub(crate) standing: Standing,
}

impl Client {
    pub(crate) fn new(user: &User, agent: &str) -> Self {
        let program = clipped(agent.split(['/', ' ']).next().unwrap_or_default());
        let standing = if user.name.starts_with(COMPONENT_PREFIX) {
            Standing::Component
        } else if user.is_privileged() && (user.name == KIT.0 || program == KIT.1) {
            Standing::Kit
        } else {
            Standing::Outsider
        };
        Self { user: clipped(&user.name), program, standing }
    }

    pub(crate) fn is_called(&self, name: &str) -> bool {
        self.user == name || self.program == name
    }
}

pub(crate) fn clipped(text: &str) -> Text {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}
