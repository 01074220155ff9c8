//! The AlwaysPullImages plugin. It sets every container's pull policy to `Always`, so that a pod cannot use a cached
//! image for which it has no credentials.

use coracle_api::Result;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::resources::PODS;

const CONTAINER_LISTS: [&str; 3] = ["spec.initContainers", "spec.containers", "spec.ephemeralContainers"];

pub(super) struct AlwaysPullImages;

impl Plugin for AlwaysPullImages {
    fn mutate(&self, _: &ClusterView, attributes: &Attributes, pod: &mut Value) -> Result<()> {
        if should_handle(attributes, pod) {
            for list in CONTAINER_LISTS {
                pod.list_mut(list).iter_mut().for_each(|container| container["imagePullPolicy"] = "Always".into());
            }
        }
        Ok(())
    }

    fn validate(&self, _: &ClusterView, attributes: &Attributes, pod: Option<&Value>) -> Result<()> {
        let Some(pod) = pod.filter(|pod| should_handle(attributes, pod)) else { return Ok(()) };
        match containers(pod).find(|container| container["imagePullPolicy"] != "Always") {
            Some(container) => {
                let why = format!("the imagePullPolicy of the container {:?} must be Always", container.text("name"));
                Err(attributes.forbidden(pod, why))
            }
            None => Ok(()),
        }
    }
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().flat_map(|list| pod.list(list))
}

/// Whether the request creates a pod or adds an image to one. Other updates are skipped, so that pods which are older
/// than the plugin can still be changed.
fn should_handle(attributes: &Attributes, pod: &Value) -> bool {
    let has_new_image = |old| containers(pod).any(|new| containers(old).all(|old| old["image"] != new["image"]));
    attributes.is_for_resource(&PODS) && attributes.old.is_none_or(has_new_image)
}
