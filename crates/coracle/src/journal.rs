//! An entry of the journal, which is the API server's record of its clients' requests.

use coracle_proto::v1::{self, FaultEffect};

/// One request for a resource, as [`Controls::journal`](crate::Controls::journal) returns it.
///
/// A field that does not apply to the request is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JournalEntry {
    /// The user who sent the request.
    pub user: String,
    /// The program in the user agent, such as `kubectl`.
    pub program: String,
    /// The RBAC verb: `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The API group, which is empty for the core group.
    pub group: String,
    /// The resource's plural name, such as `pods`.
    pub resource: String,
    /// The subresource, such as `status`.
    pub subresource: String,
    /// The namespace that the request was for.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The HTTP status code, for gRPC calls too. It is 0 if the client disconnected before the response.
    pub code: u16,
    /// The fault that was injected into the request, named as on the command line: `conflict`, `lost-reply` and so on.
    pub fault: Option<String>,
}

impl JournalEntry {
    pub(crate) fn from_proto(entry: v1::JournalEntry) -> Self {
        let fault = Some(entry.fault()).filter(|effect| *effect != FaultEffect::Unspecified);
        let fault = fault
            .map(|effect| effect.as_str_name().trim_start_matches("FAULT_EFFECT_").to_lowercase().replace('_', "-"));
        let v1::JournalEntry { user, program, verb, group, resource, subresource, namespace, name, code, .. } = entry;
        let code = code.try_into().unwrap_or_default();
        Self { user, program, verb, group, resource, subresource, namespace, name, code, fault }
    }
}
