//! Keeps the `subPath` of a claim inside its volume, although several pods and nodes share that volume.
//!
//! Docker mounts a sub-path by its name on the host, while it starts the container. Another container that can write to
//! a folder above it could put a link to any path of the host in its place. So each container is created first, then
//! compared with the others, and only then started. Of two that start at once, at least one sees the other.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use bollard::models::{ContainerState, ContainerStateStatusEnum, ContainerSummary, ContainerSummaryStateEnum as State};
use coracle_agent::runtime::Rejection;
use coracle_client::Backoff;

use crate::engine::{Engine, ignore_not_found};
use crate::labels::{CONTAINER, label};
use crate::pod_sandbox::PodSandbox;

/// How long a container waits for Docker to start another one.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// One mount of a simulated PersistentVolume.
pub(crate) struct ClaimMount {
    /// The name of the volume in the pod's spec.
    pub(crate) volume: String,
    pub(crate) docker_volume: String,
    /// The folder of the Docker volume on the engine's host.
    pub(crate) folder: PathBuf,
    /// The `subPath` with its links resolved, or `None` for the whole volume.
    pub(crate) sub_path: Option<String>,
    pub(crate) read_only: bool,
}

impl ClaimMount {
    fn host_path(&self) -> PathBuf {
        self.folder.join(self.sub_path.as_deref().unwrap_or_default())
    }

    /// Returns whether the other container can write to a folder above this mount's sub-path.
    fn is_replaceable_by(&self, other: &ContainerSummary) -> bool {
        let path = self.host_path();
        let mut writable = other.mounts.iter().flatten().filter(|mount| mount.rw == Some(true));
        // Docker gives no source for the mount of a whole volume until the container has started.
        writable.any(|mount| match &mount.name {
            Some(name) if *name == self.docker_volume => is_above(&self.folder, &path),
            _ => mount.source.as_ref().is_some_and(|source| is_above(Path::new(source), &path)),
        })
    }

    /// Returns whether this mount can write to a folder above one of the other container's sub-paths.
    fn can_replace(&self, other: &ContainerSummary) -> bool {
        let mut sources = other.mounts.iter().flatten().filter_map(|mount| mount.source.as_deref());
        !self.read_only && sources.any(|source| is_above(&self.host_path(), Path::new(source)))
    }
}

fn is_above(folder: &Path, path: &Path) -> bool {
    folder.is_absolute() && path != folder && path.starts_with(folder)
}

/// Returns once the container with this Docker ID, which has been created with these mounts, may be started.
pub(crate) async fn check(sandbox: &PodSandbox, id: &str, mounts: &[ClaimMount]) -> anyhow::Result<()> {
    if mounts.is_empty() || sandbox.node_state.config.allow_privileged {
        return Ok(());
    }
    let engine = &sandbox.node_state.engine;
    let mut others = engine.list_containers(&[]).await?;
    others.retain(|other| {
        other.id.as_deref() != Some(id)
            && other.state != Some(State::EXITED)
            && !label(&other.labels, CONTAINER).is_empty()
    });
    for other in &others {
        if let Some(mount) = mounts.iter().find(|mount| mount.is_replaceable_by(other)) {
            ensure!(
                has_failed_to_start(engine, other).await?,
                Rejection(format!(
                    "the pod asks for a subPath of {:?} that another container can replace, which the agent refuses \
                     without --allow-privileged",
                    mount.volume
                ))
            );
        }
    }
    // A container that has exited since the sub-path was resolved may have changed it.
    for mount in mounts {
        let Some(sub_path) = mount.sub_path.as_ref().filter(|sub_path| !sub_path.is_empty()) else { continue };
        let resolved = sandbox.run_task(&["resolve", "--", &mount.volume, sub_path], &[]).await?;
        ensure!(resolved == *sub_path, "the subPath of {:?} has changed while it was being mounted", mount.volume);
    }
    let starting = others.iter().filter(|other| other.state == Some(State::CREATED));
    for other in starting.filter(|other| mounts.iter().any(|mount| mount.can_replace(other))) {
        let waited = tokio::time::timeout(START_TIMEOUT, wait_for_start(engine, other)).await;
        waited.context("another container is still mounting a subPath of the same claim")??;
    }
    Ok(())
}

async fn inspect(engine: &Engine, container: &ContainerSummary) -> anyhow::Result<Option<ContainerState>> {
    let inspected = engine.api.inspect_container(container.id.as_deref().unwrap_or_default(), None).await;
    Ok(ignore_not_found(inspected)?.and_then(|container| container.state))
}

/// Docker leaves a container that it could not start in the state `created`, with an error.
fn has_error(state: &ContainerState) -> bool {
    state.error.as_ref().is_some_and(|error| !error.is_empty())
}

/// Returns whether the container could not be started, or has been removed.
async fn has_failed_to_start(engine: &Engine, container: &ContainerSummary) -> anyhow::Result<bool> {
    Ok(container.state == Some(State::CREATED) && inspect(engine, container).await?.as_ref().is_none_or(has_error))
}

/// Waits until Docker has started the container, has failed to, or has removed it.
async fn wait_for_start(engine: &Engine, container: &ContainerSummary) -> anyhow::Result<()> {
    let is_starting =
        |state: ContainerState| state.status == Some(ContainerStateStatusEnum::CREATED) && !has_error(&state);
    let mut backoff = Backoff::default();
    while inspect(engine, container).await?.is_some_and(is_starting) {
        backoff.wait().await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    #[test]
    fn only_a_writable_mount_above_a_sub_path_can_replace_it() {
        for (sub_path, theirs, expected) in [
            (Some("a"), json!({"Name": "v", "Source": "", "RW": true}), (true, false)),
            (Some("a"), json!({"Name": "v", "Source": "/v", "RW": false}), (false, false)),
            (Some("a"), json!({"Name": "w", "Source": "", "RW": true}), (false, false)),
            (Some("a"), json!({"Source": "/v/a", "RW": true}), (false, false)),
            (Some("a"), json!({"Source": "/v/ab", "RW": true}), (false, false)),
            (Some("a/b"), json!({"Source": "/v/a", "RW": true}), (true, false)),
            (Some("a"), json!({"Source": "/v/a/b", "RW": false}), (false, true)),
            (None, json!({"Source": "/v/a", "RW": true}), (false, true)),
            (None, json!({"Name": "v", "Source": "/v", "RW": true}), (false, false)),
        ] {
            let ours = ClaimMount {
                volume: "data".to_owned(),
                docker_volume: "v".to_owned(),
                folder: "/v".into(),
                sub_path: sub_path.map(str::to_owned),
                read_only: false,
            };
            let other = parse(json!({"Mounts": [theirs]}));
            assert_eq!((ours.is_replaceable_by(&other), ours.can_replace(&other)), expected, "{sub_path:?} {theirs}");
        }
    }
}
