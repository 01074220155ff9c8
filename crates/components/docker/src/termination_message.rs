//! Termination messages.
//!
//! A container's `terminationMessagePath` is a file in a volume of its sandbox, so the file can be read after the
//! container has exited.

use bollard::models::{Mount, MountType};
use coracle_agent::runtime::ContainerInstance;
use coracle_containers::termination_message::{
    FALLBACK_BYTES, FALLBACK_LINES, falls_back_to_logs, has_message_file, truncate,
};
use coracle_proto::v1::LogSession;
use futures::TryStreamExt;

use crate::inspect::CONTAINER_ID_PREFIX;
use crate::logs;
use crate::pod_sandbox::PodSandbox;
use crate::pod_spec::{Container, clean_path};
use crate::tasks::TERMINATION_MESSAGE_VOLUME;

/// Returns the name of an instance's file. Only the latest instance and the one before it are kept, so two files are
/// enough.
fn file_name(container: &str, restart_count: i32) -> String {
    format!("{container}.{}", restart_count % 2)
}

/// Creates an empty file for a new instance, and returns its mount.
pub(crate) async fn create_file(
    sandbox: &PodSandbox,
    spec: &Container,
    restart_count: i32,
) -> anyhow::Result<Option<Mount>> {
    let Some(dir) = sandbox.message_dir.as_ref().filter(|_| has_message_file(spec)) else { return Ok(None) };
    let file = file_name(&spec.name, restart_count);
    sandbox.run_task(&["create-message", TERMINATION_MESSAGE_VOLUME, &file], &[]).await?;
    Ok(Some(Mount {
        typ: Some(MountType::BIND),
        source: Some(format!("{dir}/{file}")),
        target: Some(clean_path(&spec.termination_message_path)),
        ..Default::default()
    }))
}

/// Gives each instance that has exited its message. Each message is read from the sandbox only once.
pub(crate) async fn add_messages(sandbox: &PodSandbox, instances: &mut [ContainerInstance]) {
    sandbox.messages.lock().retain(|id, _| instances.iter().any(|instance| instance.id == *id));
    for instance in instances.iter_mut().filter(|instance| instance.termination_detail.is_none()) {
        let Some(exit) = instance.exit else { continue };
        let cached = sandbox.messages.lock().get(&instance.id).cloned();
        let message = match cached {
            Some(message) => message,
            None => match read_message(sandbox, instance, exit.code).await {
                Ok(message) => sandbox.messages.lock().entry(instance.id.clone()).or_insert(message).clone(),
                Err(error) => format!("Error on reading termination log: {error:#}"),
            },
        };
        instance.termination_detail = Some(Box::new((exit.reason(), truncate(message, &sandbox.pod_spec))));
    }
}

async fn read_message(sandbox: &PodSandbox, instance: &ContainerInstance, exit_code: i32) -> anyhow::Result<String> {
    let spec = &sandbox.container(&instance.container)?;
    let mut message = String::new();
    if sandbox.message_dir.is_some() && has_message_file(spec) {
        let file = file_name(&spec.name, instance.restart_count);
        message = sandbox.run_task(&["read-message", TERMINATION_MESSAGE_VOLUME, &file], &[]).await?;
    }
    if !falls_back_to_logs(spec, &message, exit_code) {
        return Ok(message);
    }
    let options = LogSession { tail_lines: Some(FALLBACK_LINES), ..Default::default() };
    let mut log =
        logs::read(&sandbox.node_state.engine, instance.id.trim_start_matches(CONTAINER_ID_PREFIX), &options).await?;
    let mut tail = Vec::new();
    while let Some(bytes) = log.try_next().await? {
        tail.extend_from_slice(&bytes);
        tail.drain(..tail.len().saturating_sub(FALLBACK_BYTES));
    }
    Ok(String::from_utf8_lossy(&tail).into_owned())
}
