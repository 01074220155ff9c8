//! The newest requests, and the permissions that all requests so far have taken.

use std::collections::VecDeque;
use std::sync::Arc;

use coracle_api::{Result, Status};
use coracle_json::{Text, Value};
use coracle_proto::v1::{FaultEffect, JournalEntry};
use coracle_registry::attributes::{Target, Verb};
use foldhash::HashMap;

use crate::client::Client;
use crate::role::Needs;

const MAX_ENTRIES: usize = 20_000;
/// Of all clients together.
const MAX_NEEDS: usize = 100_000;

/// A [`JournalEntry`] whose short names take no allocations.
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
        }
    }
}

#[derive(Default)]
pub(crate) struct Journal {
    entries: VecDeque<Entry>,
    needs: HashMap<Arc<Client>, Needs>,
    need_count: usize,
}

impl Journal {
    pub(crate) fn push(&mut self, entry: Entry) {
        if self.entries.len() == MAX_ENTRIES {
            self.entries.pop_front();
        }
        self.entries.push_back(entry);
    }

    pub(crate) fn need(&mut self, client: &Arc<Client>, verb: Verb, target: &Target) {
        if self.need_count < MAX_NEEDS {
            self.need_count += usize::from(self.needs.entry(client.clone()).or_default().add(verb, target));
        }
    }

    /// Everyone's if `client` is empty. An unknown client is an error, since any check of no entries would pass.
    pub(crate) fn entries(&self, client: &str) -> Result<Vec<JournalEntry>> {
        let is_theirs = |entry: &&Entry| client.is_empty() || entry.user == client || entry.program == client;
        let entries: Vec<JournalEntry> = self.entries.iter().filter(is_theirs).map(Into::into).collect();
        let is_known = client.is_empty() || !entries.is_empty() || self.needs.keys().any(|it| it.is_called(client));
        if is_known { Ok(entries) } else { Err(self.unknown(client)) }
    }

    pub(crate) fn role(&self, client: &str) -> Result<Value> {
        if self.need_count == MAX_NEEDS {
            return Err(Status::bad_request(format_args!("clients have used over {MAX_NEEDS} distinct permissions")));
        }
        let theirs = self.needs.iter().filter(|(each, _)| !client.is_empty() && each.is_called(client));
        let needs = theirs.map(|(_, needs)| needs.clone()).reduce(Needs::join);
        needs.map(|needs| needs.role(client)).ok_or_else(|| self.unknown(client))
    }

    fn unknown(&self, client: &str) -> Status {
        Status::bad_request(format_args!("no client called {client:?} has made a request; {}", self.clients_seen()))
    }

    /// A clause for an error about a client's name.
    pub(crate) fn clients_seen(&self) -> String {
        let mut seen: Vec<&str> = self.needs.keys().flat_map(|each| [&*each.user, &*each.program]).collect();
        seen.retain(|name| !name.is_empty());
        seen.sort_unstable();
        seen.dedup();
        seen.truncate(20);
        format!("the clients so far are {seen:?}")
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;
    use coracle_registry::resources::{PODS, SERVICES};

    use super::*;
    use crate::client::Standing;

    #[test]
    fn the_role_is_whole_after_old_entries_have_gone() {
        let client = Arc::new(Client { user: "ann".into(), program: "op".into(), standing: Standing::Outsider });
        let mut journal = Journal::default();
        for resource in std::iter::once(SERVICES).chain(std::iter::repeat_n(PODS, MAX_ENTRIES)) {
            let [user, program, group, subresource, namespace, name] = Default::default();
            let (verb, code, fault) = (Verb::List, 200, FaultEffect::default());
            let plural = Text::new(&resource.plural);
            journal.push(Entry {
                user,
                program,
                verb,
                group,
                resource: plural,
                subresource,
                namespace,
                name,
                code,
                fault,
            });
            journal.need(&client, Verb::List, &Target::collection(resource, "a"));
        }
        assert_eq!(
            journal.entries("").unwrap().iter().filter(|entry| entry.resource == "pods").count(),
            journal.entries.len()
        );
        let rules = json!([{"apiGroups": [""], "resources": ["pods", "services"], "verbs": ["list"]}]);
        assert_eq!(journal.role("op").unwrap()["rules"], rules);
    }
}
