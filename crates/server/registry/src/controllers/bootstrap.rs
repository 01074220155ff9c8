//! The objects that every cluster has.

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
static ROLES: [OnceLock<Vec<Write>>; 2] = [const { OnceLock::new() }; 2];

/// Creates those that are missing. The writes of each round share one commit.
pub async fn run(registry: &Registry) -> Result<()> {
    namespaces_and_classes(registry).await?;
    client_authorities(registry).await?;
    futures::future::try_join(roles(registry), ensure(registry, SERVICES, own_service(registry))).await.map(drop)
}

/// The same with the Service last, so that another server can tell by [`has_run`].
pub async fn run_in_order(registry: &Registry) -> Result<()> {
    namespaces_and_classes(registry).await?;
    client_authorities(registry).await?;
    roles(registry).await?;
    ensure(registry, SERVICES, own_service(registry)).await
}

/// Whether any server has finished [`run_in_order`] on this store.
pub fn has_run(reader: &Reader) -> bool {
    reader.changed_at(&SERVICES.to_string()).0 > 0
}

async fn namespaces_and_classes(registry: &Registry) -> Result<()> {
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
async fn client_authorities(registry: &Registry) -> Result<()> {
    let Some(file) = &registry.config().client_ca_file else { return Ok(()) };
    let blocks = pem::parse_many(std::fs::read(file).map_err(Status::internal)?).map_err(Status::internal)?;
    // The file may hold a private key too.
    let certificates: Vec<_> = blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE").collect();
    let text = pem::encode_many(&certificates).replace("\r\n\r\n", "\n").replace('\r', "");
    let metadata = json!({"name": "extension-apiserver-authentication", "namespace": "kube-system"});
    let config_map = json!({"metadata": metadata, "data": {"client-ca-file": text}});
    ensure(registry, ResourceId::of("", "v1", "configmaps"), config_map).await
}

async fn roles(registry: &Registry) -> Result<()> {
    let config = registry.config();
    let aggregated = config.is_ephemeral && config.aggregates_roles;
    let shared = &ROLES[usize::from(aggregated)];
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

fn own_service(registry: &Registry) -> Value {
    let address = registry.config().service_cluster_ip_range.hosts().next().map(|address| address.to_string());
    json!({
        "metadata": {"name": "kubernetes", "namespace": "default", "labels": {"component": "apiserver", "provider": "kubernetes"}},
        "spec": {"clusterIP": address, "ports": [{"name": "https", "port": 443, "targetPort": 6443}]},
    })
}

async fn ensure(registry: &Registry, resource: ResourceId, object: Value) -> Result<()> {
    let (key, options) = (object.key(), WriteOptions::own());
    match registry.reader().get_value(&resource.to_string(), &key)? {
        None => {
            let request = registry.internal_request(Verb::Create, Target::collection(resource, &key.namespace))?;
            registry.create(&request, object.into(), &options).await?;
        }
        Some(mut stored) => {
            if restore_grants(&mut stored, &object) | restore_data(&mut stored, &object) {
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

/// Gives a ConfigMap the values of this start, and keeps its other keys. Says if that changed anything.
fn restore_data(stored: &mut Value, wanted: &Value) -> bool {
    let mut changed = false;
    for (key, value) in wanted["data"].fields() {
        changed |= std::mem::replace(&mut stored["data"][key.as_str()], value.clone()) != *value;
    }
    changed
}

/// Gives a default role or binding what it lacks, as after an upgrade, unless it opted out. Says if it lacked anything.
fn restore_grants(stored: &mut Value, wanted: &Value) -> bool {
    let mut lacked = false;
    if stored.meta("annotations")["rbac.authorization.kubernetes.io/autoupdate"] != "false" {
        for field in ["rules", "subjects"] {
            for item in wanted[field].items() {
                if !stored[field].items().contains(item) {
                    push(&mut stored[field], item.clone());
                    lacked = true;
                }
            }
        }
    }
    lacked
}
