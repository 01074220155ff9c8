//! Termination messages.
//!
//! A run's `terminationMessagePath` is a file in a volume of its sandbox, which outlives the run.

use bollard::models::{Mount, MountType};
use coracle_proto::v1::LogSession;
use futures::TryStreamExt;

use crate::inspect::SCHEME;
use crate::pod_spec::{Container, clean_path};
use crate::pod_worker::Guest;
use coracle_agent::runtime::Run;

/// The volume's name. That of a pod's own volume cannot hold a dot.
pub(crate) const VOLUME: &str = "termination.messages";
const FALLBACK_LINES: u64 = 80;
const FALLBACK_BYTES: usize = 2048;
/// What a pod's containers share equally.
const MAX_POD_BYTES: usize = 12 << 10;

/// Only a run and the one before it are kept, so two files are enough.
fn file_name(container: &str, restarts: i32) -> String {
    format!("{container}.{}", restarts % 2)
}

impl Guest {
    /// Makes an empty file for a new run, and returns its mount.
    pub(crate) async fn message_mount(&self, spec: &Container, restarts: i32) -> anyhow::Result<Option<Mount>> {
        let Some(dir) = self.message_dir.as_ref().filter(|_| has_message_file(spec)) else { return Ok(None) };
        let file = file_name(&spec.name, restarts);
        self.in_sandbox(&["create-message", VOLUME, &file], &[]).await?;
        Ok(Some(Mount {
            typ: Some(MountType::BIND),
            source: Some(format!("{dir}/{file}")),
            target: Some(clean_path(&spec.termination_message_path)),
            ..Default::default()
        }))
    }

    /// Gives each run that has ended its message. Each message is read once.
    pub(crate) async fn add_messages(&self, runs: &mut [Run]) {
        self.messages.lock().retain(|id, _| runs.iter().any(|run| run.id == *id));
        for run in runs.iter_mut().filter(|run| run.ending.is_none()) {
            let Some(exit) = run.exit else { continue };
            let known = self.messages.lock().get(&run.id).cloned();
            let mut message = match known {
                Some(message) => message,
                None => match self.read_message(run, exit.code).await {
                    Ok(message) => self.messages.lock().entry(run.id.clone()).or_insert(message).clone(),
                    Err(error) => format!("Error on reading termination log: {error:#}"),
                },
            };
            message
                .truncate(message.floor_char_boundary(MAX_POD_BYTES / self.manifest.all_containers().count().max(1)));
            run.ending = Some(Box::new((exit.reason(), message)));
        }
    }

    async fn read_message(&self, run: &Run, exit_code: i32) -> anyhow::Result<String> {
        let spec = self.manifest.container(&run.container)?;
        let mut message = String::new();
        if self.message_dir.is_some() && has_message_file(spec) {
            message = self.in_sandbox(&["read-message", VOLUME, &file_name(&spec.name, run.restarts)], &[]).await?;
        }
        if !message.is_empty() || exit_code == 0 || spec.termination_message_policy != "FallbackToLogsOnError" {
            return Ok(message);
        }
        let wanted = LogSession { tail_lines: Some(FALLBACK_LINES), ..Default::default() };
        let mut log = self.shared.engine.log(run.id.trim_start_matches(SCHEME), &wanted).await?;
        let mut end = Vec::new();
        while let Some(bytes) = log.try_next().await? {
            end.extend_from_slice(&bytes);
            end.drain(..end.len().saturating_sub(FALLBACK_BYTES));
        }
        Ok(String::from_utf8_lossy(&end).into_owned())
    }
}

/// Docker refuses two mounts at one path.
fn has_message_file(spec: &Container) -> bool {
    let path = clean_path(&spec.termination_message_path);
    path != "/" && spec.volume_mounts.iter().all(|mount| mount.target() != path)
}
