//! Drops the fields whose feature gates are off by default in Kubernetes. A write may contain them, but they are not
//! stored.

use std::collections::HashSet;

use coracle_json::Value;

use super::core::pod::is_sidecar;
use crate::ValueExt;

pub(crate) fn drop_from(type_name: &str, value: &mut Value) {
    let fields: &[&str] = match type_name.strip_prefix("api.").unwrap_or_default() {
        "apps.v1.DeploymentStatus" | "apps.v1.ReplicaSetStatus" => &["terminatingReplicas"],
        "apps.v1.RollingUpdateStatefulSetStrategy" => &["maxUnavailable"],
        "autoscaling.v2.HPAScalingRules" => &["tolerance"],
        "coordination.v1.LeaseSpec" => &["strategy", "preferredHolder"],
        "core.v1.ContainerStatus" => &["allocatedResourcesStatus"],
        "core.v1.EnvVarSource" => &["fileKeyRef"],
        "core.v1.PodSpec" => return drop_from_pod_spec(value),
        "core.v1.PodStatus" => &["extendedResourceClaimStatus"],
        "core.v1.VolumeProjection" => &["clusterTrustBundle", "podCertificate"],
        "resource.v1.AllocatedDeviceStatus" => &["shareID"],
        "resource.v1.AllocationResult" => &["allocationTimestamp"],
        "resource.v1.Device" => &[
            "allNodes",
            "allowMultipleAllocations",
            "bindingConditions",
            "bindingFailureConditions",
            "bindsToNode",
            "consumesCounters",
            "nodeName",
            "nodeSelector",
            "taints",
        ],
        "resource.v1.DeviceCapacity" => &["requestPolicy"],
        "resource.v1.DeviceClassSpec" => &["extendedResourceName"],
        "resource.v1.DeviceRequestAllocationResult" => {
            &["bindingConditions", "bindingFailureConditions", "consumedCapacity", "shareID"]
        }
        "resource.v1.DeviceSubRequest" | "resource.v1.ExactDeviceRequest" => &["capacity"],
        "resource.v1.ResourceSliceSpec" => &["perDeviceNodeSelection", "sharedCounters"],
        "storage.v1.CSIDriverSpec" => &["nodeAllocatableUpdatePeriodSeconds"],
        "storage.v1.VolumeError" => &["errorCode"],
        _ => &[],
    };
    value.drop_fields(fields);
}

fn drop_from_pod_spec(spec: &mut Value) {
    spec.remove_field("hostnameOverride");
    let images = spec.list("volumes").iter().filter(|volume| volume.has("image"));
    let images: HashSet<Value> = images.map(|volume| volume.at("name").clone()).collect();
    drop_items(spec, "volumes", |volume| volume.has("image"));
    for list in ["initContainers", "containers", "ephemeralContainers"] {
        for container in spec.list_mut(list) {
            drop_items(container, "volumeMounts", |mount| images.contains(mount.at("name")));
            if list != "initContainers" || !is_sidecar(container) {
                container.remove_field("restartPolicy");
            }
            container.remove_field("restartPolicyRules");
            if !container.remove_field("lifecycle.stopSignal").is_null() && container.map("lifecycle").next().is_none()
            {
                container.remove_field("lifecycle");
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
