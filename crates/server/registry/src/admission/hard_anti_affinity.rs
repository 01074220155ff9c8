//! A pod may require anti-affinity only between nodes, so that it cannot keep others out of a whole zone.

use coracle_api::Result;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::resources::PODS;

const HOSTNAME: &str = "kubernetes.io/hostname";

pub(super) struct LimitPodHardAntiAffinityTopology;

impl Plugin for LimitPodHardAntiAffinityTopology {
    fn validate(&self, _: &ClusterView, review: &Review, pod: Option<&Value>) -> Result<()> {
        let Some(pod) = pod.filter(|_| review.is_of(&PODS)) else { return Ok(()) };
        let terms = pod.list("spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution");
        match terms.iter().map(|term| term.text("topologyKey")).find(|key| *key != HOSTNAME) {
            Some(key) => {
                Err(review.forbid(pod, format_args!("required anti-affinity may use only {HOSTNAME}, not {key}")))
            }
            None => Ok(()),
        }
    }
}
