//! Copies the files of an image into a pod's volume. Only recent engines can mount an image, but every one can export
//! the files of a container that has never run.

use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::UploadToContainerOptions;
use coracle_objects::Pod;
use futures::TryStreamExt;

use crate::engine::error_message;
use crate::labels::CONTAINER;
use crate::pod_sandbox::PodSandbox;
use crate::sandbox_container;
use crate::tasks::VOLUMES_DIR;

/// Fills the volume of this name, if it is an image volume. The agent has pulled its image.
pub(crate) async fn fill(sandbox: &PodSandbox, pod: &Pod, volume: &str) -> anyhow::Result<()> {
    let found = sandbox.pod_spec.volumes.iter().find(|each| each.name == volume);
    let Some(source) = found.and_then(|volume| volume.image.as_ref()) else { return Ok(()) };
    let node_state = &sandbox.node_state;
    let engine = &node_state.engine;
    // No container of the pod can have this name, because of the dot.
    let role = format!("volume.{volume}");
    let name = format!("{}_{role}", sandbox_container::pod_name(node_state, pod));
    // An agent that was stopped during a copy has left this container behind.
    engine.remove(&name).await?;
    let body = ContainerCreateBody {
        image: Some(source.reference.clone()),
        // Docker wants a command even for a container that is never started.
        entrypoint: Some(vec!["/never-started".to_owned()]),
        working_dir: Some("/".to_owned()),
        labels: Some(sandbox_container::pod_labels(node_state, pod, &[(CONTAINER, &role)])?),
        host_config: Some(HostConfig { network_mode: Some("none".to_owned()), ..Default::default() }),
        ..Default::default()
    };
    let id = engine.create(name, body).await?;
    let archive = bollard::body_try_stream(engine.api.export_container(&id).map_err(std::io::Error::other));
    let options = UploadToContainerOptions { path: format!("{VOLUMES_DIR}/{volume}"), ..Default::default() };
    let copied = engine.api.upload_to_container(&sandbox.container_id, Some(options), archive).await;
    engine.remove(&id).await?;
    copied.map_err(error_message)
}
