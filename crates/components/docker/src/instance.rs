//! Carries out the probes, the hooks and the stop of one container instance in Docker.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use coracle_agent::runtime::RuntimeFuture;
use coracle_api::Clock;
use coracle_containers::handler::Instance;
use coracle_containers::pod_context::PodContext;
use coracle_proto::v1::ExecSession;
use parking_lot::Mutex;
use tokio::net::TcpStream;

use crate::exec;
use crate::pod_sandbox::PodSandbox;

/// How long Docker may take to start a probe's command, or to end one that was killed.
const DOCKER_TIMEOUT: Duration = Duration::from_secs(30);

/// One Docker container.
pub(crate) struct DockerInstance {
    sandbox: Arc<PodSandbox>,
    /// The instance's Docker ID.
    id: String,
    /// The ID of each probe's last command, for as long as that command has timed out and may still be running. The
    /// next command does not start before it has ended, so that they cannot pile up.
    timed_out: Mutex<HashMap<&'static str, String>>,
}

impl DockerInstance {
    pub(crate) fn new(sandbox: Arc<PodSandbox>, id: String) -> Self {
        Self { sandbox, id, timed_out: Mutex::default() }
    }

    /// Runs a probe's command. As under containerd, the timeout counts from when the command has started.
    async fn run_with_timeout(
        &self,
        kind: &'static str,
        command: Vec<String>,
        timeout: Duration,
    ) -> anyhow::Result<()> {
        let engine = &self.sandbox.node_state.engine;
        let last = self.timed_out.lock().get(kind).cloned();
        if let Some(last) = last
            && tokio::time::timeout(DOCKER_TIMEOUT, exec::wait_for_exit(engine, &last)).await.is_err()
        {
            bail!("the command that last timed out is still running");
        }
        self.timed_out.lock().remove(kind);
        let mut started = exec::start(engine, &self.id, ExecSession { command, stdin: false, tty: false }).await?;
        let id = started.id.clone();
        let deadline = async {
            let _ = tokio::time::timeout(DOCKER_TIMEOUT, exec::wait_for_start(engine, &id)).await;
            Clock::system().sleep(timeout).await;
        };
        tokio::select! {
            biased;
            output = started.read_output() => exec::require_success(engine, &id, output?).await.map(drop),
            () = deadline => {
                self.timed_out.lock().insert(kind, id.clone());
                Err(anyhow!("command timed out after {timeout:?}"))
            }
        }
    }
}

impl Instance for DockerInstance {
    fn pod(&self) -> &PodContext {
        &self.sandbox.context
    }

    fn run_command(&self, command: Vec<String>) -> RuntimeFuture<'_> {
        Box::pin(async move { exec::run(&self.sandbox.node_state.engine, &self.id, command, &[]).await.map(drop) })
    }

    fn run_probe_command(&self, kind: &'static str, command: Vec<String>, timeout: Duration) -> RuntimeFuture<'_> {
        Box::pin(async move {
            let result = self.run_with_timeout(kind, command, timeout).await;
            if let Some(exec_id) = self.timed_out.lock().get(kind).cloned() {
                let node_state = self.sandbox.node_state.clone();
                let container = self.id.clone();
                // In a task of its own, the kill neither delays the probe's result nor is cancelled halfway.
                tokio::spawn(async move {
                    if let Err(error) = exec::kill(&node_state, &container, &exec_id).await {
                        tracing::debug!(container, "cannot kill a probe's command: {error:#}");
                    }
                });
            }
            result
        })
    }

    fn connect<'a>(&'a self, host: &'a str, port: u16) -> RuntimeFuture<'a, TcpStream> {
        Box::pin(async move { Ok(TcpStream::connect((host, port)).await?) })
    }

    /// Sends the image's stop signal.
    fn terminate(&self) -> RuntimeFuture<'_> {
        Box::pin(async {
            let engine = &self.sandbox.node_state.engine;
            let inspected = engine.api.inspect_container(&self.id, None).await;
            let signal = inspected.ok().and_then(|container| container.config?.stop_signal);
            engine.signal(&self.id, signal.as_deref().filter(|signal| !signal.is_empty()).unwrap_or("SIGTERM")).await
        })
    }

    fn kill(&self) -> RuntimeFuture<'_> {
        Box::pin(self.sandbox.node_state.engine.signal(&self.id, "SIGKILL"))
    }
}
