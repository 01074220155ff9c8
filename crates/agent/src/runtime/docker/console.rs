//! Logs, commands and ports of real containers.

use anyhow::Context;
use bollard::container::LogOutput;
use bollard::exec::{ResizeExecOptions, StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters::LogsOptions;
use coracle_client::Backoff;
use coracle_objects::Pod;
use coracle_proto::v1::{ExecSession, LogSession, TerminalSize};
use coracle_tunnel::CHUNK_BYTES;
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::Docker;
use super::engine::{CONTAINER, NODE, UID, plain};
use super::observe::SCHEME;
use crate::runtime::{Call, Refusal};
use crate::streams::{Console, Log, Output, Process, Subject};

impl Docker {
    /// Docker's ID for the run, if its labels say that it is this pod's.
    async fn own(&self, Subject { pod, container, run, .. }: Subject<'_>) -> anyhow::Result<String> {
        let labels = [(NODE, self.shared.node.as_str()), (UID, &pod.metadata.uid), (CONTAINER, container)];
        let mut ids = self.shared.engine.containers(&labels).await?.into_iter().filter_map(|found| found.id);
        let gone = || Refusal(format!("Docker no longer has that run of container {container:?}")).into();
        ids.find(|id| run.strip_prefix(SCHEME) == Some(id)).ok_or_else(gone)
    }

    async fn spawn(&self, container: &str, command: ExecSession) -> anyhow::Result<Process<'_>> {
        let (api, ExecSession { command, stdin, tty }) = (&self.shared.engine.api, command);
        let config = ExecConfig {
            cmd: Some(command),
            attach_stdin: Some(stdin),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            tty: Some(tty),
            ..Default::default()
        };
        let id = api.create_exec(container, config).await.map_err(plain)?.id;
        // Here `tty` only turns off the framing of the output, which bollard would then have to guess at.
        let framed = StartExecOptions { detach: false, tty: false, output_capacity: Some(CHUNK_BYTES) };
        let started = api.start_exec(&id, Some(framed)).await.map_err(plain)?;
        let StartExecResults::Attached { output, input } = started else {
            anyhow::bail!("Docker did not attach to the command");
        };
        let output = output.map_err(plain).map_ok(|chunk| {
            let is_error = matches!(chunk, LogOutput::StdErr { .. });
            Output { is_error, bytes: chunk.into_bytes() }
        });
        let exit_code = self.exit_code(id.clone()).boxed();
        let resize = Box::new(move |size| self.resize(id.clone(), size).boxed());
        Ok(Process { input, output: output.boxed(), resize, exit_code })
    }

    async fn resize(&self, exec: String, size: TerminalSize) -> anyhow::Result<()> {
        let options = ResizeExecOptions { width: size.width.try_into()?, height: size.height.try_into()? };
        self.shared.engine.api.resize_exec(&exec, options).await.map_err(plain)
    }

    async fn exit_code(&self, exec: String) -> anyhow::Result<i32> {
        let mut backoff = Backoff::default();
        loop {
            let state = self.shared.engine.api.inspect_exec(&exec).await.map_err(plain)?;
            if state.running != Some(true) {
                return Ok(state.exit_code.context("the command has no exit code")?.try_into()?);
            }
            backoff.wait().await;
        }
    }
}

impl Console for Docker {
    fn log<'a>(&'a self, subject: Subject<'a>, wanted: &'a LogSession) -> Call<'a, Log<'a>> {
        Box::pin(async move {
            let options = LogsOptions {
                stdout: true,
                stderr: true,
                follow: wanted.follow,
                timestamps: wanted.timestamps,
                tail: wanted.tail_lines.map_or("all".to_owned(), |lines| lines.to_string()),
                since: wanted.since_unix_seconds.unwrap_or(0).max(0).try_into().unwrap_or(i32::MAX),
                until: 0,
            };
            let lines = self.shared.engine.api.logs(&self.own(subject).await?, Some(options));
            Ok(lines.map_ok(LogOutput::into_bytes).map_err(plain).boxed())
        })
    }

    fn admits(&self, _: &str) -> Result<(), Refusal> {
        Ok(())
    }

    fn exec<'a>(&'a self, subject: Subject<'a>, command: &'a ExecSession) -> Call<'a, Process<'a>> {
        Box::pin(async move { self.spawn(&self.own(subject).await?, command.clone()).await })
    }

    /// From inside the sandbox, so that a server which listens on the pod's loopback is reached too.
    fn dial<'a>(&'a self, pod: &'a Pod, port: u16) -> Call<'a, Process<'a>> {
        Box::pin(async move {
            let sandbox = self.with_tenant(pod, |tenant| Ok(tenant.guest.sandbox.clone()))?;
            let command = self.shared.site()?.program.command(&["dial", &port.to_string()]);
            self.spawn(&sandbox, ExecSession { command, stdin: true, tty: false }).await
        })
    }
}
