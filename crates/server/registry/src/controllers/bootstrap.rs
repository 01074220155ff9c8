//! Creates the objects that every cluster has: the system namespaces, the system PriorityClasses, the default RBAC
//! policy, the built-in groups' APIServices, and the `kubernetes` Service with its endpoints and its ServiceCIDR.

pub mod upgrade;

use coracle_api::{Gate, Profile, ResourceId, Result, Status};
use coracle_json::{Value, json};
use coracle_objects::IpRanges;
use coracle_store::{Change, Content, Record, Write};
use futures::future::{try_join, try_join_all, try_join3};
use parking_lot::Mutex;

use super::kubernetes_service::{self, ENDPOINTS, Endpoint, SLICES};
use super::local_api_services;
use crate::attributes::{Target, Verb, WriteOptions};
use crate::authz;
use crate::dispatch::Registry;
use crate::object::{Metadata, push};
use crate::resources::{NAMESPACES, PRIORITY_CLASSES, SERVICES};
use crate::storage::Reader;

/// The common name in the front proxy's client certificate.
pub const FRONT_PROXY_NAME: &str = "front-proxy-client";
/// The ConfigMap in `kube-system` from which other servers learn how to authenticate the cluster's users.
pub const AUTHENTICATION_CONFIG_MAP: &str = "extension-apiserver-authentication";
const CONFIG_MAPS: ResourceId = ResourceId::of("", "v1", "configmaps");

/// The objects that are the same in every new cluster, as this process's first in-memory server stored them. They are
/// most of the work of a start, so later in-memory servers share these bytes, uids and times included.
static SHARED_OBJECTS: Mutex<Vec<(SharingKey, Vec<Write>)>> = Mutex::new(Vec::new());

/// What the shared objects depend on: whether the roles are aggregated, and the ranges for Services.
type SharingKey = (bool, IpRanges);

/// Creates the objects that are missing. Independent writes run concurrently, so that they share a commit.
pub async fn run(registry: &Registry, endpoint: Endpoint) -> Result<()> {
    upgrade::run(registry).await?;
    let sharing_key = sharing_key(registry);
    let shared = SHARED_OBJECTS.lock().iter().find(|(key, _)| Some(*key) == sharing_key).map(|(_, all)| all.clone());
    let defaults = match shared {
        Some(writes) => registry.storage().create_together(writes).await.map(|()| Vec::new())?,
        None => default_objects(registry),
    };
    let (cluster_scoped, namespaced) = defaults.into_iter().partition(is_cluster_scoped);
    let in_namespaces = async {
        ensure_all(registry, namespaces()).await?;
        let authentication = publish_authentication_info(registry);
        try_join3(authentication, ensure_all(registry, namespaced), kubernetes_service::ensure(registry, endpoint))
            .await
    };
    try_join(in_namespaces, ensure_all(registry, cluster_scoped)).await?;
    if let Some(key) = sharing_key {
        share_objects(registry, key);
    }
    Ok(())
}

/// Like [`run`], but creates the Service last, so that another server can detect completion with [`has_run`].
pub async fn run_in_order(registry: &Registry, endpoint: Endpoint) -> Result<()> {
    upgrade::run(registry).await?;
    ensure_all(registry, namespaces()).await?;
    try_join(publish_authentication_info(registry), ensure_all(registry, default_objects(registry))).await?;
    kubernetes_service::ensure(registry, endpoint).await
}

/// Whether any server has finished [`run_in_order`] on this store.
pub fn has_run(reader: &Reader) -> bool {
    reader.changed_at(&SERVICES.to_string()).0 > 0
}

/// Returns `None` unless this server takes its objects from, or gives them to, the others in this process.
fn sharing_key(registry: &Registry) -> Option<SharingKey> {
    let config = registry.config();
    let shares = config.is_ephemeral && registry.profile() == Profile::default();
    shares.then_some((config.aggregates_roles, config.service_cluster_ip_range))
}

/// Keeps a new store's objects for later servers, except those that differ between two clusters. The first server with
/// each key does that.
fn share_objects(registry: &Registry, key: SharingKey) {
    let mut shared = SHARED_OBJECTS.lock();
    if shared.iter().all(|(other, _)| *other != key) {
        let own = [NAMESPACES, CONFIG_MAPS, SERVICES, ENDPOINTS, SLICES].map(|it| it.to_string());
        let objects = registry.reader().dump().objects.into_iter();
        let objects = objects.filter(|(collection, _)| own.iter().all(|it| **it != **collection));
        shared.push((key, objects.map(|(collection, record)| copy_of(&collection, &record)).collect()));
    }
}

fn namespaces() -> Vec<(ResourceId, Value)> {
    let names = ["default", "kube-system", "kube-public", "kube-node-lease"];
    names.map(|name| (NAMESPACES, json!({"metadata": {"name": name}}))).into()
}

/// Returns the system PriorityClasses, the default roles and bindings, and the built-in groups' APIServices.
fn default_objects(registry: &Registry) -> Vec<(ResourceId, Value)> {
    let classes = [
        ("system-cluster-critical", 2_000_000_000, "For pods that the cluster cannot do without."),
        ("system-node-critical", 2_000_001_000, "For pods that their node cannot do without."),
    ];
    let mut objects = Vec::from(classes.map(|(name, value, description)| {
        (PRIORITY_CLASSES, json!({"metadata": {"name": name}, "value": value, "description": description}))
    }));
    let config = registry.config();
    objects.extend(authz::default_objects(config.profile, config.is_ephemeral && config.aggregates_roles));
    objects.extend(local_api_services::built_in(&registry.catalog().snapshot()));
    objects
}

fn is_cluster_scoped((_, object): &(ResourceId, Value)) -> bool {
    object.key().namespace.is_empty()
}

/// Publishes what another server needs in order to authenticate the cluster's users, whether they call it themselves
/// or through an APIService.
async fn publish_authentication_info(registry: &Registry) -> Result<()> {
    let config = registry.config();
    let mut client_authorities = String::new();
    if let Some(file) = &config.client_ca_file {
        let blocks = pem::parse_many(std::fs::read(file).map_err(Status::internal)?).map_err(Status::internal)?;
        // The file may hold a private key too.
        let certificates: Vec<_> = blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE").collect();
        client_authorities = pem::encode_many(&certificates).replace("\r\n\r\n", "\n").replace('\r', "");
    }
    client_authorities.push_str(&config.cluster_ca);
    let mut data = json!({
        "client-ca-file": client_authorities,
        "requestheader-allowed-names": format!("[{FRONT_PROXY_NAME:?}]"),
        "requestheader-client-ca-file": config.front_proxy_ca,
        "requestheader-extra-headers-prefix": r#"["X-Remote-Extra-"]"#,
        "requestheader-group-headers": r#"["X-Remote-Group"]"#,
        "requestheader-username-headers": r#"["X-Remote-User"]"#,
    });
    if config.profile.has(Gate::RemoteRequestHeaderUID) {
        data["requestheader-uid-headers"] = r#"["X-Remote-Uid"]"#.into();
    }
    let metadata = json!({"name": AUTHENTICATION_CONFIG_MAP, "namespace": "kube-system"});
    ensure(registry, CONFIG_MAPS, json!({"metadata": metadata, "data": data})).await
}

async fn ensure_all(registry: &Registry, objects: Vec<(ResourceId, Value)>) -> Result<()> {
    try_join_all(objects.into_iter().map(|(resource, object)| ensure(registry, resource, object))).await.map(drop)
}

/// Returns the write that creates the same record in another store.
fn copy_of(collection: &str, record: &Record) -> Write {
    let change = Change::Put(Content { body: record.body.to_bytes(), summary: record.summary.clone() });
    Write { collection: collection.into(), key: record.key.clone(), expect: None, change }
}

/// Creates the object if it is missing, and otherwise adds the rules, subjects and data that it lacks.
async fn ensure(registry: &Registry, resource: ResourceId, object: Value) -> Result<()> {
    let key = object.key();
    let options = WriteOptions::own();
    match registry.reader().get_value(&resource.to_string(), &key)? {
        None => {
            let request = registry.internal_request(Verb::Create, Target::collection(resource, &key.namespace))?;
            registry.create(&request, object.into(), &options).await?;
        }
        Some(mut stored) => {
            if reconcile_rbac(&mut stored, &object) | reconcile_data(&mut stored, &object) {
                registry
                    .update(
                        &registry.internal_request(Verb::Update, Target::object(resource, key))?,
                        stored.into(),
                        &options,
                    )
                    .await?;
            }
        }
    }
    Ok(())
}

/// Copies the desired data into a stored ConfigMap and keeps its other keys. Returns whether anything changed.
fn reconcile_data(stored: &mut Value, desired: &Value) -> bool {
    let mut changed = false;
    for (key, value) in desired["data"].fields() {
        changed |= std::mem::replace(&mut stored["data"][key.as_str()], value.clone()) != *value;
    }
    changed
}

/// Adds the rules and subjects that a default role or binding lacks, for example after an upgrade, unless its
/// `autoupdate` annotation is `false`. Returns whether anything changed.
fn reconcile_rbac(stored: &mut Value, desired: &Value) -> bool {
    let mut changed = false;
    if stored.meta("annotations")["rbac.authorization.kubernetes.io/autoupdate"] != "false" {
        for field in ["rules", "subjects"] {
            for item in desired[field].items() {
                if !stored[field].items().contains(item) {
                    push(&mut stored[field], item.clone());
                    changed = true;
                }
            }
        }
    }
    changed
}
