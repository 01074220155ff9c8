//! Creates the objects that every cluster has: the system namespaces, the system PriorityClasses, the default RBAC
//! policy and the `kubernetes` Service.

use std::sync::{Arc, OnceLock};

use coracle_api::{ResourceId, Result, Status};
use coracle_json::{Value, json};
use coracle_store::{Change, Content, Write};
use futures::future::try_join_all;

use crate::attributes::{Target, Verb, WriteOptions};
use crate::authz;
use crate::dispatch::Registry;
use crate::object::{Metadata, push};
use crate::resources::{NAMESPACES, PRIORITY_CLASSES, SERVICES};
use crate::storage::Reader;

/// The default roles and bindings as this process's first in-memory server stored them, plain and aggregated. They are
/// most of the work of a start, so later in-memory servers share these bytes, uids and times included.
static SHARED_DEFAULT_ROLES: [OnceLock<Vec<Write>>; 2] = [const { OnceLock::new() }; 2];

/// Creates the objects that are missing. Independent writes run concurrently, so that they share a commit.
pub async fn run(registry: &Registry) -> Result<()> {
    ensure_namespaces_and_priority_classes(registry).await?;
    publish_client_ca(registry).await?;
    futures::future::try_join(ensure_default_roles(registry), ensure(registry, SERVICES, kubernetes_service(registry)))
        .await
        .map(drop)
}

/// Like [`run`], but creates the Service last, so that another server can detect completion with [`has_run`].
pub async fn run_in_order(registry: &Registry) -> Result<()> {
    ensure_namespaces_and_priority_classes(registry).await?;
    publish_client_ca(registry).await?;
    ensure_default_roles(registry).await?;
    ensure(registry, SERVICES, kubernetes_service(registry)).await
}

/// Whether any server has finished [`run_in_order`] on this store.
pub fn has_run(reader: &Reader) -> bool {
    reader.changed_at(&SERVICES.to_string()).0 > 0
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

/// Publishes `--client-ca-file` for other servers that accept the cluster's users, such as a metrics endpoint.
async fn publish_client_ca(registry: &Registry) -> Result<()> {
    let Some(file) = &registry.config().client_ca_file else { return Ok(()) };
    let blocks = pem::parse_many(std::fs::read(file).map_err(Status::internal)?).map_err(Status::internal)?;
    // The file may hold a private key too.
    let certificates: Vec<_> = blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE").collect();
    let text = pem::encode_many(&certificates).replace("\r\n\r\n", "\n").replace('\r', "");
    let metadata = json!({"name": "extension-apiserver-authentication", "namespace": "kube-system"});
    let config_map = json!({"metadata": metadata, "data": {"client-ca-file": text}});
    ensure(registry, ResourceId::of("", "v1", "configmaps"), config_map).await
}

async fn ensure_default_roles(registry: &Registry) -> Result<()> {
    let config = registry.config();
    let aggregated = config.is_ephemeral && config.aggregates_roles;
    let shared = &SHARED_DEFAULT_ROLES[usize::from(aggregated)];
    if let Some(writes) = shared.get().filter(|_| config.is_ephemeral) {
        return registry.storage().create_together(writes.clone()).await;
    }
    let objects = authz::default_objects(aggregated);
    let keys: Vec<_> =
        objects.iter().map(|(resource, object)| (Arc::from(resource.to_string()), object.key())).collect();
    try_join_all(objects.into_iter().map(|(resource, object)| ensure(registry, resource, object))).await?;
    if config.is_ephemeral {
        let writes = keys.into_iter().filter_map(|(collection, key): (Arc<str>, _)| {
            let record = registry.reader().get(&collection, &key)?;
            let change = Change::Put(Content { body: record.body.clone(), summary: record.summary.clone() });
            Some(Write { collection, key, expect: None, change })
        });
        shared.get_or_init(|| writes.collect());
    }
    Ok(())
}

fn kubernetes_service(registry: &Registry) -> Value {
    let address = registry.config().service_cluster_ip_range.hosts().next().map(|address| address.to_string());
    json!({
        "metadata": {"name": "kubernetes", "namespace": "default", "labels": {"component": "apiserver", "provider": "kubernetes"}},
        "spec": {"clusterIP": address, "ports": [{"name": "https", "port": 443, "targetPort": 6443}]},
    })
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
