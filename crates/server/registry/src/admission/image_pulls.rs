//! Every container pulls its image each time, so that a pod cannot use an image that it has no credentials for.

use coracle_api::Result;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::resources::PODS;

const LISTS: [&str; 3] = ["spec.initContainers", "spec.containers", "spec.ephemeralContainers"];

pub(super) struct AlwaysPullImages;

impl Plugin for AlwaysPullImages {
    fn mutate(&self, _: &ClusterView, review: &Review, pod: &mut Value) -> Result<()> {
        if applies(review, pod) {
            for list in LISTS {
                pod.list_mut(list).iter_mut().for_each(|container| container["imagePullPolicy"] = "Always".into());
            }
        }
        Ok(())
    }

    fn validate(&self, _: &ClusterView, review: &Review, pod: Option<&Value>) -> Result<()> {
        let Some(pod) = pod.filter(|pod| applies(review, pod)) else { return Ok(()) };
        match containers(pod).find(|container| container["imagePullPolicy"] != "Always") {
            Some(container) => {
                let why = format!("the imagePullPolicy of the container {:?} must be Always", container.text("name"));
                Err(review.forbid(pod, why))
            }
            None => Ok(()),
        }
    }
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    LISTS.into_iter().flat_map(|list| pod.list(list))
}

/// An update that brings no new image is left alone, so that older pods can still be changed.
fn applies(review: &Review, pod: &Value) -> bool {
    let has_new_image = |old| containers(pod).any(|new| containers(old).all(|old| old["image"] != new["image"]));
    review.is_of(&PODS) && review.old.is_none_or(has_new_image)
}
