//! Making things happen to simulated containers. None of it writes to a pod's spec or metadata.

use coracle_proto::v1::{AddPodRuleRequest, ChangeContainerRequest, ClearPodRulesRequest, ContainerChange};

use crate::{Controls, Error, Result};

/// Some of a pod's containers, from [`Controls::containers`].
///
/// Each action returns once the built-in components have reacted. The pod's restart policy decides what follows an exit.
#[derive(Clone, Debug)]
#[must_use = "nothing happens until an action is awaited"]
pub struct Containers {
    controls: Controls,
    target: ChangeContainerRequest,
}

impl Containers {
    /// Only this container, which may be an init container or a sidecar.
    pub fn named(mut self, container: impl Into<String>) -> Self {
        self.target.container = container.into();
        self
    }

    /// Ends the current run with code 1.
    pub async fn crash(&self) -> Result<()> {
        self.exit(1).await
    }

    /// Ends the current run with code 0.
    pub async fn finish(&self) -> Result<()> {
        self.exit(0).await
    }

    /// Ends the current run with this code.
    pub async fn exit(&self, code: u8) -> Result<()> {
        self.change(ContainerChange::Exit, code).await
    }

    /// Ends the current run as `OOMKilled`, whatever its memory limit is.
    pub async fn run_out_of_memory(&self) -> Result<()> {
        self.change(ContainerChange::OutOfMemory, 0).await
    }

    /// Decides readiness for this run and later ones, over any rule or annotation.
    pub async fn set_ready(&self, ready: bool) -> Result<()> {
        self.change(if ready { ContainerChange::Ready } else { ContainerChange::Unready }, 0).await
    }

    async fn change(&self, change: ContainerChange, code: u8) -> Result<()> {
        let request = ChangeContainerRequest { change: change.into(), exit_code: code.into(), ..self.target.clone() };
        self.controls.cluster_control().change_container(request).await?;
        Ok(())
    }
}

/// A script for containers that may not exist yet, for [`Controls::add_pod_rule`].
///
/// One that never matches fails the test: see [`Controls::verify`].
#[derive(Clone, Debug, Default)]
#[must_use = "nothing happens until it is given to `add_pod_rule`"]
pub struct PodRule(AddPodRuleRequest);

impl PodRule {
    /// A rule for the main containers of every pod, which other methods narrow.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only containers with this image. Without a tag or a digest, any version of it.
    pub fn image(mut self, image: impl Into<String>) -> Self {
        self.0.image = image.into();
        self
    }

    /// Only pods that match this selector: `app=db,tier!=test`.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        self.0.label_selector = selector.into();
        self
    }

    /// Only containers of this name, which may be init containers or sidecars.
    pub fn container(mut self, name: impl Into<String>) -> Self {
        self.0.container = name.into();
        self
    }

    /// Acts as the annotation `sim.coracle.dev/SETTING` would: `("run-for", "30s")`, `("exit-code", "1")`.
    pub fn set(mut self, setting: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.settings.insert(setting.into(), value.into());
        self
    }

    /// Lets the test pass even if no container ever matches.
    pub fn allow_unmatched(mut self) -> Self {
        self.0.allow_unmatched = true;
        self
    }
}

/// The namespace, which is empty for `default`, and the name.
pub(super) fn split_pod(pod: &str) -> (String, String) {
    let (namespace, name) = pod.split_once('/').unwrap_or(("", pod));
    (namespace.to_owned(), name.to_owned())
}

impl Controls {
    /// The main containers of the pod `NAMESPACE/NAME`, or `NAME` in the namespace `default`.
    pub fn containers(&self, pod: &str) -> Containers {
        let (namespace, pod) = split_pod(pod);
        Containers { controls: self.clone(), target: ChangeContainerRequest { namespace, pod, ..Default::default() } }
    }

    /// Scripts every container that matches, now or later. A later rule wins over an earlier one, and a pod's own
    /// annotations over both.
    pub async fn add_pod_rule(&self, rule: PodRule) -> Result<()> {
        self.cluster_control().add_pod_rule(rule.0).await?;
        Ok(())
    }

    /// Removes every rule that [`add_pod_rule`](Self::add_pod_rule) added. It then fails if one never matched.
    pub async fn clear_pod_rules(&self) -> Result<()> {
        let cleared = self.cluster_control().clear_pod_rules(ClearPodRulesRequest {}).await?;
        Error::check_mistakes(&cleared.into_inner().unmatched)
    }
}
