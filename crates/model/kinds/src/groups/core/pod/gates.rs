//! The gates of a pod spec that the field table cannot describe, because they cover only some values of a field, or
//! take more than the field away.

use std::collections::HashSet;

use coracle_api::Gate;
use coracle_json::Value;

use super::restart::uses_restart_rules;
use super::{is_sidecar, template_of};
use crate::ValueExt;

const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];
const PROC_MOUNT: &str = "securityContext.procMount";

/// Returns whether a pod or a workload has a value that is behind the gate, in a field that is not.
pub(crate) fn is_used(gate: Gate, object: &Value) -> bool {
    let spec = || template_of(object).at("spec");
    match gate {
        Gate::ContainerRestartRules => uses_restart_rules(spec()),
        Gate::ProcMountType => CONTAINER_LISTS.iter().flat_map(|list| spec().list(list)).any(has_special_proc_mount),
        _ => false,
    }
}

fn has_special_proc_mount(container: &Value) -> bool {
    container.has(PROC_MOUNT) && container.text(PROC_MOUNT) != "Default"
}

/// `keeps` says whether a gate is on, or the old object uses it.
pub(crate) fn drop_disabled(spec: &mut Value, keeps: &dyn Fn(Gate) -> bool) {
    let is_dropped = |volume: &Value| volume.has("image") && !keeps(Gate::ImageVolume);
    let images = spec.list("volumes").iter().filter(|volume| is_dropped(volume));
    let images: HashSet<Value> = images.map(|volume| volume.at("name").clone()).collect();
    drop_items(spec, "volumes", is_dropped);
    for list in CONTAINER_LISTS {
        for container in spec.list_mut(list) {
            drop_items(container, "volumeMounts", |mount| images.contains(mount.at("name")));
            let is_rule = container.has("restartPolicy") && (list != "initContainers" || !is_sidecar(container));
            if is_rule && !keeps(Gate::ContainerRestartRules) {
                container.remove_field("restartPolicy");
            }
            if has_special_proc_mount(container) && !keeps(Gate::ProcMountType) {
                container.put(PROC_MOUNT, "Default");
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
