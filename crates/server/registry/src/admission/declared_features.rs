//! The NodeDeclaredFeatureValidator plugin, which refuses a change to a pod that needs a feature its node lacks.

use coracle_api::{Gate, Profile, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::object::Metadata;

pub(super) struct NodeDeclaredFeatureValidator;

impl Plugin for NodeDeclaredFeatureValidator {
    fn is_active(&self, profile: Profile) -> bool {
        profile.has(Gate::NodeDeclaredFeatures)
    }

    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        let Some((pod, old)) = object.zip(attributes.old) else { return Ok(()) };
        if !attributes.changes_bound_pod(pod) {
            return Ok(());
        }
        let mut missing = required_features(pod, old);
        if missing.is_empty() {
            return Ok(());
        }
        let node = attributes.node_of(cluster, pod)?;
        missing.retain(|feature| node.texts("status.declaredFeatures").all(|declared| declared != *feature));
        if missing.is_empty() {
            return Ok(());
        }
        let features = missing.join(", ");
        let why = format!("pod update requires features {features} which are not available on node {:?}", node.name());
        Err(attributes.forbidden(pod, why))
    }
}

/// Returns the features that a node needs to carry out this update. Each has the name of its gate.
fn required_features(pod: &Value, old: &Value) -> Vec<&'static str> {
    let mut init_containers = pod.list("spec.initContainers").iter().zip(old.list("spec.initContainers"));
    let resizes_init_container =
        init_containers.any(|(new, old)| old["restartPolicy"] != "Always" && new.differs("resources", old));
    let features = [
        (Gate::InPlacePodLevelResourcesVerticalScaling, pod.differs("spec.resources", old)),
        (Gate::InPlacePodVerticalScalingInitContainers, resizes_init_container),
    ];
    features.into_iter().filter(|(_, is_required)| *is_required).map(|(gate, _)| gate.name()).collect()
}
