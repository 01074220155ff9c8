//! Creates the objects that every cluster has: the system namespaces, the system PriorityClasses, the default RBAC
//! policy, the built-in groups' APIServices, and the `kubernetes` Service with its endpoints and its ServiceCIDR.

pub mod upgrade;

use std::sync::{Arc, OnceLock};

use coracle_api::{Profile, ResourceId, Result, Status};
use coracle_json::{Value, json};
use coracle_objects::network::{IP_ADDRESSES, ServiceCIDR};
use coracle_objects::{IpRanges, Resource};
use coracle_store::{Change, Content, Record, Write};
use futures::future::try_join_all;

use super::kubernetes_service::{self, Endpoint};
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

/// The default roles, bindings and APIServices as this process's first in-memory server stored them, with the roles
/// plain and aggregated. They are most of the work of a start, so later in-memory servers share these bytes, uids and
/// times included.
static SHARED_OBJECTS: [OnceLock<Vec<Write>>; 2] = [const { OnceLock::new() }; 2];

/// The same for the PriorityClasses, the default ServiceCIDR and its first IPAddress, with the ranges that they are for.
static SHARED_FOR_RANGES: OnceLock<(IpRanges, Vec<Write>)> = OnceLock::new();

/// Creates the objects that are missing. Independent writes run concurrently, so that they share a commit.
pub async fn run(registry: &Registry, endpoint: Endpoint) -> Result<()> {
    upgrade::run(registry).await?;
    let ranges = registry.config().service_cluster_ip_range;
    if let Some((_, writes)) =
        SHARED_FOR_RANGES.get().filter(|(shared, _)| shares_objects(registry) && *shared == ranges)
    {
        registry.storage().create_together(writes.clone()).await?;
    }
    ensure_namespaces_and_priority_classes(registry).await?;
    futures::future::try_join3(
        publish_authentication_info(registry),
        ensure_roles_and_api_services(registry),
        kubernetes_service::ensure(registry, endpoint),
    )
    .await?;
    if shares_objects(registry) {
        SHARED_FOR_RANGES.get_or_init(|| {
            let collections = [PRIORITY_CLASSES, ServiceCIDR::RESOURCE, IP_ADDRESSES].map(|each| each.to_string());
            let writes = collections.iter().flat_map(|collection| {
                registry.reader().all(collection, None).into_iter().map(move |record| copy_of(collection, &record))
            });
            (ranges, writes.collect())
        });
    }
    Ok(())
}

/// Like [`run`], but creates the Service last, so that another server can detect completion with [`has_run`].
pub async fn run_in_order(registry: &Registry, endpoint: Endpoint) -> Result<()> {
    upgrade::run(registry).await?;
    ensure_namespaces_and_priority_classes(registry).await?;
    publish_authentication_info(registry).await?;
    ensure_roles_and_api_services(registry).await?;
    kubernetes_service::ensure(registry, endpoint).await
}

/// Whether any server has finished [`run_in_order`] on this store.
pub fn has_run(reader: &Reader) -> bool {
    reader.changed_at(&SERVICES.to_string()).0 > 0
}

/// Whether this server takes its objects from, or gives them to, the others in this process. They depend on the profile.
fn shares_objects(registry: &Registry) -> bool {
    registry.config().is_ephemeral && registry.profile() == Profile::default()
}

async fn ensure_namespaces_and_priority_classes(registry: &Registry) -> Result<()> {
    let namespaces = ["default", "kube-system", "kube-public", "kube-node-lease"];
    let namespaces = namespaces.map(|name| (NAMESPACES, json!({"metadata": {"name": name}})));
    let classes = [
        ("system-cluster-critical", 2_000_000_000, "For pods that the cluster cannot do without."),
        ("system-node-critical", 2_000_001_000, "For pods that their node cannot do without."),
    ];
    let classes = classes.map(|(name, value, description)| {
        (PRIORITY_CLASSES, json!({"metadata": {"name": name}, "value": value, "description": description}))
    });
    try_join_all(namespaces.into_iter().chain(classes).map(|(resource, object)| ensure(registry, resource, object)))
        .await
        .map(drop)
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
    let data = json!({
        "client-ca-file": client_authorities,
        "requestheader-allowed-names": format!("[{FRONT_PROXY_NAME:?}]"),
        "requestheader-client-ca-file": config.front_proxy_ca,
        "requestheader-extra-headers-prefix": r#"["X-Remote-Extra-"]"#,
        "requestheader-group-headers": r#"["X-Remote-Group"]"#,
        "requestheader-uid-headers": r#"["X-Remote-Uid"]"#,
        "requestheader-username-headers": r#"["X-Remote-User"]"#,
    });
    let metadata = json!({"name": AUTHENTICATION_CONFIG_MAP, "namespace": "kube-system"});
    ensure(registry, ResourceId::of("", "v1", "configmaps"), json!({"metadata": metadata, "data": data})).await
}

async fn ensure_roles_and_api_services(registry: &Registry) -> Result<()> {
    let config = registry.config();
    let aggregated = config.is_ephemeral && config.aggregates_roles;
    let shared = &SHARED_OBJECTS[usize::from(aggregated)];
    if let Some(writes) = shared.get().filter(|_| shares_objects(registry)) {
        return registry.storage().create_together(writes.clone()).await;
    }
    let mut objects = authz::default_objects(config.profile, aggregated);
    objects.extend(local_api_services::built_in(&registry.catalog().snapshot()));
    let keys: Vec<_> =
        objects.iter().map(|(resource, object)| (Arc::from(resource.to_string()), object.key())).collect();
    try_join_all(objects.into_iter().map(|(resource, object)| ensure(registry, resource, object))).await?;
    if shares_objects(registry) {
        let writes = keys.into_iter().filter_map(|(collection, key): (Arc<str>, _)| {
            registry.reader().get(&collection, &key).map(|record| copy_of(&collection, &record))
        });
        shared.get_or_init(|| writes.collect());
    }
    Ok(())
}

/// Returns the write that creates the same record in another store.
fn copy_of(collection: &str, record: &Record) -> Write {
    let change = Change::Put(Content { body: record.body.clone(), summary: record.summary.clone() });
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
