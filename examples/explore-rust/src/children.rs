//! The objects that a Database should have. Nothing here talks to the API server, and no bug is planted here.

use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume, Secret, Service, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ApiResource, DynamicObject};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::database::Database;

/// The label with the name of a child's Database.
pub(crate) const NAME_LABEL: &str = "examples.coracle.dev/database";
/// The label with the namespace of a child's Database.
pub(crate) const NAMESPACE_LABEL: &str = "examples.coracle.dev/database-namespace";
/// The label with the uid of a child's Database, which tells it from an earlier Database of the same name.
pub(crate) const UID_LABEL: &str = "examples.coracle.dev/database-uid";
/// The type of the Secret that [`token`] returns.
pub(crate) const TOKEN_TYPE: &str = "examples.coracle.dev/token";

const DATABASE_PORT: u16 = 5432;
const METRICS_PORT: u16 = 9187;

/// An object as it should be, with its kind.
pub(crate) struct Child {
    pub(crate) resource: ApiResource,
    pub(crate) object: DynamicObject,
}

/// Returns the kinds of the children that have an owner reference.
pub(crate) fn owned_kinds() -> [ApiResource; 7] {
    [
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<NetworkPolicy>(&()),
        ApiResource::erase::<PodDisruptionBudget>(&()),
        ApiResource::erase::<Secret>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<ServiceAccount>(&()),
        ApiResource::erase::<StatefulSet>(&()),
    ]
}

/// Returns the Secret with the administrator's password.
pub(crate) fn credentials(database: &Database, password: &str) -> Child {
    owned::<Secret>(database, "credentials", json!({"data": {"password": ByteString(password.into())}}))
}

/// Returns a Secret with an access token, whose name the API server generates.
pub(crate) fn token(database: &Database, token: &str) -> Child {
    let content = json!({"type": TOKEN_TYPE, "data": {"token": ByteString(token.into())}});
    let mut child = owned::<Secret>(database, "token-", content);
    child.object.metadata.generate_name = child.object.metadata.name.take();
    child
}

/// Returns the Service through which clients connect.
pub(crate) fn client_service(database: &Database) -> Child {
    service(database, "client", DATABASE_PORT)
}

/// Returns the Service that should exist only while `spec.metrics` is true.
pub(crate) fn metrics_service(database: &Database) -> Child {
    service(database, "metrics", METRICS_PORT)
}

/// Returns the volume for backups. A namespaced object cannot own a cluster-scoped one, so the garbage collector never
/// deletes it.
pub(crate) fn backup_volume(database: &Database) -> Child {
    let name = format!("{}.{}.backups", database.namespace().unwrap_or_default(), database.name_any());
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": format!("/var/backups/{name}")},
    });
    labelled(ApiResource::erase::<PersistentVolume>(&()), database, &name, json!({"spec": spec}))
}

/// Returns the StatefulSet, and the objects that configure and protect its pods.
pub(crate) fn workload(database: &Database, cache_megabytes: u32) -> [Child; 5] {
    let name = database.name_any();
    let spec = &database.spec;
    let selector = json!({"matchLabels": {NAME_LABEL: name}});
    let settings = format!("shared_buffers = {cache_megabytes}MB\nlog_min_messages = {}\n", spec.log_level);
    let mut ports = vec![json!({"port": DATABASE_PORT})];
    if spec.metrics {
        ports.push(json!({"port": METRICS_PORT}));
    }
    let network_policy = json!({"podSelector": selector, "ingress": [{"ports": ports}]});
    let disruption_budget = json!({"selector": selector, "minAvailable": (spec.replicas - 1).max(0)});
    let password = json!({"secretKeyRef": {"name": format!("{name}-credentials"), "key": "password"}});
    let pod = json!({
        "serviceAccountName": format!("{name}-server"),
        "containers": [{
            "name": "postgres",
            "image": "postgres:17",
            "env": [{"name": "POSTGRES_PASSWORD", "valueFrom": password}],
            "volumeMounts": [{"name": "settings", "mountPath": "/etc/postgresql"}],
        }],
        "volumes": [{"name": "settings", "configMap": {"name": format!("{name}-settings")}}],
    });
    let stateful_set = json!({
        "replicas": spec.replicas,
        "selector": selector,
        "template": {"metadata": {"labels": {NAME_LABEL: name}}, "spec": pod},
    });
    [
        owned::<ServiceAccount>(database, "server", json!({})),
        owned::<ConfigMap>(database, "settings", json!({"data": {"postgresql.conf": settings}})),
        owned::<NetworkPolicy>(database, "server", json!({"spec": network_policy})),
        owned::<PodDisruptionBudget>(database, "server", json!({"spec": disruption_budget})),
        owned::<StatefulSet>(database, "server", json!({"spec": stateful_set})),
    ]
}

fn service(database: &Database, suffix: &str, port: u16) -> Child {
    let spec = json!({"selector": {NAME_LABEL: database.name_any()}, "ports": [{"port": port}]});
    owned::<Service>(database, suffix, json!({"spec": spec}))
}

fn owned<K: Resource<DynamicType = ()>>(database: &Database, suffix: &str, content: Value) -> Child {
    let name = format!("{}-{suffix}", database.name_any());
    let mut child = labelled(ApiResource::erase::<K>(&()), database, &name, content);
    child.object.metadata.namespace = database.namespace();
    child.object.owner_references_mut().extend(database.controller_owner_ref(&()));
    child
}

fn labelled(resource: ApiResource, database: &Database, name: &str, content: Value) -> Child {
    let mut object = DynamicObject::new(name, &resource).data(content);
    object.labels_mut().extend([
        (NAME_LABEL.to_owned(), database.name_any()),
        (NAMESPACE_LABEL.to_owned(), database.namespace().unwrap_or_default()),
        (UID_LABEL.to_owned(), database.uid().unwrap_or_default()),
    ]);
    Child { resource, object }
}
