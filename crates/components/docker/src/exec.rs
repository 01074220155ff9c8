//! Runs commands in containers, for `kubectl exec`, probes, hooks and the tasks of a sandbox.

use std::pin::Pin;

use anyhow::{Context, bail, ensure};
use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::{ExecConfig, HostConfig};
use coracle_agent::runtime::OutputChunk;
use coracle_client::Backoff;
use coracle_proto::v1::ExecSession;
use coracle_tunnel::CHUNK_BYTES;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::engine::{Engine, error_message};
use crate::node_state::NodeState;

/// How much of a command's output is kept for messages.
const MAX_OUTPUT_BYTES: usize = 10 << 10;

/// A command that Docker was asked to start.
pub(crate) struct Exec {
    pub(crate) id: String,
    pub(crate) input: Pin<Box<dyn AsyncWrite + Send>>,
    pub(crate) output: BoxStream<'static, anyhow::Result<LogOutput>>,
}

impl Exec {
    /// Waits for the output to end, and returns its beginning.
    pub(crate) async fn read_output(&mut self) -> anyhow::Result<String> {
        let mut kept = Vec::new();
        while let Some(chunk) = self.output.try_next().await? {
            kept.extend(chunk.into_bytes().into_iter().take(MAX_OUTPUT_BYTES - kept.len()));
        }
        Ok(String::from_utf8_lossy(&kept).into_owned())
    }
}

/// Converts one frame of Docker's output.
pub(crate) fn to_chunk(frame: LogOutput) -> OutputChunk {
    OutputChunk { is_error: matches!(frame, LogOutput::StdErr { .. }), bytes: frame.into_bytes() }
}

/// Asks Docker to start a command in a container, and attaches to it.
pub(crate) async fn start(engine: &Engine, container: &str, session: ExecSession) -> anyhow::Result<Exec> {
    let config = ExecConfig {
        cmd: Some(session.command),
        attach_stdin: Some(session.stdin),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        tty: Some(session.tty),
        ..Default::default()
    };
    let id = engine.api.create_exec(container, config).await.map_err(error_message)?.id;
    // Here `tty` only turns off the framing of the output, which bollard would then have to guess at.
    let framed = StartExecOptions { detach: false, tty: false, output_capacity: Some(CHUNK_BYTES) };
    match engine.api.start_exec(&id, Some(framed)).await.map_err(error_message)? {
        StartExecResults::Attached { output, input } => {
            Ok(Exec { id, input, output: output.map_err(error_message).boxed() })
        }
        StartExecResults::Detached => bail!("Docker did not attach to the command"),
    }
}

/// Waits until the command has a process. Returns false if it could not start, in which case its output says why.
pub(crate) async fn wait_for_start(engine: &Engine, exec: &str) -> anyhow::Result<bool> {
    let mut backoff = Backoff::default();
    loop {
        let state = engine.api.inspect_exec(exec).await.map_err(error_message)?;
        let has_process = state.pid.is_some_and(|pid| pid > 0);
        if has_process || state.exit_code.is_some() {
            return Ok(has_process);
        }
        backoff.wait().await;
    }
}

/// Waits for a command that has started to end, and returns its exit code.
pub(crate) async fn wait_for_exit(engine: &Engine, exec: &str) -> anyhow::Result<i32> {
    let mut backoff = Backoff::default();
    loop {
        let state = engine.api.inspect_exec(exec).await.map_err(error_message)?;
        if state.running != Some(true) {
            return Ok(state.exit_code.context("the command has no exit code")?.try_into()?);
        }
        backoff.wait().await;
    }
}

/// Returns the command's `output` if it exits with 0, and fails with it otherwise.
pub(crate) async fn require_success(engine: &Engine, exec: &str, output: String) -> anyhow::Result<String> {
    let code = wait_for_exit(engine, exec).await?;
    ensure!(code == 0, "{} (exit code {code})", output.trim());
    Ok(output)
}

/// Runs a command that must succeed, and returns the beginning of its output.
pub(crate) async fn run(
    engine: &Engine,
    container: &str,
    command: Vec<String>,
    input: &[u8],
) -> anyhow::Result<String> {
    let session = ExecSession { command, stdin: !input.is_empty(), tty: false };
    let mut exec = start(engine, container, session).await?;
    // If the command ends without reading, its output says why.
    let _ = exec.input.write_all(input).await;
    let _ = exec.input.flush().await;
    let output = exec.read_output().await?;
    require_success(engine, &exec.id, output).await
}

/// Kills a command and its process group. Does not wait for them to end.
///
/// Docker has no call for this. It only tells the command's process ID on the host, where the agent may be unable
/// to send signals. So a short-lived container in the host's PID namespace sends it.
pub(crate) async fn kill(node_state: &NodeState, container: &str, exec: &str) -> anyhow::Result<()> {
    let engine = &node_state.engine;
    let inspected = engine.api.inspect_container(container, None).await.map_err(error_message)?;
    let runtime = inspected.host_config.and_then(|host| host.runtime).unwrap_or_default();
    // Under a runtime with a kernel of its own, the process ID can be that of the whole container.
    ensure!(runtime.contains("runc") || runtime.contains("crun"), "the runtime {runtime:?} hides its processes");
    let state = engine.api.inspect_exec(exec).await.map_err(error_message)?;
    let Some(pid) = state.pid.filter(|pid| *pid > 0 && state.running == Some(true)) else { return Ok(()) };
    let host = HostConfig {
        pid_mode: Some("host".to_owned()),
        network_mode: Some("none".to_owned()),
        // Docker's AppArmor profile allows no signal to a process that has another profile.
        security_opt: Some(vec!["apparmor=unconfined".to_owned()]),
        auto_remove: Some(true),
        ..Default::default()
    };
    let task = ["kill", &pid.to_string(), container];
    let body = node_state.setup()?.sandbox_image.container(&task, engine.labels(&[]), &["KILL"], host);
    engine.create_and_start(format!("{}_kill_{:08x}", engine.prefix(), fastrand::u32(..)), body).await.map(drop)
}
