//! The PodResizeValidator plugin, which refuses a resize that the pod's node can never carry out.

use coracle_api::{Cause, Gate, Profile, Quantity, Result, Status, Version};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use coracle_objects::{Pod, View};

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::object::Metadata;

pub(super) struct PodResizeValidator;

impl Plugin for PodResizeValidator {
    fn is_active(&self, profile: Profile) -> bool {
        profile.is_at_least(Version::V1_36) && profile.has(Gate::InPlacePodVerticalScaling)
    }

    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        let is_resize = attributes.request.subresource_name() == "resize";
        let Some(pod) = object.filter(|pod| is_resize && attributes.changes_bound_pod(pod)) else { return Ok(()) };
        let node = attributes.node_of(cluster, pod)?;
        let refuse = |cause, why: String| Err(attributes.forbidden(pod, why).with_cause(Cause::new(cause, "", "")));
        if let Some(os) = node.meta("labels")["kubernetes.io/os"].as_str().filter(|os| *os != "linux") {
            let why = format!("pod resize is only supported on linux nodes, node {:?} is {os:?}", node.name());
            return refuse("UnsupportedPlatform", why);
        }
        let view = Pod::parse(&pod.to_string()).map_err(Status::internal)?;
        let requests = coracle_placement::requests(&view.spec);
        let shortage = |name: &str, amount: fn(Quantity) -> i64| {
            let allocatable = node.at("status.allocatable").quantity(name);
            let requested = *requests.get(name).filter(|requested| **requested > allocatable)?;
            Some(format!("{name}, requested: {}, allocatable: {}", amount(requested), amount(allocatable)))
        };
        let shortages = [shortage("cpu", Quantity::millis), shortage("memory", Quantity::units)];
        let shortages: Vec<_> = shortages.into_iter().flatten().collect();
        if shortages.is_empty() {
            return Ok(());
        }
        refuse("NodeCapacity", format!("node didn't have enough allocatable resources: {}", shortages.join("; ")))
    }
}
