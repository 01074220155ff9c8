//! Logs, commands and ports of real containers.

use anyhow::anyhow;
use bollard::container::LogOutput;
use bollard::exec::ResizeExecOptions;
use coracle_objects::Pod;
use coracle_proto::v1::{ExecSession, LogSession, TerminalSize};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::engine::{CONTAINER, NODE, UID, plain};
use crate::exec::Exec;
use crate::inspect::SCHEME;
use crate::runtime::DockerRuntime;
use coracle_agent::runtime::{Console, Log, Output, Process, Subject};
use coracle_agent::runtime::{Refusal, RuntimeFuture};

impl DockerRuntime {
    /// Docker's ID for the run, if its labels say that it is this pod's.
    async fn own(&self, Subject { pod, container, run, .. }: Subject<'_>) -> anyhow::Result<String> {
        let labels = [(NODE, self.shared.node.as_str()), (UID, &pod.metadata.uid), (CONTAINER, container)];
        let mut ids = self.shared.engine.containers(&labels).await?.into_iter().filter_map(|found| found.id);
        let gone = || Refusal(format!("Docker no longer has that run of container {container:?}")).into();
        ids.find(|id| run.strip_prefix(SCHEME) == Some(id)).ok_or_else(gone)
    }

    async fn spawn(&self, container: &str, command: ExecSession) -> anyhow::Result<Process<'_>> {
        let engine = &self.shared.engine;
        let mut exec = engine.start_exec(container, command).await?;
        if !engine.has_started(&exec.id).await? {
            // Docker reports this as the command's output and exit code, and Kubernetes as an error.
            let error = anyhow!("error executing command in container: {}", exec.read_output().await?.trim());
            exec.output = stream::iter([Err(error)]).boxed();
        }
        let Exec { id, input, output } = exec;
        let output = output.map_ok(|chunk| {
            let is_error = matches!(chunk, LogOutput::StdErr { .. });
            Output { is_error, bytes: chunk.into_bytes() }
        });
        let awaited = id.clone();
        let exit_code = async move { engine.exit_code(&awaited).await }.boxed();
        let resize = Box::new(move |size| self.resize(id.clone(), size).boxed());
        Ok(Process { input, output: output.boxed(), resize, exit_code })
    }

    async fn resize(&self, exec: String, size: TerminalSize) -> anyhow::Result<()> {
        let options = ResizeExecOptions { width: size.width.try_into()?, height: size.height.try_into()? };
        self.shared.engine.api.resize_exec(&exec, options).await.map_err(plain)
    }
}

impl Console for DockerRuntime {
    fn log<'a>(&'a self, subject: Subject<'a>, wanted: &'a LogSession) -> RuntimeFuture<'a, Log<'a>> {
        Box::pin(async move { self.shared.engine.log(&self.own(subject).await?, wanted).await })
    }

    fn admits(&self, _: &str) -> Result<(), Refusal> {
        Ok(())
    }

    fn exec<'a>(&'a self, subject: Subject<'a>, command: &'a ExecSession) -> RuntimeFuture<'a, Process<'a>> {
        Box::pin(async move { self.spawn(&self.own(subject).await?, command.clone()).await })
    }

    /// From inside the sandbox, so that a server which listens on the pod's loopback is reached too.
    fn dial<'a>(&'a self, pod: &'a Pod, port: u16) -> RuntimeFuture<'a, Process<'a>> {
        Box::pin(async move {
            let sandbox = self.with_tenant(pod, |tenant| Ok(tenant.guest.sandbox.clone()))?;
            let command = self.shared.site()?.program.command(&["dial", &port.to_string()]);
            self.spawn(&sandbox, ExecSession { command, stdin: true, tty: false }).await
        })
    }
}
