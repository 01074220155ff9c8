//! The CustomResourceDefinition controller. It adds custom kinds to the catalog, and maintains the status of each
//! definition.

mod finalizer;
mod names;
mod sharing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Result, Revision};
use coracle_custom::{DEFINITIONS, Definition, compute_status, has_condition, version_priority};
use coracle_json::Value;
use coracle_kinds::Kind;
use coracle_store::{Filter, Watch, WatchEnd};
use tokio_util::task::AbortOnDropHandle;

use self::names::AcceptedNames;
pub use self::sharing::share;
use crate::attributes::{Target, Verb, WriteOptions};
use crate::catalog::ResourceInfo;
use crate::dispatch::Registry;
use crate::object::{Metadata, Object};

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Installs the stored definitions in the catalog, and returns the future that watches them for changes.
pub fn start(registry: Arc<Registry>) -> impl Future<Output = ()> + Send {
    let mut controller = DefinitionController::new(registry);
    let changes = controller.relist();
    async move { controller.run(changes).await }
}

struct DefinitionController {
    registry: Arc<Registry>,
    known: BTreeMap<String, DefinitionState>,
    accepted_names: AcceptedNames,
    /// The definitions whose status may be out of date.
    dirty: BTreeSet<String>,
    /// The definitions that want a name which another has. A change in their group may free it.
    conflicting: BTreeSet<String>,
    /// Whether this server deletes the objects of terminating definitions. Only the leader does.
    runs_finalizer: bool,
}

#[derive(Default)]
struct DefinitionState {
    revision: Revision,
    /// The definition without its versions, which are nearly all of its size.
    without_versions: Value,
    installed: Option<InstalledDefinition>,
    cleanup: Option<AbortOnDropHandle<()>>,
}

/// The compiled form of a definition whose resources are in the catalog.
struct InstalledDefinition {
    definition: Arc<Definition>,
    names: Value,
    since: Revision,
    served: Vec<Arc<ResourceInfo>>,
}

fn group_of(name: &str) -> &str {
    name.split_once('.').map_or("", |(_, group)| group)
}

impl DefinitionController {
    fn new(registry: Arc<Registry>) -> Self {
        Self {
            registry,
            known: BTreeMap::new(),
            accepted_names: AcceptedNames::default(),
            dirty: BTreeSet::new(),
            conflicting: BTreeSet::new(),
            runs_finalizer: true,
        }
    }

    async fn run(&mut self, mut changes: Watch) {
        loop {
            self.sync_dirty().await;
            let clock = Clock::system();
            tokio::select! {
                change = changes.next() => match change {
                    Ok(event) => self.refresh(&event.record.key.name),
                    Err(WatchEnd::Lagged) => changes = self.relist(),
                    Err(WatchEnd::Closed) => return,
                },
                () = clock.sleep(RETRY_DELAY), if !self.dirty.is_empty() => {}
            }
        }
    }

    /// Refreshes every stored or known definition, and returns a watch of later changes.
    fn relist(&mut self) -> Watch {
        let (listing, changes) = self.registry.reader().list_and_watch(&DEFINITIONS.to_string(), Filter::default());
        let names: BTreeSet<String> =
            listing.items.iter().map(|record| record.key.name.clone()).chain(self.known.keys().cloned()).collect();
        names.iter().for_each(|name| self.refresh(name));
        changes
    }

    fn stored(&self, name: &str) -> Option<Object> {
        self.registry.reader().get(&DEFINITIONS.to_string(), &ObjectKey::cluster(name)).map(Object)
    }

    /// Reads one definition from the store, and installs or removes it if it has changed.
    fn refresh(&mut self, name: &str) {
        let stored = self.stored(name);
        if stored.as_ref().map(Object::revision) == self.known.get(name).map(|known| known.revision) {
            return;
        }
        self.mark_dirty(name);
        match stored.and_then(|stored| Some((stored.revision(), stored.value().ok()?))) {
            Some((revision, crd)) => self.install(revision, crd),
            None => {
                self.conflicting.remove(name);
                if self.forget(name).is_some_and(|gone| gone.installed.is_some()) {
                    self.update_catalog();
                    self.registry.storage().end_watches(name);
                    self.registry.storage().compact(name);
                }
            }
        }
    }

    fn forget(&mut self, name: &str) -> Option<DefinitionState> {
        self.known.remove(name).inspect(|known| self.accepted_names.remove(name, &known.without_versions))
    }

    /// Updates the catalog for a new state of a definition, and starts its finalizer if it is terminating.
    fn install(&mut self, revision: Revision, mut crd: Value) {
        let name = crd.name().to_owned();
        let terminating = crd.deletion_time().is_some();
        let DefinitionState { mut cleanup, installed: before, without_versions, .. } =
            self.forget(&name).unwrap_or_default();
        // A definition's name is also the name of its collection. If a built-in kind has that collection, serving the
        // definition would expose the built-in objects.
        let shadows_builtin =
            self.registry.catalog().snapshot().of_collection(&name).iter().any(|each| !each.kind.custom);
        let names = &crd["status"]["acceptedNames"];
        let was_served = before.is_some();
        let same = before.filter(|before| {
            *before.definition.spec() == crd["spec"] && before.names == *names && without_versions.uid() == crd.uid()
        });
        let changed = same.is_none();
        // Objects that were written up to this revision were defaulted with the previous schema.
        let since = if was_served { self.registry.reader().revision() } else { revision };
        let built = || Some((Arc::new(Definition::new(&crd, self.registry.profile()).ok()?), since));
        let built = same.map(|same| (same.definition, same.since)).or_else(built);
        let is_established = has_condition(&crd, "Established");
        let is_served = !shadows_builtin && (is_established || has_condition(&crd, "NamesAccepted"));
        let installed = built.filter(|_| is_served).map(|(definition, since)| {
            let serve = |kind| {
                Arc::new(ResourceInfo {
                    is_discoverable: is_established,
                    ..resource_info(&definition, kind, since, terminating)
                })
            };
            let served = definition.kinds().into_iter().map(serve).collect();
            InstalledDefinition { definition, names: names.clone(), since, served }
        });
        if changed || !terminating {
            cleanup = None;
        }
        if terminating && cleanup.is_none() && self.runs_finalizer {
            let stored = installed
                .as_ref()
                .map(|own| Arc::new(resource_info(&own.definition, own.definition.stored_kind(), own.since, true)));
            let task = finalizer::run(self.registry.clone(), name.clone(), crd.uid().to_owned(), stored);
            cleanup = Some(AbortOnDropHandle::new(tokio::spawn(task)));
        }
        let differs = changed
            || terminating != without_versions.deletion_time().is_some()
            || is_established != has_condition(&without_versions, "Established");
        if has_condition(&crd, "NamesAccepted") {
            self.conflicting.remove(&name);
        } else {
            self.conflicting.insert(name.clone());
        }
        crd["spec"]["versions"].take();
        let changes_catalog = differs && (was_served || installed.is_some());
        self.accepted_names.add(&name, &crd);
        self.known.insert(name.clone(), DefinitionState { revision, without_versions: crd, installed, cleanup });
        if changes_catalog {
            self.update_catalog();
        }
        if changed && was_served {
            self.registry.storage().end_watches(&name);
        }
    }

    fn update_catalog(&self) {
        let installed = self.known.values().filter_map(|known| known.installed.as_ref());
        let mut all: Vec<&Arc<ResourceInfo>> = installed.flat_map(|installed| &installed.served).collect();
        all.sort_by_cached_key(|&each| (&each.kind.resource.group, version_priority(&each.kind.resource.version)));
        self.registry.catalog().set_custom(all.into_iter().cloned().collect());
    }

    /// Marks a definition that has changed, and those that may be waiting for one of its names.
    fn mark_dirty(&mut self, name: &str) {
        self.dirty.insert(name.to_owned());
        self.dirty.extend(self.conflicting.iter().filter(|other| group_of(other) == group_of(name)).cloned());
    }

    /// Updates the status of each dirty definition. Those whose write fails stay dirty.
    async fn sync_dirty(&mut self) {
        let mut failed = BTreeSet::new();
        while let Some(name) = self.dirty.pop_first() {
            if failed.contains(&name) {
                continue;
            }
            match self.sync_status(&name).await {
                Ok(true) => self.mark_dirty(&name),
                Ok(false) => {}
                Err(error) => {
                    tracing::debug!(%name, %error, "cannot write a definition's status yet");
                    failed.insert(name);
                }
            }
        }
        self.dirty = failed;
    }

    /// Writes one definition's status if it is out of date, and returns whether it did.
    async fn sync_status(&mut self, name: &str) -> Result<bool> {
        self.refresh(name);
        let Some(known) = self.known.get(name) else { return Ok(false) };
        let rivals = self.accepted_names.rivals(name, &known.without_versions).into_iter();
        let others: Vec<&Value> = rivals.filter_map(|rival| Some(&self.known.get(rival)?.without_versions)).collect();
        let status = compute_status(&known.without_versions, &others, self.registry.clock().now());
        if status == known.without_versions["status"] {
            return Ok(false);
        }
        let Some(stored) = self.stored(name).filter(|stored| stored.revision() == known.revision) else {
            return Ok(false);
        };
        let mut crd = stored.value()?;
        crd["status"] = status;
        // The kind is installed before the status is written, so that a client which sees it established can use it.
        let registry = self.registry.clone();
        let establishing = registry.catalog().establishing.write().await;
        self.install(stored.revision(), crd.clone());
        let written = write_status(&registry, crd).await;
        drop(establishing);
        if let Some(known) = self.known.get_mut(name) {
            // After a failed write, the cached state is ahead of the store. Revision 0 forces it to be read again.
            known.revision = written.as_ref().map_or(Revision(0), Object::revision);
        }
        written.map(|_| true)
    }
}

fn resource_info(definition: &Arc<Definition>, kind: Kind, since: Revision, terminating: bool) -> ResourceInfo {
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
