//! Serves `kubectl logs`, `exec`, `attach`, `port-forward` and `top` for real containers.

use anyhow::anyhow;
use bollard::exec::ResizeExecOptions;
use coracle_agent::runtime::{ExecProcess, LogStream, Rejection, RuntimeFuture, StreamTarget, StreamingRuntime, Usage};
use coracle_objects::Pod;
use coracle_proto::v1::{ExecSession, LogSession, TerminalSize};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::engine::{Engine, error_message};
use crate::exec::{self, Exec};
use crate::inspect::CONTAINER_ID_PREFIX;
use crate::labels::{CONTAINER, NODE, UID};
use crate::node_state::NodeState;
use crate::runtime::DockerRuntime;
use crate::{attach, logs, usage};

/// Returns Docker's ID for the instance, if its labels say that it belongs to this pod. Without that check, whoever can
/// write a pod's status could reach any container of the engine.
async fn docker_id(
    node_state: &NodeState,
    StreamTarget { pod, container, instance_id, .. }: StreamTarget<'_>,
) -> anyhow::Result<String> {
    let labels = [(NODE, node_state.node_name.as_str()), (UID, &pod.metadata.uid), (CONTAINER, container)];
    let mut ids = node_state.engine.list_containers(&labels).await?.into_iter().filter_map(|found| found.id);
    let not_found = || Rejection(format!("Docker no longer has that run of container {container:?}")).into();
    ids.find(|id| instance_id.strip_prefix(CONTAINER_ID_PREFIX) == Some(id)).ok_or_else(not_found)
}

/// Starts a command in the container with this Docker ID.
async fn spawn<'a>(engine: &'a Engine, container: &str, command: ExecSession) -> anyhow::Result<ExecProcess<'a>> {
    let mut started = exec::start(engine, container, command).await?;
    if !exec::wait_for_start(engine, &started.id).await? {
        // Docker reports a command that cannot start through its output and exit code. Kubernetes reports it as an
        // error.
        let error = anyhow!("error executing command in container: {}", started.read_output().await?.trim());
        started.output = stream::iter([Err(error)]).boxed();
    }
    let Exec { id, input, output } = started;
    let output = output.map_ok(exec::to_chunk);
    let exec_id = id.clone();
    let exit_code = async move { exec::wait_for_exit(engine, &exec_id).await }.boxed();
    let resize = Box::new(move |size| resize_terminal(engine, id.clone(), size).boxed());
    Ok(ExecProcess { input, output: output.boxed(), resize, exit_code })
}

async fn resize_terminal(engine: &Engine, exec_id: String, size: TerminalSize) -> anyhow::Result<()> {
    let options = ResizeExecOptions { width: size.width.try_into()?, height: size.height.try_into()? };
    engine.api.resize_exec(&exec_id, options).await.map_err(error_message)
}

impl StreamingRuntime for DockerRuntime {
    fn container_logs<'a>(
        &'a self,
        target: StreamTarget<'a>,
        options: &'a LogSession,
    ) -> RuntimeFuture<'a, LogStream<'a>> {
        Box::pin(async move {
            logs::read(&self.node_state.engine, &docker_id(&self.node_state, target).await?, options).await
        })
    }

    fn check_supported(&self, _: &str) -> Result<(), Rejection> {
        Ok(())
    }

    fn exec<'a>(&'a self, target: StreamTarget<'a>, command: &'a ExecSession) -> RuntimeFuture<'a, ExecProcess<'a>> {
        Box::pin(async move {
            spawn(&self.node_state.engine, &docker_id(&self.node_state, target).await?, command.clone()).await
        })
    }

    fn attach<'a>(&'a self, target: StreamTarget<'a>, options: &'a ExecSession) -> RuntimeFuture<'a, ExecProcess<'a>> {
        Box::pin(async move {
            attach::start(&self.node_state.engine, docker_id(&self.node_state, target).await?, options).await
        })
    }

    fn usage<'a>(&'a self, target: StreamTarget<'a>) -> RuntimeFuture<'a, Usage> {
        Box::pin(
            async move { usage::measure(&self.node_state.engine, &docker_id(&self.node_state, target).await?).await },
        )
    }

    /// Connects from inside the sandbox, so that a server which listens only on the pod's loopback address is reached
    /// too.
    fn port_forward<'a>(&'a self, pod: &'a Pod, port: u16) -> RuntimeFuture<'a, ExecProcess<'a>> {
        Box::pin(async move {
            let sandbox = self.with_pod_worker(pod, |worker| Ok(worker.sandbox.container_id.clone()))?;
            let command = self.node_state.setup()?.sandbox_image.command(&["dial", &port.to_string()]);
            spawn(&self.node_state.engine, &sandbox, ExecSession { command, stdin: true, tty: false }).await
        })
    }
}
