//! Serves the kinds that CustomResourceDefinitions make, and keeps the definitions' status.

mod cleanup;
mod sharing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Result, Revision};
use coracle_custom::{DEFINITIONS, Definition, compute_status, has_condition, version_priority};
use coracle_json::{Value, json};
use coracle_kinds::Kind;
use coracle_store::{Filter, Watch, WatchEnd};
use tokio_util::task::AbortOnDropHandle;

pub use self::sharing::share;
use crate::attributes::{Target, Verb, WriteOptions};
use crate::catalog::ResourceInfo;
use crate::dispatch::Registry;
use crate::object::{Metadata, Object};

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Serves the stored definitions before it returns, and gives the task that follows their changes.
pub fn start(registry: Arc<Registry>) -> impl Future<Output = ()> + Send {
    let mut definitions = Definitions::new(registry);
    let changes = definitions.read_all();
    async move { definitions.run(changes).await }
}

struct Definitions {
    registry: Arc<Registry>,
    known: BTreeMap<String, Known>,
    /// The groups in which some status may be out of date.
    unsettled: BTreeSet<String>,
    /// False on a server that does not write.
    cleans_up: bool,
}

#[derive(Default)]
struct Known {
    revision: Revision,
    /// The definition without its versions, which are nearly all of its size.
    outline: Value,
    installed: Option<Installed>,
    cleanup: Option<AbortOnDropHandle<()>>,
}

struct Installed {
    definition: Arc<Definition>,
    names: Value,
    since: Revision,
    served: Vec<Arc<ResourceInfo>>,
}

fn group_of(name: &str) -> &str {
    name.split_once('.').map_or("", |(_, group)| group)
}

impl Definitions {
    fn new(registry: Arc<Registry>) -> Self {
        Self { registry, known: BTreeMap::new(), unsettled: BTreeSet::new(), cleans_up: true }
    }

    async fn run(&mut self, mut changes: Watch) {
        loop {
            self.settle().await;
            let clock = Clock::system();
            tokio::select! {
                change = changes.next() => match change {
                    Ok(event) => self.read(&event.record.key.name),
                    Err(WatchEnd::Lagged) => changes = self.read_all(),
                    Err(WatchEnd::Closed) => return,
                },
                () = clock.sleep(RETRY_DELAY), if !self.unsettled.is_empty() => {}
            }
        }
    }

    fn read_all(&mut self) -> Watch {
        let (listing, changes) = self.registry.reader().list_and_watch(&DEFINITIONS.to_string(), Filter::default());
        let names: BTreeSet<String> =
            listing.items.iter().map(|record| record.key.name.clone()).chain(self.known.keys().cloned()).collect();
        names.iter().for_each(|name| self.read(name));
        changes
    }

    fn stored(&self, name: &str) -> Option<Object> {
        self.registry.reader().get(&DEFINITIONS.to_string(), &ObjectKey::cluster(name)).map(Object)
    }

    /// Catches up with the newest state of one definition.
    fn read(&mut self, name: &str) {
        let stored = self.stored(name);
        if stored.as_ref().map(Object::revision) == self.known.get(name).map(|known| known.revision) {
            return;
        }
        self.unsettled.insert(group_of(name).to_owned());
        match stored.and_then(|stored| Some((stored.revision(), stored.value().ok()?))) {
            Some((revision, crd)) => self.adopt(revision, crd),
            None => {
                if self.known.remove(name).is_some_and(|gone| gone.installed.is_some()) {
                    self.publish();
                    self.registry.storage().end_watches(name);
                }
            }
        }
    }

    fn adopt(&mut self, revision: Revision, mut crd: Value) {
        let (name, terminating) = (crd.name().to_owned(), crd.deletion_time().is_some());
        let Known { mut cleanup, installed: before, outline, .. } = self.known.remove(&name).unwrap_or_default();
        // A definition's name is its collection's, and must never give it a built-in kind's objects.
        let shadows =
            self.registry.catalog().snapshot().all().any(|each| !each.kind.custom && *each.collection == name);
        let (names, was_served) = (&crd["status"]["acceptedNames"], before.is_some());
        let same = before.filter(|before| {
            *before.definition.spec() == crd["spec"] && before.names == *names && outline.uid() == crd.uid()
        });
        let changed = same.is_none();
        // Until this moment, writes have been defaulted by the schema that this one replaces.
        let since = if was_served { self.registry.reader().revision() } else { revision };
        let built = || Some((Arc::new(Definition::new(&crd).ok()?), since));
        let built = same.map(|same| (same.definition, same.since)).or_else(built);
        let is_established = has_condition(&crd, "Established");
        let is_served = !shadows && (is_established || has_condition(&crd, "NamesAccepted"));
        let installed = built.filter(|_| is_served).map(|(definition, since)| {
            let serve = |kind| {
                Arc::new(ResourceInfo {
                    is_discoverable: is_established,
                    ..serve(&definition, kind, since, terminating)
                })
            };
            let served = definition.kinds().into_iter().map(serve).collect();
            Installed { definition, names: names.clone(), since, served }
        });
        if changed || !terminating {
            cleanup = None;
        }
        if terminating && cleanup.is_none() && self.cleans_up {
            let stored = installed
                .as_ref()
                .map(|own| Arc::new(serve(&own.definition, own.definition.stored_kind(), own.since, true)));
            let task = cleanup::run(self.registry.clone(), name.clone(), crd.uid().to_owned(), stored);
            cleanup = Some(AbortOnDropHandle::new(tokio::spawn(task)));
        }
        let differs = changed
            || terminating != outline.deletion_time().is_some()
            || is_established != has_condition(&outline, "Established");
        crd["spec"]["versions"].take();
        self.known.insert(name.clone(), Known { revision, outline: crd, installed, cleanup });
        if differs {
            self.publish();
        }
        if changed && was_served {
            self.registry.storage().end_watches(&name);
        }
    }

    fn publish(&self) {
        let installed = self.known.values().filter_map(|known| known.installed.as_ref());
        let mut all: Vec<Arc<ResourceInfo>> =
            installed.flat_map(|installed| installed.served.iter().cloned()).collect();
        all.sort_by_cached_key(|each| {
            (each.kind.resource.group.clone(), version_priority(&each.kind.resource.version))
        });
        self.registry.catalog().set_custom(all);
    }

    async fn settle(&mut self) {
        for group in std::mem::take(&mut self.unsettled) {
            let members: Vec<String> = self.known.keys().filter(|name| group_of(name) == group).cloned().collect();
            // One definition's new names can free those that another is waiting for.
            while self.settle_each(&members).await {}
        }
    }

    /// Whether it wrote.
    async fn settle_each(&mut self, group: &[String]) -> bool {
        let mut wrote = false;
        for name in group {
            wrote |= self.settle_one(name, group).await.unwrap_or_else(|error| {
                tracing::debug!(%name, %error, "cannot write a definition's status yet");
                self.unsettled.insert(group_of(name).to_owned());
                false
            });
        }
        wrote
    }

    async fn settle_one(&mut self, name: &str, group: &[String]) -> Result<bool> {
        self.read(name);
        let Some(known) = self.known.get(name) else { return Ok(false) };
        let others = group.iter().filter(|other| *other != name).filter_map(|other| self.known.get(other));
        let others: Vec<Value> = others
            .map(|other| json!({"status": {"acceptedNames": other.outline["status"]["acceptedNames"]}}))
            .collect();
        let status = compute_status(&known.outline, &others, self.registry.clock().now());
        if status == known.outline["status"] {
            return Ok(false);
        }
        let Some(stored) = self.stored(name).filter(|stored| stored.revision() == known.revision) else {
            return Ok(false);
        };
        let mut crd = stored.value()?;
        crd["status"] = status;
        // The kind is served first, so that a client which sees it established can use it.
        let registry = self.registry.clone();
        let establishing = registry.catalog().establishing.write().await;
        self.adopt(stored.revision(), crd.clone());
        let written = write_status(&registry, crd).await;
        drop(establishing);
        if let Some(known) = self.known.get_mut(name) {
            // After a failure, what is known is ahead of the store, and has to be read again.
            known.revision = written.as_ref().map_or(Revision(0), Object::revision);
        }
        written.map(|_| true)
    }
}

fn serve(definition: &Arc<Definition>, kind: Kind, since: Revision, terminating: bool) -> ResourceInfo {
    let current_since = if definition.defaults_status() { Revision(u64::MAX) } else { since };
    let published_schema = definition.openapi_schema(&kind.resource.version);
    let plain = ResourceInfo::new(kind, definition.stored_kind());
    ResourceInfo { current_since, published_schema, definition: Some(definition.clone()), terminating, ..plain }
}

async fn write_status(registry: &Registry, crd: Value) -> Result<Object> {
    let request =
        registry.internal_request(Verb::Update, Target::object(DEFINITIONS, crd.key()).with_subresource("status"))?;
    Ok(registry.update(&request, crd.into(), &WriteOptions::own()).await?.object)
}
