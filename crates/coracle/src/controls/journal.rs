//! What clients have asked for.

use coracle_proto::v1::server_control_client::ServerControlClient;
use coracle_proto::v1::{self, DeriveRoleRequest, FaultEffect, ReadJournalRequest};

use crate::{Controls, Result};

/// One request for a resource. A part that the request did not have is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JournalEntry {
    /// The user who asked.
    pub user: String,
    /// The program in the user agent, such as `kubectl`.
    pub program: String,
    /// As in a role: `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The API group, which is empty for the core group.
    pub group: String,
    /// The plural, such as `pods`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The namespace that the request was for.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The HTTP status code, for gRPC calls too. 0 if the client left before the answer.
    pub code: u16,
    /// The fault that struck the request, named as on the command line: `conflict`, `lost-reply` and so on.
    pub fault: Option<String>,
}

fn entry(sent: v1::JournalEntry) -> JournalEntry {
    let fault = Some(sent.fault()).filter(|effect| *effect != FaultEffect::Unspecified);
    let fault =
        fault.map(|effect| effect.as_str_name().trim_start_matches("FAULT_EFFECT_").to_lowercase().replace('_', "-"));
    let v1::JournalEntry { user, program, verb, group, resource, subresource, namespace, name, code, .. } = sent;
    let code = code.try_into().unwrap_or_default();
    JournalEntry { user, program, verb, group, resource, subresource, namespace, name, code, fault }
}

impl Controls {
    /// A client's requests in the order of their answers, refused ones too. The cluster keeps the last 20,000 in all.
    ///
    /// `client` is a user name, the program in a user agent, or empty for everyone. The kit's own requests and those of
    /// Coracle's components are left out. A client that has made no request is an error.
    pub async fn journal(&self, client: &str) -> Result<Vec<JournalEntry>> {
        let request = ReadJournalRequest { client: client.to_owned() };
        let mut chunks = ServerControlClient::new(self.transport()).read_journal(request).await?.into_inner();
        let mut entries = Vec::new();
        while let Some(chunk) = chunks.message().await? {
            entries.extend(chunk.entries.into_iter().map(entry));
        }
        Ok(entries)
    }

    /// The smallest role that allows every request that the client has ever made here, as YAML.
    ///
    /// It is a Role if they were all in one namespace, and otherwise a ClusterRole. Its name is `CLIENT-minimal`.
    pub async fn rbac(&self, client: &str) -> Result<String> {
        let request = DeriveRoleRequest { client: client.to_owned() };
        Ok(ServerControlClient::new(self.transport()).derive_role(request).await?.into_inner().yaml)
    }
}
