//! Records the newest requests of external clients, and the permissions that all their requests have needed.

use std::collections::VecDeque;
use std::sync::Arc;

use coracle_api::{Result, Status, Time};
use coracle_json::{Text, Value};
use coracle_proto::v1::{FaultEffect, JournalEntry};
use coracle_registry::attributes::{Target, Verb};
use coracle_registry::request::ExtraPermission;
use foldhash::HashMap;

use crate::client::Client;
use crate::role::Permissions;

/// Beyond this many entries, each new entry replaces the oldest.
const MAX_ENTRIES: usize = 20_000;
/// The limit on distinct permissions, counted over all clients together.
const MAX_PERMISSIONS: usize = 100_000;
const MAX_LISTED_CLIENTS: usize = 20;

/// One request. Unlike a [`JournalEntry`], it stores short names without allocating.
pub(crate) struct Entry {
    pub(crate) user: Text,
    pub(crate) program: Text,
    pub(crate) verb: Verb,
    pub(crate) group: Text,
    pub(crate) resource: Text,
    pub(crate) subresource: Text,
    pub(crate) namespace: Text,
    pub(crate) name: Text,
    pub(crate) code: u16,
    pub(crate) fault: FaultEffect,
    pub(crate) time: Time,
    pub(crate) message: Text,
}

impl From<&Entry> for JournalEntry {
    fn from(entry: &Entry) -> Self {
        Self {
            user: entry.user.to_string(),
            program: entry.program.to_string(),
            verb: entry.verb.name().to_owned(),
            group: entry.group.to_string(),
            resource: entry.resource.to_string(),
            subresource: entry.subresource.to_string(),
            namespace: entry.namespace.to_string(),
            name: entry.name.to_string(),
            code: entry.code.into(),
            fault: entry.fault.into(),
            time: entry.time.micros(),
            message: entry.message.to_string(),
        }
    }
}

/// The requests and permissions of one server's external clients.
#[derive(Default)]
pub(crate) struct Journal {
    entries: VecDeque<Entry>,
    /// These are kept apart from `entries`, so that a derived role also covers requests whose entries were evicted.
    permissions: HashMap<Arc<Client>, Permissions>,
    permission_count: usize,
}

impl Journal {
    pub(crate) fn push(&mut self, entry: Entry) {
        if self.entries.len() == MAX_ENTRIES {
            // The entries would otherwise rotate through the spare capacity too, and make all of it resident.
            self.entries.shrink_to_fit();
            self.entries.pop_front();
        }
        self.entries.push_back(entry);
    }

    /// Notes that `client` needs the permission for this request, whether or not the request is then allowed.
    pub(crate) fn record_permission(&mut self, client: &Arc<Client>, verb: Verb, target: &Target) {
        if self.permission_count < MAX_PERMISSIONS {
            self.permission_count += usize::from(self.permissions.entry(client.clone()).or_default().add(verb, target));
        }
    }

    /// Notes a permission that `client` needs because of what it writes.
    pub(crate) fn record_extra_permission(&mut self, client: &Arc<Client>, permission: ExtraPermission) {
        if self.permission_count < MAX_PERMISSIONS {
            self.permission_count +=
                usize::from(self.permissions.entry(client.clone()).or_default().add_extra(permission));
        }
    }

    /// Notes that `client` has created an object under a name of its own choice, or has found that name taken.
    pub(crate) fn record_named_create(&mut self, client: &Arc<Client>, target: &Target) {
        if let Some(permissions) = self.permissions.get_mut(client) {
            permissions.add_named_create(target);
        }
    }

    /// Returns the entries of `client`, or of all clients if it is empty. An unknown client is an error, because a
    /// test that mistypes the name would otherwise check an empty list and pass.
    pub(crate) fn entries(&self, client: &str) -> Result<Vec<JournalEntry>> {
        let is_from_client = |entry: &&Entry| client.is_empty() || entry.user == client || entry.program == client;
        let entries: Vec<JournalEntry> = self.entries.iter().filter(is_from_client).map(Into::into).collect();
        let is_known =
            client.is_empty() || !entries.is_empty() || self.permissions.keys().any(|it| it.has_name(client));
        if is_known { Ok(entries) } else { Err(self.unknown_client_error(client)) }
    }

    /// Returns the Role or ClusterRole that `client` needs.
    pub(crate) fn role(&self, client: &str) -> Result<Value> {
        if self.permission_count == MAX_PERMISSIONS {
            return Err(Status::bad_request(format_args!(
                "clients have used over {MAX_PERMISSIONS} distinct permissions"
            )));
        }
        let matching = self.permissions.iter().filter(|(each, _)| !client.is_empty() && each.has_name(client));
        let permissions = matching.map(|(_, permissions)| permissions.clone()).reduce(Permissions::union);
        permissions.map(|permissions| permissions.to_role(client)).ok_or_else(|| self.unknown_client_error(client))
    }

    fn unknown_client_error(&self, client: &str) -> Status {
        Status::bad_request(format_args!("no client called {client:?} has made a request; {}", self.clients_seen()))
    }

    /// Returns a clause that lists the known clients, for an error about a client's name.
    pub(crate) fn clients_seen(&self) -> String {
        let mut seen: Vec<&str> = self.permissions.keys().flat_map(|each| [&*each.user, &*each.program]).collect();
        seen.retain(|name| !name.is_empty());
        seen.sort_unstable();
        seen.dedup();
        seen.truncate(MAX_LISTED_CLIENTS);
        format!("the clients so far are {seen:?}")
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;
    use coracle_registry::resources::{PODS, SERVICES};

    use super::*;
    use crate::client::ClientKind;

    #[test]
    fn the_role_covers_requests_whose_entries_were_evicted() {
        let client = Arc::new(Client { user: "ann".into(), program: "op".into(), kind: ClientKind::External });
        let mut journal = Journal::default();
        for resource in std::iter::once(SERVICES).chain(std::iter::repeat_n(PODS, MAX_ENTRIES)) {
            journal.push(Entry {
                user: Text::default(),
                program: Text::default(),
                verb: Verb::List,
                group: Text::default(),
                resource: Text::new(&resource.plural),
                subresource: Text::default(),
                namespace: Text::default(),
                name: Text::default(),
                code: 200,
                fault: FaultEffect::default(),
                time: Time::default(),
                message: Text::default(),
            });
            journal.record_permission(&client, Verb::List, &Target::collection(resource, "a"));
        }
        assert_eq!(
            journal.entries("").unwrap().iter().filter(|entry| entry.resource == "pods").count(),
            journal.entries.len()
        );
        let rules = json!([{"apiGroups": [""], "resources": ["pods", "services"], "verbs": ["list"]}]);
        assert_eq!(journal.role("op").unwrap()["rules"], rules);
    }
}
