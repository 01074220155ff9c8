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

use crate::attributes::Verb;
use crate::object;

/// A kind, with what the registry needs to store it.
pub struct ResourceInfo {
    pub kind: Kind,
    /// The kind in whose form its objects are stored.
    pub stored: Kind,
    pub collection: Arc<str>,
    pub api_version: String,
    /// False for a kind that is only posted and answered, or computed when it is read.
    pub is_stored: bool,
    /// An object written after this, in this apiVersion, is served as it is stored.
    pub current_since: Revision,
    /// The `openAPIV3Schema` of a custom kind.
    pub published_schema: Option<Value>,
    /// What made a custom kind.
    pub definition: Option<Arc<Definition>>,
    /// Its definition is being deleted.
    pub terminating: bool,
    /// False while a definition has its names but is not established: it is served, and discovery leaves it out.
    pub is_discoverable: bool,
}

/// What a route takes and gives.
#[derive(Clone, Copy)]
pub struct BodyType<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub schema: &'a Schema,
}

impl ResourceInfo {
    pub fn new(kind: Kind, stored: Kind) -> Self {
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

    pub fn verbs(&self, subresource: Option<&Subresource>) -> &'static [Verb] {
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
    pub fn advertised_verbs(&self, subresource: Option<&Subresource>) -> &'static [Verb] {
        use Verb::{Create, Delete, DeleteCollection, Get, List, Patch, Update, Watch};
        match subresource {
            None if self.terminating => &[Delete, DeleteCollection, Get, List, Watch],
            None if self.kind.custom => &[Delete, DeleteCollection, Get, List, Patch, Create, Update, Watch],
            _ => self.verbs(subresource),
        }
    }

    pub fn body_type(&self, subresource: Option<&Subresource>) -> BodyType<'_> {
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
pub struct Kinds {
    /// In the order of discovery: within a group, the preferred version comes first.
    all: Vec<Arc<ResourceInfo>>,
    by_resource: HashMap<ResourceId, Arc<ResourceInfo>>,
    by_collection: HashMap<Arc<str>, Arc<ResourceInfo>>,
    /// Documents that describe this state, each built when it is first asked for.
    pub documents: Mutex<HashMap<String, Bytes>>,
}

impl Kinds {
    fn new(all: Vec<Arc<ResourceInfo>>) -> Self {
        let by_resource = all.iter().map(|served| (served.kind.resource.clone(), served.clone())).collect();
        let by_collection = all.iter().rev().map(|served| (served.collection.clone(), served.clone())).collect();
        Self { all, by_resource, by_collection, documents: Mutex::default() }
    }

    pub fn find(&self, resource: &ResourceId) -> Option<&Arc<ResourceInfo>> {
        self.by_resource.get(resource)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<ResourceInfo>> {
        self.all.iter()
    }

    pub fn discoverable(&self) -> impl Iterator<Item = &Arc<ResourceInfo>> {
        self.all().filter(|served| served.is_discoverable)
    }

    /// Whether this is the first of the resources that show its collection.
    pub fn is_preferred(&self, served: &Arc<ResourceInfo>) -> bool {
        self.by_collection.get(&served.collection).is_some_and(|first| Arc::ptr_eq(first, served))
    }

    pub fn has_builtin_group(&self, group: &str) -> bool {
        self.all().any(|served| !served.kind.custom && served.kind.resource.group == group)
    }

    /// Each group with its versions, the preferred first.
    pub fn groups(&self) -> Vec<(&str, Vec<&str>)> {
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
    pub fn in_version(&self, group: &str, version: &str) -> Vec<&Arc<ResourceInfo>> {
        let is_in = |served: &&Arc<ResourceInfo>| {
            served.kind.resource.group == group && served.kind.resource.version == version
        };
        let mut found: Vec<_> = self.discoverable().filter(is_in).collect();
        found.sort_by_key(|served| &served.kind.resource.plural);
        found
    }

    /// What the store indexes of a body that it has loaded.
    pub fn summarise(&self, collection: &str, body: &[u8]) -> Summary {
        let object = outline::outline(&object::without_managers(body));
        let fields = self.by_collection.get(collection).map(|served| served.stored.strategy.fields(&object));
        Summary { fields: fields.unwrap_or_default(), ..object::summarise(&object) }
    }
}

pub struct Catalog {
    current: RwLock<Arc<Kinds>>,
    changed: Notify,
    /// Held for writing from when a definition's kinds are served until its status is stored. Reads of definitions wait
    /// for it, so that no client sees a served kind whose definition has no accepted names.
    pub establishing: tokio::sync::RwLock<()>,
}

static BUILTIN: LazyLock<Vec<Arc<ResourceInfo>>> = LazyLock::new(Catalog::builtin_kinds);

/// The built-in kind that shows a collection in this version.
pub fn builtin_in_version(collection: &str, api_version: &str) -> Option<&'static Kind> {
    let found = BUILTIN.iter().find(|served| *served.collection == *collection && served.api_version == api_version);
    found.map(|served| &served.kind)
}

impl Catalog {
    pub fn builtin() -> Self {
        Self {
            changed: Notify::new(),
            establishing: Default::default(),
            current: RwLock::new(Arc::new(Kinds::new(BUILTIN.clone()))),
        }
    }

    fn builtin_kinds() -> Vec<Arc<ResourceInfo>> {
        let mut kinds = coracle_kinds::builtin();
        kinds.push(coracle_custom::definition_kind());
        let served = kinds.iter().map(|kind| {
            let stored = kinds.iter().find(|each| each.resource == kind.stored_as).unwrap_or(kind);
            Arc::new(ResourceInfo::new(kind.clone(), stored.clone()))
        });
        let posted = posted::kinds()
            .chain(coracle_kinds::component_status())
            .map(|kind| Arc::new(ResourceInfo { is_stored: false, ..ResourceInfo::new(kind.clone(), kind) }));
        served.chain(posted).collect()
    }

    /// Replaces every custom kind.
    pub fn set_custom(&self, custom: Vec<Arc<ResourceInfo>>) {
        let mut current = self.current.write();
        let builtin = current.all().filter(|served| !served.kind.custom).cloned();
        *current = Arc::new(Kinds::new(builtin.chain(custom).collect()));
        self.changed.notify_waiters();
    }

    pub async fn until(&self, holds: impl Fn(&Kinds) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.snapshot()) {
                return;
            }
            changed.await;
        }
    }

    pub fn snapshot(&self) -> Arc<Kinds> {
        self.current.read().clone()
    }
}
