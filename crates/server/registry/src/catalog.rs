//! The kinds that are served now.

mod outline;
mod posted;

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use coracle_api::{ResourceId, Revision};
use coracle_custom::Definition;
use coracle_json::Value;
use coracle_kinds::{Kind, Subresource};
use coracle_schema::{Schema, builtin};
use coracle_store::Summary;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::object;
use crate::registry::Verb;

/// A kind, with what the registry needs to store it.
pub(crate) struct Served {
    pub(crate) kind: Kind,
    /// The kind in whose form its objects are stored.
    pub(crate) stored: Kind,
    pub(crate) collection: Arc<str>,
    pub(crate) api_version: String,
    /// False for a kind that is only posted and answered, or computed when it is read.
    pub(crate) is_stored: bool,
    /// An object written after this, in this apiVersion, is served as it is stored.
    pub(crate) current_since: Revision,
    /// The `openAPIV3Schema` of a custom kind.
    pub(crate) published_schema: Option<Value>,
    /// What made a custom kind.
    pub(crate) definition: Option<Arc<Definition>>,
    /// Its definition is being deleted.
    pub(crate) terminating: bool,
    /// False while a definition has its names but is not established: it is served, and discovery leaves it out.
    pub(crate) is_discoverable: bool,
}

/// What a route takes and gives.
#[derive(Clone, Copy)]
pub(crate) struct BodyType<'a> {
    pub(crate) api_version: &'a str,
    pub(crate) kind: &'a str,
    pub(crate) schema: &'a Schema,
}

impl Served {
    pub(crate) fn new(kind: Kind, stored: Kind) -> Self {
        let (collection, api_version) = (kind.stored_as.to_string().into(), kind.resource.api_version());
        Self {
            kind,
            stored,
            collection,
            api_version,
            is_stored: true,
            current_since: Revision(0),
            published_schema: None,
            definition: None,
            terminating: false,
            is_discoverable: true,
        }
    }

    pub(crate) fn verbs(&self, subresource: Option<&Subresource>) -> &'static [Verb] {
        use Verb::{Create, Delete, DeleteCollection, Get, List, Patch, Update, Watch};
        match subresource {
            None if !self.is_stored && self.kind.name == "ComponentStatus" => &[Get, List],
            None if !self.is_stored => &[Create],
            None if self.kind.deletes_collection => {
                &[Create, Delete, DeleteCollection, Get, List, Patch, Update, Watch]
            }
            None => &[Create, Delete, Get, List, Patch, Update, Watch],
            Some(Subresource::Fields("finalize")) => &[Update],
            Some(Subresource::Fields(_) | Subresource::Scale(_)) => &[Get, Patch, Update],
            Some(Subresource::Log) => &[Get],
            Some(Subresource::Exec | Subresource::PortForward) => &[Create, Get],
            Some(_) => &[Create],
        }
    }

    /// The verbs that discovery lists.
    pub(crate) fn advertised_verbs(&self, subresource: Option<&Subresource>) -> &'static [Verb] {
        use Verb::{Create, Delete, DeleteCollection, Get, List, Patch, Update, Watch};
        match subresource {
            None if self.terminating => &[Delete, DeleteCollection, Get, List, Watch],
            None if self.kind.custom => &[Delete, DeleteCollection, Get, List, Patch, Create, Update, Watch],
            _ => self.verbs(subresource),
        }
    }

    pub(crate) fn body_type(&self, subresource: Option<&Subresource>) -> BodyType<'_> {
        let (api_version, kind, type_name) = match subresource {
            Some(Subresource::Scale(_)) => ("autoscaling/v1", "Scale", "api.autoscaling.v1.Scale"),
            Some(Subresource::Binding) => ("v1", "Binding", "api.core.v1.Binding"),
            Some(Subresource::Eviction) => ("policy/v1", "Eviction", "api.policy.v1.Eviction"),
            Some(Subresource::Token) => {
                ("authentication.k8s.io/v1", "TokenRequest", "api.authentication.v1.TokenRequest")
            }
            Some(Subresource::Exec) => ("v1", "PodExecOptions", ""),
            Some(Subresource::PortForward) => ("v1", "PodPortForwardOptions", ""),
            Some(Subresource::Fields(_) | Subresource::Log) | None => {
                return BodyType { api_version: &self.api_version, kind: &self.kind.name, schema: &self.kind.schema };
            }
        };
        BodyType { api_version, kind, schema: builtin::find(type_name).unwrap_or(&Schema::Any(None)) }
    }
}

/// One state of the catalog.
pub(crate) struct Kinds {
    /// In the order of discovery: within a group, the preferred version comes first.
    all: Vec<Arc<Served>>,
    by_resource: HashMap<ResourceId, Arc<Served>>,
    by_collection: HashMap<Arc<str>, Arc<Served>>,
    /// Documents that describe this state, each built when it is first asked for.
    pub(crate) documents: Mutex<HashMap<String, Bytes>>,
}

impl Kinds {
    fn new(all: Vec<Arc<Served>>) -> Self {
        let by_resource = all.iter().map(|served| (served.kind.resource.clone(), served.clone())).collect();
        let by_collection = all.iter().rev().map(|served| (served.collection.clone(), served.clone())).collect();
        Self { all, by_resource, by_collection, documents: Mutex::default() }
    }

    pub(crate) fn find(&self, resource: &ResourceId) -> Option<&Arc<Served>> {
        self.by_resource.get(resource)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Served>> {
        self.all.iter()
    }

    pub(crate) fn discoverable(&self) -> impl Iterator<Item = &Arc<Served>> {
        self.all().filter(|served| served.is_discoverable)
    }

    /// Whether this is the first of the resources that show its collection.
    pub(crate) fn is_preferred(&self, served: &Arc<Served>) -> bool {
        self.by_collection.get(&served.collection).is_some_and(|first| Arc::ptr_eq(first, served))
    }

    pub(crate) fn has_builtin_group(&self, group: &str) -> bool {
        self.all().any(|served| !served.kind.custom && served.kind.resource.group == group)
    }

    /// Each group with its versions, the preferred first.
    pub(crate) fn groups(&self) -> Vec<(&str, Vec<&str>)> {
        let mut groups: Vec<(&str, Vec<&str>)> = Vec::new();
        for ResourceId { group, version, .. } in self.discoverable().map(|served| &served.kind.resource) {
            match groups.iter_mut().find(|(name, _)| name == group) {
                None => groups.push((group, vec![version])),
                Some((_, versions)) if !versions.contains(&&**version) => versions.push(version),
                Some(_) => {}
            }
        }
        groups
    }

    /// The resources of one version of a group, ordered by name.
    pub(crate) fn in_version(&self, group: &str, version: &str) -> Vec<&Arc<Served>> {
        let is_in =
            |served: &&Arc<Served>| served.kind.resource.group == group && served.kind.resource.version == version;
        let mut found: Vec<_> = self.discoverable().filter(is_in).collect();
        found.sort_by_key(|served| &served.kind.resource.plural);
        found
    }

    /// What the store indexes of a body that it has loaded.
    pub(crate) fn summarise(&self, collection: &str, body: &[u8]) -> Summary {
        let object = outline::outline(&object::without_managers(body));
        let fields = self.by_collection.get(collection).map(|served| served.stored.strategy.fields(&object));
        Summary { fields: fields.unwrap_or_default(), ..object::summarise(&object) }
    }
}

pub(crate) struct Catalog {
    current: RwLock<Arc<Kinds>>,
    changed: Notify,
    /// Held for writing from when a definition's kinds are served until its status is stored. Reads of definitions wait
    /// for it, so that no client sees a served kind whose definition has no accepted names.
    pub(crate) establishing: tokio::sync::RwLock<()>,
}

static BUILTIN: LazyLock<Vec<Arc<Served>>> = LazyLock::new(Catalog::builtin_kinds);

/// The built-in kind that shows a collection in this version.
pub(crate) fn builtin_in_version(collection: &str, api_version: &str) -> Option<&'static Kind> {
    let found = BUILTIN.iter().find(|served| *served.collection == *collection && served.api_version == api_version);
    found.map(|served| &served.kind)
}

impl Catalog {
    pub(crate) fn builtin() -> Self {
        Self {
            changed: Notify::new(),
            establishing: Default::default(),
            current: RwLock::new(Arc::new(Kinds::new(BUILTIN.clone()))),
        }
    }

    fn builtin_kinds() -> Vec<Arc<Served>> {
        let mut kinds = coracle_kinds::builtin();
        kinds.push(coracle_custom::definition_kind());
        let served = kinds.iter().map(|kind| {
            let stored = kinds.iter().find(|each| each.resource == kind.stored_as).unwrap_or(kind);
            Arc::new(Served::new(kind.clone(), stored.clone()))
        });
        let posted = posted::kinds()
            .chain(coracle_kinds::component_status())
            .map(|kind| Arc::new(Served { is_stored: false, ..Served::new(kind.clone(), kind) }));
        served.chain(posted).collect()
    }

    /// Replaces every custom kind.
    pub(crate) fn set_custom(&self, custom: Vec<Arc<Served>>) {
        let mut current = self.current.write();
        let builtin = current.all().filter(|served| !served.kind.custom).cloned();
        *current = Arc::new(Kinds::new(builtin.chain(custom).collect()));
        self.changed.notify_waiters();
    }

    pub(crate) async fn until(&self, holds: impl Fn(&Kinds) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.snapshot()) {
                return;
            }
            changed.await;
        }
    }

    pub(crate) fn snapshot(&self) -> Arc<Kinds> {
        self.current.read().clone()
    }
}
