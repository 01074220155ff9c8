//! The Docker labels that say which cluster, node, pod and container something in Docker belongs to.
//!
//! These are a released format. An agent adopts the containers of an earlier release by them, so they must not change.

use std::collections::HashMap;

/// The ID of the cluster. Every container, volume and network has it.
pub(crate) const CLUSTER: &str = "coracle.dev/cluster";
/// The name of the node.
pub(crate) const NODE: &str = "coracle.dev/pods-of";
/// The node's pod subnet when the object was created.
pub(crate) const SUBNET: &str = "coracle.dev/subnet";
/// The namespace of the pod.
pub(crate) const NAMESPACE: &str = "coracle.dev/namespace";
/// The name of the pod.
pub(crate) const POD: &str = "coracle.dev/pod";
/// The uid of the pod. It is empty for a node's proxy container.
pub(crate) const UID: &str = "coracle.dev/uid";
/// The name of the container in its pod. It is empty for a sandbox.
pub(crate) const CONTAINER: &str = "coracle.dev/container";
/// How many instances of the container came before this one.
pub(crate) const RESTARTS: &str = "coracle.dev/restarts";
/// The image as the pod named it. For a proxy container, its image and the Service range.
pub(crate) const IMAGE: &str = "coracle.dev/image";
/// The `imageID` of the container's status.
pub(crate) const IMAGE_ID: &str = "coracle.dev/image-id";
/// The pod's address, on its sandbox.
pub(crate) const IP: &str = "coracle.dev/ip";
/// The ID of the cluster, on its sandbox image. It is not [`CLUSTER`], because containers inherit an image's labels.
pub(crate) const SANDBOX_IMAGE_OF: &str = "coracle.dev/sandbox-image-of";
/// The name of the PersistentVolume for which a Docker volume was created. Such a volume belongs to no node or pod.
pub(crate) const PERSISTENT_VOLUME: &str = "coracle.dev/persistent-volume";
/// The uid of the claim for which a Docker volume was created.
pub(crate) const CLAIM_UID: &str = "coracle.dev/claim-uid";
/// The key and the value of the label that gives the version of this format.
pub(crate) const FORMAT: (&str, &str) = ("coracle.dev/format", "1");

/// The labels of one object in Docker.
pub(crate) type Labels = HashMap<String, String>;

/// Returns the value of a label, or the empty string if it is missing.
pub(crate) fn label<'a>(labels: &'a Option<Labels>, key: &str) -> &'a str {
    labels.as_ref().and_then(|labels| labels.get(key)).map_or("", String::as_str)
}
