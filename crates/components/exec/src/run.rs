//! One start of a container's program, with the init process around it.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use coracle_agent::runtime::{OutputChunk, RuntimeFuture};
use coracle_containers::handler::Instance;
use coracle_containers::pod_context::PodContext;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use crate::helper::{Helper, duplicate};
use crate::launch::Launch;
use crate::process::{Input, Output, Process, Streams};
use crate::protocol::{Isolation, KILL, TERMINATE};
use crate::sandbox::Sandbox;

/// How much of a command's output is kept for messages.
const MAX_OUTPUT_BYTES: usize = 10 << 10;
/// How far an attached client may fall behind.
const MAX_QUEUED_CHUNKS: usize = 256;

/// A program that has started. Dropping it kills every process of the container.
pub(crate) struct Run {
    pub(crate) program: Process,
    /// The program's standard input, if its container has `stdin` or `tty`.
    input: Mutex<Option<Input>>,
    /// Whether the input ends with the first client that attaches to it.
    is_input_once: bool,
    /// The clients that are attached to the output.
    attached: Mutex<Vec<mpsc::Sender<OutputChunk>>>,
    pub(crate) init: Arc<Helper>,
    sandbox: Arc<Sandbox>,
}

impl Run {
    /// Starts the program. `on_init` gets the process ID above all of the container's processes, before there is any.
    pub(crate) async fn start(
        sandbox: Arc<Sandbox>,
        launch: &Launch,
        on_init: impl FnOnce(u32),
    ) -> anyhow::Result<(Self, Output)> {
        let holder = &sandbox.holder;
        let has_namespaces = holder.isolation != Isolation::None;
        let init = Helper::start(if has_namespaces { "container" } else { "init" })?;
        on_init(init.pid);
        if has_namespaces {
            init.call(&(), duplicate(&holder.namespaces)?).await?;
        }
        init.call(&launch.setup, Vec::new()).await?;
        let spec = &launch.spec;
        // A container with an input is meant for `attach`, whose client keeps the two outputs apart.
        let streams = Streams { stdin: spec.stdin, tty: spec.tty, separate_errors: spec.stdin };
        let (program, input, output) = Process::spawn(&init, launch.command.clone(), streams).await?;
        sandbox.container_roots.lock().insert(init.pid);
        let is_input_once = spec.stdin_once && !spec.tty;
        let attached = Mutex::default();
        Ok((Self { program, input: Mutex::new(input), is_input_once, attached, init, sandbox }, output))
    }

    /// Returns the program's input for one client.
    pub(crate) fn attach_input(&self) -> io::Result<Option<Input>> {
        let mut input = self.input.lock();
        if self.is_input_once { Ok(input.take()) } else { input.as_ref().map(Input::try_clone).transpose() }
    }

    /// Returns what the program writes from now on. It ends when this is dropped.
    pub(crate) fn attach_output(&self) -> Output {
        let (sender, mut receiver) = mpsc::channel(MAX_QUEUED_CHUNKS);
        self.attached.lock().push(sender);
        stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).boxed()
    }

    /// Passes output on to the attached clients. A slow client slows the program down, and so loses nothing.
    pub(crate) async fn copy_to_attached(&self, OutputChunk { is_error, bytes }: OutputChunk) {
        self.attached.lock().retain(|client| !client.is_closed());
        let clients = self.attached.lock().clone();
        for client in clients {
            let _ = client.send(OutputChunk { is_error, bytes: bytes.clone() }).await;
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.sandbox.container_roots.lock().remove(&self.init.pid);
    }
}

impl Instance for Run {
    fn pod(&self) -> &PodContext {
        &self.sandbox.context
    }

    fn run_command(&self, command: Vec<String>) -> RuntimeFuture<'_> {
        Box::pin(async move {
            let (process, _, mut output) = Process::spawn(&self.init, command, Streams::default()).await?;
            let mut kept = Vec::new();
            let exit = process.wait();
            let reading = async {
                while let Ok(Some(chunk)) = output.try_next().await {
                    kept.extend(chunk.bytes.iter().take(MAX_OUTPUT_BYTES - kept.len()));
                }
            };
            // A hook may leave a process behind that keeps the output open, so the exit is what ends the wait.
            let code = tokio::select! {
                biased;
                () = reading => process.wait().await,
                code = exit => code,
            };
            ensure!(code == 0, "{} (exit code {code})", String::from_utf8_lossy(&kept).trim());
            Ok(())
        })
    }

    fn run_probe_command(&self, _: &'static str, command: Vec<String>, timeout: Duration) -> RuntimeFuture<'_> {
        Box::pin(async move {
            let result = tokio::time::timeout(timeout, self.run_command(command)).await;
            result.map_err(|_| anyhow!("command timed out after {timeout:?}"))?
        })
    }

    fn connect<'a>(&'a self, host: &'a str, port: u16) -> RuntimeFuture<'a, TcpStream> {
        Box::pin(async move {
            let is_own = |ip: IpAddr| ip.is_loopback() || ip == self.sandbox.context.ip;
            ensure!(host == "localhost" || host.parse().is_ok_and(is_own), "--exec reaches only the pod's own ports");
            self.sandbox.connect(port).await
        })
    }

    fn terminate(&self) -> RuntimeFuture<'_> {
        self.program.signal(TERMINATE);
        Box::pin(async { Ok(()) })
    }

    fn kill(&self) -> RuntimeFuture<'_> {
        self.program.signal(KILL);
        Box::pin(async { Ok(()) })
    }
}
