//! Drops what a disabled feature gate takes away in addition to its own fields, which the field table marks.

use std::collections::HashSet;

use coracle_api::Gate;
use coracle_json::Value;

use super::core::pod::is_sidecar;
use crate::ValueExt;

/// `keeps` says whether a gate is on, or the old object uses it.
pub(crate) fn drop_from(type_name: &str, value: &mut Value, keeps: &dyn Fn(Gate) -> bool) {
    if type_name == "api.core.v1.PodSpec" {
        drop_from_pod_spec(value, keeps);
    }
}

fn drop_from_pod_spec(spec: &mut Value, keeps: &dyn Fn(Gate) -> bool) {
    let is_dropped = |volume: &Value| volume.has("image") && !keeps(Gate::ImageVolume);
    let images = spec.list("volumes").iter().filter(|volume| is_dropped(volume));
    let images: HashSet<Value> = images.map(|volume| volume.at("name").clone()).collect();
    drop_items(spec, "volumes", is_dropped);
    for list in ["initContainers", "containers", "ephemeralContainers"] {
        for container in spec.list_mut(list) {
            drop_items(container, "volumeMounts", |mount| images.contains(mount.at("name")));
            let is_rule = container.has("restartPolicy") && (list != "initContainers" || !is_sidecar(container));
            if is_rule && !keeps(Gate::ContainerRestartRules) {
                container.remove_field("restartPolicy");
            }
            if container.has("lifecycle.stopSignal") && !keeps(Gate::ContainerStopSignals) {
                container.remove_field("lifecycle.stopSignal");
                if container.map("lifecycle").next().is_none() {
                    container.remove_field("lifecycle");
                }
            }
        }
    }
}

fn drop_items(holder: &mut Value, list: &str, is_dropped: impl Fn(&Value) -> bool) {
    if holder.list(list).iter().any(&is_dropped) {
        let kept: Vec<Value> = holder.list(list).iter().filter(|item| !is_dropped(item)).cloned().collect();
        if kept.is_empty() { holder.drop_fields(&[list]) } else { holder.put(list, kept) }
    }
}
