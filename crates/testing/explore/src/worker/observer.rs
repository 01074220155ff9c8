//! Reads the cluster's objects straight from the store, and notices when they change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Revision};
use coracle_registry::Registry;
use coracle_registry::catalog::ResourceInfo;
use serde_json::Value;

use super::leader_election::has_leader_annotation;
use crate::baseline::{Baseline, FieldRef};
use crate::state::{self, Observed};

/// These change all the time in a healthy controller, and say nothing about its result. An IPAddress is named by
/// a random address, and only repeats its Service.
const UNTRACKED_KINDS: [&str; 5] = ["ClusterKopfPeering", "Event", "IPAddress", "KopfPeering", "Lease"];

/// The name of a kind in an object's id.
pub(super) fn kind_name(served: &ResourceInfo) -> String {
    let kind = &served.stored;
    if kind.custom { format!("{}.{}", kind.name, kind.resource.group) } else { kind.name.to_string() }
}

pub(super) fn is_tracked(served: &ResourceInfo) -> bool {
    served.is_stored && !UNTRACKED_KINDS.contains(&&*served.kind.name)
}

/// The server wrote these bytes, so they parse.
pub(super) fn read_object(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_default()
}

/// One object as it was last read.
pub(super) struct Entry {
    revision: Revision,
    pub(super) served: Arc<ResourceInfo>,
    pub(super) observed: Observed,
}

/// The objects as they were at the last [`Observer::refresh`].
#[derive(Default)]
pub(super) struct Observer {
    /// By collection and key.
    pub(super) entries: BTreeMap<(Arc<str>, ObjectKey), Entry>,
    changed_at: HashMap<Arc<str>, Revision>,
    read_through: Revision,
    /// How often each field has changed. An object that comes or goes counts under the empty path.
    pub(super) change_counts: BTreeMap<FieldRef, usize>,
    pub(super) secrets: BTreeSet<String>,
}

impl Observer {
    /// Whether the store is as it was at the last refresh.
    pub(super) fn is_current(&self, registry: &Registry) -> bool {
        self.read_through == registry.reader().revision()
    }

    /// Reads what has changed among the kinds that `wants`, and returns whether any compared field has.
    pub(super) fn refresh(&mut self, registry: &Registry, baseline: &Baseline, wants: impl Fn(&str) -> bool) -> bool {
        let reader = registry.reader();
        self.read_through = reader.revision();
        let now = Clock::system().now().unix_seconds() as f64;
        let mut changed = Vec::new();
        let kinds = registry.catalog().snapshot();
        for served in kinds.all().filter(|served| is_tracked(served)) {
            let changed_at = reader.changed_at(&served.collection);
            if self.changed_at.get(&served.collection).copied().unwrap_or_default() == changed_at {
                continue;
            }
            let kind = kind_name(served);
            if !wants(&kind) && kind != "Secret" {
                continue;
            }
            self.changed_at.insert(served.collection.clone(), changed_at);
            for record in reader.all(&served.collection, None) {
                let key = (served.collection.clone(), record.key.clone());
                if self.entries.get(&key).is_some_and(|entry| entry.revision == record.revision) {
                    continue;
                }
                let object = read_object(&record.body.bytes());
                let observed = Observed::new(&kind, &object, now);
                if has_leader_annotation(&object) {
                    continue;
                }
                let data = observed.fields.iter().filter(|(path, _)| state::is_secret_data(&observed.id, path));
                self.secrets.extend(data.map(|(_, value)| value.clone()));
                changed.extend(changed_fields(self.entries.get(&key).map(|entry| &entry.observed), &observed));
                self.entries.insert(key, Entry { revision: record.revision, served: served.clone(), observed });
            }
        }
        let deleted = self.entries.extract_if(.., |(collection, key), _| reader.get(collection, key).is_none());
        changed.extend(deleted.map(|(_, entry)| (entry.observed.id, String::new())));
        changed.retain(|(id, path)| !baseline.ignores(id, "") && !baseline.ignores(id, path));
        changed.iter().for_each(|field| *self.change_counts.entry(field.clone()).or_default() += 1);
        !changed.is_empty()
    }

    /// Makes the next refresh look again, although the store has not changed: more kinds may be wanted.
    pub(super) fn invalidate(&mut self) {
        self.read_through = Revision::default();
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Observed> {
        self.entries.values().map(|entry| &entry.observed)
    }
}

/// How long to sleep between refreshes: briefly while things happen, and longer for a trial that only waits.
pub(super) fn refresh_interval(since_last_change: Duration) -> Duration {
    (since_last_change / 8).clamp(Duration::from_millis(15), Duration::from_millis(200))
}

fn changed_fields(old: Option<&Observed>, new: &Observed) -> Vec<FieldRef> {
    let Some(old) = old else { return vec![(new.id.clone(), String::new())] };
    let paths = BTreeSet::from_iter(old.fields.keys().chain(new.fields.keys()));
    let changed = paths.into_iter().filter(|path| old.fields.get(*path) != new.fields.get(*path));
    changed.map(|path| (new.id.clone(), path.clone())).collect()
}
