//! Builders with which tests describe a cluster.

use std::marker::PhantomData;
use std::sync::Arc;

use coracle_objects::node::HOSTNAME_LABEL;
use coracle_objects::storage::BIND_COMPLETED;
use coracle_objects::{Node, PersistentVolume, PersistentVolumeClaim, Pod, StorageClass, View};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Host, Tenant};
use crate::rules::{Filters, Site};

#[derive(Clone)]
pub(crate) struct Draft<T>(Value, PhantomData<T>);

/// With 4 cores and 8 GiB.
pub(crate) fn node(name: &str) -> Draft<Node> {
    let allocatable = json!({"cpu": "4", "memory": "8Gi", "pods": "110"});
    Draft::new(name).label(HOSTNAME_LABEL, name).set(&["status", "allocatable"], allocatable)
}

pub(crate) fn pod(name: &str) -> Draft<Pod> {
    Draft::new(name).within("default").spec("containers", json!([{}]))
}

pub(crate) fn claim(name: &str) -> Draft<PersistentVolumeClaim> {
    Draft::new(name).within("default")
}

pub(crate) fn volume(name: &str) -> Draft<PersistentVolume> {
    Draft::new(name).spec("capacity", json!({"storage": "1Gi"})).set(&["status", "phase"], json!("Available"))
}

/// `local`, `dynamic` and `only-on-a`, which all wait for a consumer.
pub(crate) fn classes() -> impl Iterator<Item = Arc<StorageClass>> {
    let on_a = json!([{"matchLabelExpressions": [{"key": HOSTNAME_LABEL, "values": ["a"]}]}]);
    let drafts = [
        Draft::new("local").set(&["provisioner"], json!("kubernetes.io/no-provisioner")),
        Draft::new("dynamic"),
        Draft::new("only-on-a").set(&["allowedTopologies"], on_a),
    ];
    drafts.into_iter().map(|class| class.set(&["volumeBindingMode"], json!("WaitForFirstConsumer")).build())
}

/// A pod affinity term about the pods with this `app` label.
pub(crate) fn term(app: &str, key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key})
}

impl<T: View> Draft<T> {
    pub(crate) fn new(name: &str) -> Self {
        Self(json!({}), PhantomData).named(name)
    }

    pub(crate) fn set(mut self, path: &[&str], value: Value) -> Self {
        *path.iter().fold(&mut self.0, |part, field| &mut part[field]) = value;
        self
    }

    pub(crate) fn spec(self, field: &str, value: Value) -> Self {
        self.set(&["spec", field], value)
    }

    fn push(self, field: &str, item: Value) -> Self {
        let items = self.0["spec"][field].as_array().into_iter().flatten().cloned().chain([item]).collect();
        self.spec(field, items)
    }

    pub(crate) fn named(self, name: &str) -> Self {
        self.set(&["metadata", "name"], json!(name)).set(&["metadata", "uid"], json!(name))
    }

    pub(crate) fn within(self, namespace: &str) -> Self {
        self.set(&["metadata", "namespace"], json!(namespace))
    }

    pub(crate) fn label(self, key: &str, value: &str) -> Self {
        self.set(&["metadata", "labels", key], json!(value))
    }

    pub(crate) fn deleting(self) -> Self {
        self.set(&["metadata", "deletionTimestamp"], json!("2026-01-01T00:00:00Z"))
    }

    pub(crate) fn build(self) -> Arc<T> {
        Arc::new(T::parse(&self.0.to_string()).unwrap())
    }
}

impl Draft<Node> {
    pub(crate) fn taint(self, key: &str, effect: &str) -> Self {
        self.push("taints", json!({"key": key, "effect": effect}))
    }
}

impl Draft<Pod> {
    pub(crate) fn on(self, node: &str) -> Self {
        self.spec("nodeName", json!(node))
    }

    pub(crate) fn cpu(self, cpu: &str) -> Self {
        self.requests(cpu, "0")
    }

    pub(crate) fn requests(self, cpu: &str, memory: &str) -> Self {
        self.spec("containers", json!([{"resources": {"requests": {"cpu": cpu, "memory": memory}}}]))
    }

    pub(crate) fn priority(self, priority: i32) -> Self {
        self.spec("priority", json!(priority))
    }

    pub(crate) fn tolerating(self, key: &str) -> Self {
        self.push("tolerations", json!({"key": key, "operator": "Exists"}))
    }

    pub(crate) fn requires(self, kind: &str, terms: Value) -> Self {
        self.set(&["spec", "affinity", kind, "requiredDuringSchedulingIgnoredDuringExecution"], terms)
    }

    pub(crate) fn prefers(self, kind: &str, terms: Value) -> Self {
        self.set(&["spec", "affinity", kind, "preferredDuringSchedulingIgnoredDuringExecution"], terms)
    }

    pub(crate) fn avoiding(self, app: &str, key: &str) -> Self {
        self.requires("podAntiAffinity", json!([term(app, key)]))
    }

    pub(crate) fn using(self, claim: &str) -> Self {
        self.push("volumes", json!({"persistentVolumeClaim": {"claimName": claim}}))
    }

    pub(crate) fn tenant(self) -> Arc<Tenant> {
        Tenant::new(self.build())
    }
}

impl Draft<PersistentVolumeClaim> {
    pub(crate) fn bound_to(self, volume: &str) -> Self {
        self.spec("volumeName", json!(volume)).set(&["metadata", "annotations", BIND_COMPLETED], json!("yes"))
    }
}

impl Draft<PersistentVolume> {
    pub(crate) fn reachable_from(self, node: &str) -> Self {
        let terms = json!([{"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": [node]}]}]);
        self.spec("nodeAffinity", json!({"required": {"nodeSelectorTerms": terms}}))
    }
}

pub(crate) struct Scene(pub(crate) Cluster);

impl Scene {
    pub(crate) fn of(nodes: impl IntoIterator<Item = Draft<Node>>, pods: impl IntoIterator<Item = Draft<Pod>>) -> Self {
        let mut cluster = Cluster::default();
        for node in nodes.into_iter().map(Draft::build) {
            cluster.set_node(&node.metadata.name, Some(node.clone()));
        }
        for tenant in pods.into_iter().map(Draft::tenant) {
            cluster.place(tenant.clone(), &tenant.pod.spec.node_name);
        }
        Self(cluster)
    }

    pub(crate) fn with_storage(
        mut self,
        claims: impl IntoIterator<Item = Draft<PersistentVolumeClaim>>,
        volumes: impl IntoIterator<Item = Draft<PersistentVolume>>,
    ) -> Self {
        let storage = &mut self.0.storage;
        storage.classes.extend(classes().map(|class| (class.metadata.name.clone(), class)));
        storage.claims.extend(claims.into_iter().map(Draft::build).map(|claim| (claim.key(), claim)));
        for volume in volumes.into_iter().map(Draft::build) {
            storage.set_volume(&volume.metadata.name, Some(volume.clone()));
        }
        self
    }

    fn hosts(&self) -> Vec<&Host> {
        let mut hosts: Vec<_> = self.0.hosts_from(0).collect();
        hosts.sort_by_key(|host| host.name());
        hosts
    }

    /// The names of the nodes that pass every filter, or the reason why none could.
    pub(crate) fn allowed(&self, pod: Draft<Pod>) -> String {
        match Filters::prepare(&pod.tenant(), &self.0) {
            Ok(filters) => {
                let passing = self.hosts().into_iter().filter(|host| filters.refusal(&Site::of(host)).is_none());
                passing.map(Host::name).collect::<Vec<_>>().join(" ")
            }
            Err(refusal) => refusal.reasons.concat(),
        }
    }

    /// One rule's scores, in order of node name. Empty if it has no opinion.
    pub(crate) fn scores(&self, score: crate::rules::Score, pod: Draft<Pod>) -> Vec<i64> {
        score(&pod.tenant(), &self.0, &self.hosts()).unwrap_or_default()
    }
}
