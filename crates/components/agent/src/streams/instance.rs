//! Chooses the container instance that a request is for, with the kubelet's error messages.

use anyhow::Context;
use coracle_objects::Pod;
use coracle_objects::pod::{ContainerState, ContainerStatus};

use crate::runtime::Rejection;

fn container_status<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerStatus> {
    pod.status.all_container_statuses().find(|status| status.name == container)
}

/// Returns the ID of the instance that a `terminated` state describes.
fn terminated_id(state: &ContainerState) -> Option<&str> {
    state.terminated.as_ref().map(|terminated| terminated.container_id.as_str()).filter(|id| !id.is_empty())
}

/// Returns the ID of the instance whose log is wanted: the current one, or the last one while the container waits to
/// restart.
pub(super) fn for_logs<'a>(pod: &'a Pod, container: &str, previous: bool) -> Result<&'a str, Rejection> {
    let description = format!("container {container:?} in pod {:?}", pod.metadata.name);
    let status =
        container_status(pod, container).ok_or_else(|| Rejection(format!("{description} is not available")))?;
    let state = &status.state;
    let last = terminated_id(&status.last_state);
    if previous {
        return last.ok_or_else(|| Rejection(format!("previous terminated {description} not found")));
    }
    let current = state.running.as_ref().map(|_| status.container_id.as_str());
    current.or(terminated_id(state)).or(last).ok_or_else(|| {
        let reason = match state.waiting.as_ref().map(|waiting| waiting.reason.as_str()) {
            None => return Rejection(format!("{description} is terminated")),
            Some("ErrImagePull") => "image can't be pulled",
            Some("ImagePullBackOff") => "trying and failing to pull image",
            Some(reason) => reason,
        };
        Rejection(format!("{description} is waiting to start: {reason}"))
    })
}

/// Returns the ID of the running instance. The kubelet answers a failure here with 500, so the error is not a
/// [`Rejection`].
pub(super) fn for_exec<'a>(pod: &'a Pod, container: &str) -> anyhow::Result<&'a str> {
    let running = container_status(pod, container).filter(|status| status.state.running.is_some());
    running.map(|status| status.container_id.as_str()).with_context(|| format!("container not found ({container:?})"))
}
