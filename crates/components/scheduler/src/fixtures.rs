//! Builders with which unit tests describe a cluster.

use std::marker::PhantomData;
use std::sync::Arc;

use coracle_objects::node::HOSTNAME_LABEL;
use coracle_objects::storage::BIND_COMPLETED;
use coracle_objects::{Node, PersistentVolume, PersistentVolumeClaim, Pod, StorageClass, View};
use serde_json::{Value, json};

use crate::cluster::{Cluster, NodeInfo, PodInfo};
use crate::framework::NodeState;
use crate::rules::Filters;

#[derive(Clone)]
pub(crate) struct ObjectBuilder<T>(Value, PhantomData<T>);

/// Returns a node with 4 cores and 8 GiB.
pub(crate) fn node(name: &str) -> ObjectBuilder<Node> {
    let allocatable = json!({"cpu": "4", "memory": "8Gi", "pods": "110"});
    ObjectBuilder::new(name).label(HOSTNAME_LABEL, name).set(&["status", "allocatable"], allocatable)
}

pub(crate) fn pod(name: &str) -> ObjectBuilder<Pod> {
    ObjectBuilder::new(name).within("default").spec("containers", json!([{}]))
}

pub(crate) fn claim(name: &str) -> ObjectBuilder<PersistentVolumeClaim> {
    ObjectBuilder::new(name).within("default")
}

pub(crate) fn volume(name: &str) -> ObjectBuilder<PersistentVolume> {
    ObjectBuilder::new(name).spec("capacity", json!({"storage": "1Gi"})).set(&["status", "phase"], json!("Available"))
}

/// Returns the storage classes `local`, `dynamic` and `only-on-a`, which all wait for the first consumer.
pub(crate) fn classes() -> impl Iterator<Item = Arc<StorageClass>> {
    let on_a = json!([{"matchLabelExpressions": [{"key": HOSTNAME_LABEL, "values": ["a"]}]}]);
    let builders = [
        ObjectBuilder::new("local").set(&["provisioner"], json!("kubernetes.io/no-provisioner")),
        ObjectBuilder::new("dynamic"),
        ObjectBuilder::new("only-on-a").set(&["allowedTopologies"], on_a),
    ];
    builders.into_iter().map(|class| class.set(&["volumeBindingMode"], json!("WaitForFirstConsumer")).build())
}

/// Returns a pod affinity term that selects the pods with this `app` label.
pub(crate) fn term(app: &str, key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key})
}

impl<T: View> ObjectBuilder<T> {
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

impl ObjectBuilder<Node> {
    pub(crate) fn taint(self, key: &str, effect: &str) -> Self {
        self.push("taints", json!({"key": key, "effect": effect}))
    }
}

impl ObjectBuilder<Pod> {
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

    pub(crate) fn pod_info(self) -> Arc<PodInfo> {
        PodInfo::new(self.build())
    }
}

impl ObjectBuilder<PersistentVolumeClaim> {
    pub(crate) fn bound_to(self, volume: &str) -> Self {
        self.spec("volumeName", json!(volume)).set(&["metadata", "annotations", BIND_COMPLETED], json!("yes"))
    }
}

impl ObjectBuilder<PersistentVolume> {
    pub(crate) fn reachable_from(self, node: &str) -> Self {
        let terms = json!([{"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": [node]}]}]);
        self.spec("nodeAffinity", json!({"required": {"nodeSelectorTerms": terms}}))
    }
}

pub(crate) struct TestCluster(pub(crate) Cluster);

impl TestCluster {
    pub(crate) fn of(
        nodes: impl IntoIterator<Item = ObjectBuilder<Node>>,
        pods: impl IntoIterator<Item = ObjectBuilder<Pod>>,
    ) -> Self {
        let mut cluster = Cluster::default();
        for node in nodes.into_iter().map(ObjectBuilder::build) {
            cluster.set_node(&node.metadata.name, Some(node.clone()));
        }
        for pod_info in pods.into_iter().map(ObjectBuilder::pod_info) {
            cluster.place(pod_info.clone(), &pod_info.pod.spec.node_name);
        }
        Self(cluster)
    }

    pub(crate) fn with_storage(
        mut self,
        claims: impl IntoIterator<Item = ObjectBuilder<PersistentVolumeClaim>>,
        volumes: impl IntoIterator<Item = ObjectBuilder<PersistentVolume>>,
    ) -> Self {
        let storage = &mut self.0.storage;
        storage.classes.extend(classes().map(|class| (class.metadata.name.clone(), class)));
        storage.claims.extend(claims.into_iter().map(ObjectBuilder::build).map(|claim| (claim.key(), claim)));
        for volume in volumes.into_iter().map(ObjectBuilder::build) {
            storage.set_volume(&volume.metadata.name, Some(volume.clone()));
        }
        self
    }

    fn node_infos(&self) -> Vec<&NodeInfo> {
        let mut node_infos: Vec<_> = self.0.nodes_from(0).collect();
        node_infos.sort_by_key(|node_info| node_info.name());
        node_infos
    }

    /// Returns the names of the nodes that pass every filter, or the reason why none could.
    pub(crate) fn allowed(&self, pod: ObjectBuilder<Pod>) -> String {
        match Filters::prepare(&pod.pod_info(), &self.0) {
            Ok(filters) => {
                let passing = self
                    .node_infos()
                    .into_iter()
                    .filter(|node_info| filters.failure(&NodeState::of(node_info)).is_none());
                passing.map(NodeInfo::name).collect::<Vec<_>>().join(" ")
            }
            Err(failure) => failure.reasons.concat(),
        }
    }

    /// Returns one rule's scores, in order of node name. They are empty if the rule has no preference.
    pub(crate) fn scores(&self, score: crate::framework::Score, pod: ObjectBuilder<Pod>) -> Vec<i64> {
        score(&pod.pod_info(), &self.0, &self.node_infos()).unwrap_or_default()
    }
}
