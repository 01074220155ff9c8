//! The objects that every cluster has.

use coracle_api::{ResourceId, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::metadata::Metadata;
use crate::registry::{NAMESPACES, PRIORITY_CLASSES, Registry, SERVICES, Target, Verb, WriteOptions};

/// Creates those that are missing. The writes of each round share one commit.
pub(crate) async fn run(registry: &Registry) -> Result<()> {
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
        .await?;
    ensure(registry, SERVICES, own_service(registry)).await
}

fn own_service(registry: &Registry) -> Value {
    let address = registry.config.service_cluster_ip_range.hosts().next().map(|address| address.to_string());
    json!({
        "metadata": {"name": "kubernetes", "namespace": "default", "labels": {"component": "apiserver", "provider": "kubernetes"}},
        "spec": {"clusterIP": address, "ports": [{"name": "https", "port": 443, "targetPort": 6443}]},
    })
}

async fn ensure(registry: &Registry, resource: ResourceId, object: Value) -> Result<()> {
    let key = object.key();
    let request = registry.own_request(Verb::Create, Target::collection(resource, &key.namespace))?;
    if registry.store.get(&request.served.collection, &key).is_none() {
        registry.create(&request, object.into(), &WriteOptions::own()).await?;
    }
    Ok(())
}
