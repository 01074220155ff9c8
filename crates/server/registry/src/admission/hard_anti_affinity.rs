//! The LimitPodHardAntiAffinityTopology plugin. Required anti-affinity may use only the hostname as its topology key,
//! so that one pod cannot keep others out of a whole zone.

use coracle_api::Result;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::resources::PODS;

const HOSTNAME: &str = "kubernetes.io/hostname";

pub(super) struct LimitPodHardAntiAffinityTopology;

impl Plugin for LimitPodHardAntiAffinityTopology {
    fn validate(&self, _: &ClusterView, attributes: &Attributes, pod: Option<&Value>) -> Result<()> {
        let Some(pod) = pod.filter(|_| attributes.is_for_resource(&PODS)) else { return Ok(()) };
        let terms = pod.list("spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution");
        match terms.iter().map(|term| term.text("topologyKey")).find(|key| *key != HOSTNAME) {
            Some(key) => {
                Err(attributes
                    .forbidden(pod, format_args!("required anti-affinity may use only {HOSTNAME}, not {key}")))
            }
            None => Ok(()),
        }
    }
}
