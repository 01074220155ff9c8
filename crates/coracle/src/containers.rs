//! Controls simulated containers, directly or by rule. Neither way writes to a pod's spec or metadata.

use std::fmt;

use coracle_proto::v1::{AddPodRuleRequest, ChangeContainerRequest, ContainerChange};

use crate::connection::Connection;
use crate::error::Result;

/// A handle to one pod's simulated containers, from [`Controls::containers`](crate::Controls::containers).
///
/// Each action returns once the built-in components have reacted. The pod's restart policy decides what follows an exit.
///
/// # Examples
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let cluster = coracle::Cluster::builder().nodes(1).start().await?;
/// let pod = "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: app, image: nginx}]}}";
/// cluster.apply_text(pod).await?;
/// cluster.wait_for("pod/web", |pod| pod["status"]["phase"] == "Running").await?;
///
/// cluster.containers("web").named("app").crash().await?;
/// cluster.wait_for("pod/web", |pod| pod["status"]["containerStatuses"][0]["restartCount"] == 1).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use = "nothing happens until an action is awaited"]
pub struct Containers {
    connection: Connection,
    target: ChangeContainerRequest,
}

impl fmt::Debug for Containers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Containers").field("target", &self.target).finish_non_exhaustive()
    }
}

impl Containers {
    pub(crate) fn new(connection: Connection, namespace: String, pod: String) -> Self {
        Self { connection, target: ChangeContainerRequest { namespace, pod, ..Default::default() } }
    }

    /// Selects only this container, which may be an init container or a sidecar.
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

    /// Sets readiness for this run and later ones. It overrides any rule or annotation.
    pub async fn set_ready(&self, ready: bool) -> Result<()> {
        self.change(if ready { ContainerChange::Ready } else { ContainerChange::Unready }, 0).await
    }

    async fn change(&self, change: ContainerChange, code: u8) -> Result<()> {
        let request = ChangeContainerRequest { change: change.into(), exit_code: code.into(), ..self.target.clone() };
        self.connection.cluster_control().change_container(request).await?;
        Ok(())
    }
}

/// A script for matching containers, including those that do not exist yet. Pass it to
/// [`Controls::add_pod_rule`](crate::Controls::add_pod_rule).
///
/// A rule that never matches fails the test: see [`Controls::verify`](crate::Controls::verify).
///
/// # Examples
///
/// ```
/// use coracle::{Cluster, PodRule};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let cluster = Cluster::builder().nodes(1).start().await?;
/// cluster.add_pod_rule(PodRule::new().image("nginx").set("exit-code", "3")).await?;
/// let pod = "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: app, image: nginx}]}}";
/// cluster.apply_text(pod).await?;
///
/// let exit_code = "/status/containerStatuses/0/lastState/terminated/exitCode";
/// cluster.wait_for("pod/web", |pod| pod.pointer(exit_code).is_some_and(|code| code == 3)).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing happens until it is given to `add_pod_rule`"]
pub struct PodRule(pub(crate) AddPodRuleRequest);

impl PodRule {
    /// Creates a rule that matches the main containers of every pod. The other methods narrow it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Matches only containers with this image. An image without a tag or a digest matches any version.
    pub fn image(mut self, image: impl Into<String>) -> Self {
        self.0.image = image.into();
        self
    }

    /// Matches only pods with these labels: `app=db,tier!=test`.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        self.0.label_selector = selector.into();
        self
    }

    /// Matches only containers of this name, which may be init containers or sidecars.
    pub fn container(mut self, name: impl Into<String>) -> Self {
        self.0.container = name.into();
        self
    }

    /// Has the effect of the annotation `sim.coracle.dev/SETTING`: `("run-for", "30s")`, `("exit-code", "1")`.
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
