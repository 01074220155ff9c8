//! The PodTopologyLabels plugin, which copies the zone and the region of a node to the pods that are assigned to it.

use coracle_api::{Gate, ObjectKey, Profile, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView, Operation};
use crate::resources::PODS;

const LABELS: [&str; 2] = ["topology.kubernetes.io/region", "topology.kubernetes.io/zone"];

pub(super) struct PodTopologyLabels;

impl Plugin for PodTopologyLabels {
    fn is_active(&self, profile: Profile) -> bool {
        profile.has(Gate::PodTopologyLabelsAdmission)
    }

    /// Labels a pod that is created with a node, or a Binding, whose labels then go to its pod.
    fn mutate(&self, cluster: &ClusterView, attributes: &Attributes, object: &mut Value) -> Result<()> {
        let request = attributes.request;
        if *request.resource() != PODS || !matches!(attributes.operation, Operation::Create(_)) {
            return Ok(());
        }
        let node = match request.subresource_name() {
            "" => object.text("spec.nodeName"),
            // A Binding that was sent to the older `bindings` resource has no verb here, and gets no labels.
            "binding" if object.text("target.kind") == "Node" && request.verb.is_some() => object.text("target.name"),
            _ => return Ok(()),
        };
        let Some(node) = cluster.reader.get("nodes", &ObjectKey::cluster(node)) else { return Ok(()) };
        for key in LABELS {
            if let Some(value) = node.summary.labels.get(key) {
                object["metadata"]["labels"][key] = value.as_str().into();
            }
        }
        Ok(())
    }
}
