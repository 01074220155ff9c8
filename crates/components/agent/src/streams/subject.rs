//! Which run of a container a request means.

use anyhow::Context;
use coracle_objects::Pod;
use coracle_objects::pod::{ContainerState, ContainerStatus};

use crate::runtime::Refusal;

fn status<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerStatus> {
    pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses).find(|it| it.name == container)
}

fn ended(state: &ContainerState) -> Option<&str> {
    state.terminated.as_ref().map(|end| end.container_id.as_str()).filter(|id| !id.is_empty())
}

/// The current run, or the last while the container waits for its next.
pub(super) fn logged<'a>(pod: &'a Pod, container: &str, previous: bool) -> Result<&'a str, Refusal> {
    let named = format!("container {container:?} in pod {:?}", pod.metadata.name);
    let status = status(pod, container).ok_or_else(|| Refusal(format!("{named} is not available")))?;
    let (state, last) = (&status.state, ended(&status.last_state));
    if previous {
        return last.ok_or_else(|| Refusal(format!("previous terminated {named} not found")));
    }
    let current = state.running.as_ref().map(|_| status.container_id.as_str());
    current.or(ended(state)).or(last).ok_or_else(|| {
        let why = match state.waiting.as_ref().map(|waiting| waiting.reason.as_str()) {
            None => return Refusal(format!("{named} is terminated")),
            Some("ErrImagePull") => "image can't be pulled",
            Some("ImagePullBackOff") => "trying and failing to pull image",
            Some(reason) => reason,
        };
        Refusal(format!("{named} is waiting to start: {why}"))
    })
}

/// A kubelet answers a failure here with 500, so it is no refusal.
pub(super) fn running<'a>(pod: &'a Pod, container: &str) -> anyhow::Result<&'a str> {
    let running = status(pod, container).filter(|status| status.state.running.is_some());
    running.map(|status| status.container_id.as_str()).with_context(|| format!("container not found ({container:?})"))
}
