//! The catalog of the built-in and custom resources that the server serves.

mod create_only;
mod without_lists;

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use coracle_api::{Profile, ResourceId, Revision};
use coracle_custom::Definition;
use coracle_json::Value;
use coracle_kinds::{Kind, Subresource};
use coracle_schema::{Schema, builtin};
use coracle_store::{Fields, Summary};
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::attributes::Verb;
use crate::object;

/// One version of a resource that is served, with what the registry needs to store its objects.
pub struct ResourceInfo {
    /// The kind in the version that is served.
    pub kind: Kind,
    /// The same kind in its storage version.
    pub stored: Kind,
    /// The name of the store's collection, which all versions of the kind share.
    pub collection: Arc<str>,
    /// The `apiVersion` of the objects that are served.
    pub api_version: String,
    /// False for a create-only kind such as TokenReview, and for a kind that is computed when it is read.
    pub is_stored: bool,
    /// A custom object that was written after this revision, in this `apiVersion`, needs no defaulting when it is read.
    pub current_since: Revision,
    /// The `openAPIV3Schema` of a custom kind.
    pub published_schema: Option<Value>,
    /// The CustomResourceDefinition of a custom kind.
    pub definition: Option<Arc<Definition>>,
    /// Whether the CustomResourceDefinition is being deleted.
    pub terminating: bool,
    /// False while a definition's names are accepted but it is not established. The resource is then served but not
    /// listed in discovery.
    pub is_discoverable: bool,
}

/// The type of the request and response bodies of a resource or a subresource.
#[derive(Clone, Copy)]
pub struct BodyType<'a> {
    /// The `apiVersion` of the body.
    pub api_version: &'a str,
    /// The `kind` of the body.
    pub kind: &'a str,
    /// The schema with which the body is decoded.
    pub schema: &'a Schema,
}

impl ResourceInfo {
    /// Describes a stored, discoverable resource. `stored` is the kind in its storage version.
    pub fn new(kind: Kind, stored: Kind) -> Self {
        let collection = kind.stored_as.to_string().into();
        let api_version = kind.resource.api_version();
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

    /// Returns an object of a built-in kind with the fields of its storage version. A custom object stays as it is.
    pub(crate) fn builtin_as_stored<'a>(&self, object: &'a Value) -> Cow<'a, Value> {
        let mut stored = Cow::Borrowed(object);
        if !self.kind.custom && self.kind.stored_as != self.kind.resource {
            self.kind.strategy.to_stored(stored.to_mut());
        }
        stored
    }

    /// Returns the verbs that the resource, or one of its subresources, supports.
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
            Some(Subresource::Exec | Subresource::Attach | Subresource::PortForward) => &[Create, Get],
            Some(Subresource::Proxy) => &[Create, Delete, Get, Patch, Update],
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

    /// Returns the type of the bodies of the resource, or of one of its subresources.
    pub fn body_type(&self, subresource: Option<&Subresource>) -> BodyType<'_> {
        let (api_version, kind, type_name) = match subresource {
            Some(Subresource::Scale(_)) => ("autoscaling/v1", "Scale", "api.autoscaling.v1.Scale"),
            Some(Subresource::Binding) => ("v1", "Binding", "api.core.v1.Binding"),
            Some(Subresource::Eviction) => ("policy/v1", "Eviction", "api.policy.v1.Eviction"),
            Some(Subresource::Token) => {
                ("authentication.k8s.io/v1", "TokenRequest", "api.authentication.v1.TokenRequest")
            }
            Some(Subresource::Exec) => ("v1", "PodExecOptions", ""),
            Some(Subresource::Attach) => ("v1", "PodAttachOptions", ""),
            Some(Subresource::PortForward) => ("v1", "PodPortForwardOptions", ""),
            Some(Subresource::Proxy) => match &*self.kind.name {
                "Pod" => ("v1", "PodProxyOptions", ""),
                "Node" => ("v1", "NodeProxyOptions", ""),
                _ => ("v1", "ServiceProxyOptions", ""),
            },
            Some(Subresource::Fields(_) | Subresource::Log) | None => {
                return BodyType { api_version: &self.api_version, kind: &self.kind.name, schema: &self.kind.schema };
            }
        };
        BodyType { api_version, kind, schema: builtin::find(type_name).unwrap_or(&Schema::Any(None)) }
    }
}

/// An immutable snapshot of the catalog.
pub struct Kinds {
    /// In the order of discovery: within a group, the preferred version comes first.
    all: Vec<Arc<ResourceInfo>>,
    by_resource: HashMap<ResourceId, Arc<ResourceInfo>>,
    by_collection: HashMap<Arc<str>, Vec<Arc<ResourceInfo>>>,
    /// The resources by the name of their kind. Few requests need this, so it is built for the first that does.
    by_kind: OnceLock<HashMap<String, Vec<Arc<ResourceInfo>>>>,
    /// A cache of the documents that describe this snapshot. Each is built when it is first requested.
    pub documents: Mutex<HashMap<String, Bytes>>,
}

impl Kinds {
    fn new(all: Vec<Arc<ResourceInfo>>) -> Self {
        let by_resource = all.iter().map(|served| (served.kind.resource.clone(), served.clone())).collect();
        let mut by_collection = HashMap::<_, Vec<_>>::default();
        all.iter().for_each(|served| by_collection.entry(served.collection.clone()).or_default().push(served.clone()));
        Self { all, by_resource, by_collection, by_kind: OnceLock::new(), documents: Mutex::default() }
    }

    /// Looks up a resource by its group, version and plural name.
    pub fn find(&self, resource: &ResourceId) -> Option<&Arc<ResourceInfo>> {
        self.by_resource.get(resource)
    }

    /// Looks up a resource by the `apiVersion` and the `kind` of its objects.
    pub fn find_kind(&self, api_version: &str, kind: &str) -> Option<&Arc<ResourceInfo>> {
        let by_kind = self.by_kind.get_or_init(|| {
            let mut by_kind = HashMap::<_, Vec<_>>::default();
            self.all().for_each(|served| by_kind.entry(served.kind.name.to_string()).or_default().push(served.clone()));
            by_kind
        });
        by_kind.get(kind)?.iter().find(|served| served.api_version == api_version)
    }

    /// Returns the resources that share a collection, in discovery order.
    pub fn of_collection(&self, collection: &str) -> &[Arc<ResourceInfo>] {
        self.by_collection.get(collection).map_or(&[], Vec::as_slice)
    }

    /// Returns every resource, in discovery order.
    pub fn all(&self) -> impl Iterator<Item = &Arc<ResourceInfo>> {
        self.all.iter()
    }

    /// Returns the resources that discovery lists.
    pub fn discoverable(&self) -> impl Iterator<Item = &Arc<ResourceInfo>> {
        self.all().filter(|served| served.is_discoverable)
    }

    /// Whether this is the preferred version among the resources that share its collection.
    pub fn is_preferred(&self, served: &Arc<ResourceInfo>) -> bool {
        self.of_collection(&served.collection).first().is_some_and(|first| Arc::ptr_eq(first, served))
    }

    /// Whether a built-in kind belongs to this API group.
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
}

/// Holds the current snapshot of the resources, which changes with the CustomResourceDefinitions.
pub struct Catalog {
    profile: Profile,
    current: RwLock<Arc<Kinds>>,
    changed: Notify,
    /// Held for writing from when a definition's kinds are served until its status is stored. Reads of definitions wait
    /// for it, so that no client sees a served kind whose definition has no accepted names.
    pub establishing: tokio::sync::RwLock<()>,
}

/// The built-in resources under one profile.
struct Builtin {
    profile: Profile,
    served: Vec<Arc<ResourceInfo>>,
    /// These are still needed for conversions, and for the objects that were stored under another profile.
    not_served: Vec<Arc<ResourceInfo>>,
}

impl Builtin {
    /// Builds the resources once for all the servers in this process that have this profile.
    fn of(profile: Profile) -> &'static Self {
        static BUILT: Mutex<Vec<&'static Builtin>> = Mutex::new(Vec::new());
        let mut built = BUILT.lock();
        built.iter().copied().find(|each| each.profile == profile).unwrap_or_else(|| {
            let new: &'static Self = Box::leak(Box::new(Self::new(profile)));
            built.push(new);
            new
        })
    }

    fn new(profile: Profile) -> Self {
        let mut kinds = coracle_kinds::all_builtin(profile);
        kinds.push((coracle_custom::definition_kind(profile), true));
        let mut builtin = Self { profile, served: Vec::new(), not_served: Vec::new() };
        for (kind, is_served) in &kinds {
            let stored =
                kinds.iter().map(|(each, _)| each).find(|each| each.resource == kind.stored_as).unwrap_or(kind);
            let list = if *is_served { &mut builtin.served } else { &mut builtin.not_served };
            list.push(Arc::new(ResourceInfo::new(kind.clone(), stored.clone())));
        }
        for kind in create_only::kinds(profile.version()).chain(coracle_kinds::component_status()) {
            let list = if profile.enables_api(&kind.resource) { &mut builtin.served } else { &mut builtin.not_served };
            list.push(Arc::new(ResourceInfo { is_stored: false, ..ResourceInfo::new(kind.clone(), kind) }));
        }
        builtin
    }
}

/// Returns the built-in resources of all versions, whether the profile serves them or not.
pub fn all_builtin(profile: Profile) -> impl Iterator<Item = &'static Arc<ResourceInfo>> {
    let builtin = Builtin::of(profile);
    builtin.served.iter().chain(&builtin.not_served)
}

/// Returns the built-in kind that shows a collection in this `apiVersion`.
pub fn builtin_in_version(profile: Profile, collection: &str, api_version: &str) -> Option<&'static Kind> {
    let found = all_builtin(profile).find(|each| *each.collection == *collection && each.api_version == api_version);
    found.map(|each| &each.kind)
}

/// Returns the function that computes the store's summary of an object that it has loaded. Any profile will do, so the
/// store can be opened before it tells its version.
pub fn summariser(profile: Profile) -> impl Fn(&str, &[u8]) -> Summary + Send + Sync + 'static {
    let by_collection: HashMap<&str, &Kind> =
        all_builtin(profile).map(|each| (&*each.collection, &each.stored)).collect();
    move |collection, body| {
        let object = without_lists::parse_without_lists(&object::without_managers(body));
        let fields = by_collection.get(collection).map(|stored| Fields::new(&stored.strategy.fields(&object)));
        Summary { fields: fields.unwrap_or_default(), ..object::summarise(&object) }
    }
}

impl Catalog {
    /// Returns a catalog that has only the built-in kinds of a profile.
    pub fn builtin(profile: Profile) -> Self {
        Self {
            profile,
            changed: Notify::new(),
            establishing: Default::default(),
            current: RwLock::new(Arc::new(Kinds::new(Builtin::of(profile).served.clone()))),
        }
    }

    /// The version, the gates and the runtime config that decide the built-in kinds.
    pub fn profile(&self) -> Profile {
        self.profile
    }

    /// Replaces every custom kind.
    pub fn set_custom(&self, custom: Vec<Arc<ResourceInfo>>) {
        let mut current = self.current.write();
        let builtin = current.all().filter(|served| !served.kind.custom).cloned();
        *current = Arc::new(Kinds::new(builtin.chain(custom).collect()));
        self.changed.notify_waiters();
    }

    /// Waits until the current snapshot satisfies `condition`.
    pub async fn until(&self, condition: impl Fn(&Kinds) -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition(&self.snapshot()) {
                return;
            }
            changed.await;
        }
    }

    /// Returns the resources that are served at this moment.
    pub fn snapshot(&self) -> Arc<Kinds> {
        self.current.read().clone()
    }
}
