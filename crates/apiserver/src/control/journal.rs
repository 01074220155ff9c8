//! The newest requests, and the permissions that all requests so far have taken.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use coracle_api::{Result, Status};
use coracle_json::Value;
use coracle_proto::v1::JournalEntry;

use super::role::Needs;
use super::visit::Client;
use crate::registry::{Target, Verb};

const MOST_ENTRIES: usize = 20_000;
/// Of all clients together.
const MOST_NEEDS: usize = 100_000;

#[derive(Default)]
pub(super) struct Journal {
    entries: VecDeque<JournalEntry>,
    needs: HashMap<Arc<Client>, Needs>,
    need_count: usize,
}

impl Journal {
    pub(super) fn push(&mut self, entry: JournalEntry) {
        if self.entries.len() == MOST_ENTRIES {
            self.entries.pop_front();
        }
        self.entries.push_back(entry);
    }

    pub(super) fn need(&mut self, client: &Arc<Client>, verb: Verb, target: &Target) {
        if self.need_count < MOST_NEEDS {
            self.need_count += usize::from(self.needs.entry(client.clone()).or_default().add(verb, target));
        }
    }

    /// Everyone's if `client` is empty.
    pub(super) fn entries(&self, client: &str) -> Vec<JournalEntry> {
        let is_theirs = |entry: &&JournalEntry| client.is_empty() || entry.user == client || entry.program == client;
        self.entries.iter().filter(is_theirs).cloned().collect()
    }

    pub(super) fn role(&self, client: &str) -> Result<Value> {
        if self.need_count == MOST_NEEDS {
            return Err(Status::bad_request(format_args!("clients have used over {MOST_NEEDS} distinct permissions")));
        }
        let theirs = self.needs.iter().filter(|(each, _)| !client.is_empty() && each.is_called(client));
        theirs.map(|(_, needs)| needs.clone()).reduce(Needs::join).map(|needs| needs.role(client)).ok_or_else(|| {
            let mut seen: Vec<&str> = self.needs.keys().flat_map(|each| [&*each.user, &*each.program]).collect();
            seen.retain(|name| !name.is_empty());
            seen.sort_unstable();
            seen.dedup();
            seen.truncate(20);
            Status::bad_request(format_args!("no client called {client:?} has made a request; these have: {seen:?}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::super::visit::Standing;
    use super::*;
    use crate::registry::{PODS, SERVICES};

    #[test]
    fn the_role_is_whole_after_old_entries_have_gone() {
        let client = Arc::new(Client { user: "ann".into(), program: "op".into(), standing: Standing::Outsider });
        let mut journal = Journal::default();
        for resource in std::iter::once(SERVICES).chain(std::iter::repeat_n(PODS, MOST_ENTRIES)) {
            journal.push(JournalEntry { resource: resource.plural.to_string(), ..Default::default() });
            journal.need(&client, Verb::List, &Target::collection(resource, "a"));
        }
        assert_eq!(journal.entries("").iter().filter(|entry| entry.resource == "pods").count(), journal.entries.len());
        let rules = json!([{"apiGroups": [""], "resources": ["pods", "services"], "verbs": ["list"]}]);
        assert_eq!(journal.role("op").unwrap()["rules"], rules);
    }
}
