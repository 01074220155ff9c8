//! The part of a runtime that serves `kubectl logs`, `exec`, `attach`, `port-forward` and `top`.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use coracle_client::Informer;
use coracle_objects::Pod;
use coracle_proto::v1::{ExecSession, LogSession, TerminalSize};
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

use super::error::{Rejection, RuntimeFuture};

/// A container's log, in chunks.
pub type LogStream<'a> = BoxStream<'a, anyhow::Result<Bytes>>;

/// Opens streams to a pod's containers.
pub trait StreamingRuntime: Send + Sync {
    /// Reads the log of a container instance. A log that is followed ends when the instance does.
    fn container_logs<'a>(
        &'a self,
        target: StreamTarget<'a>,
        options: &'a LogSession,
    ) -> RuntimeFuture<'a, LogStream<'a>>;

    /// Fails if the runtime supports `operation`, which is `exec` or `port-forward`, for no pod at all.
    fn check_supported(&self, operation: &str) -> Result<(), Rejection>;

    /// Starts a command in a running container.
    fn exec<'a>(&'a self, target: StreamTarget<'a>, command: &'a ExecSession) -> RuntimeFuture<'a, ExecProcess<'a>>;

    /// Connects to the input and the output of a running container's own process. `options` fit the container: it has
    /// `tty` if the container has, and `stdin` only if the container has. The output ends when the container does.
    fn attach<'a>(&'a self, target: StreamTarget<'a>, options: &'a ExecSession) -> RuntimeFuture<'a, ExecProcess<'a>>;

    /// Measures what a running container uses now.
    fn usage<'a>(&'a self, target: StreamTarget<'a>) -> RuntimeFuture<'a, Usage>;

    /// Connects to a port of the pod. The connection is the input and the output of the returned process, which writes
    /// to its error output if it cannot connect.
    fn port_forward<'a>(&'a self, pod: &'a Pod, port: u16) -> RuntimeFuture<'a, ExecProcess<'a>>;
}

/// The container instance that a request is for.
#[derive(Clone, Copy)]
pub struct StreamTarget<'a> {
    /// The pod, as it was when the request arrived.
    pub pod: &'a Arc<Pod>,
    /// The informer in which the pod's later changes appear.
    pub pods: &'a Informer<Pod>,
    /// The container's name.
    pub container: &'a str,
    /// The instance's ID from the pod's status. Others than the agent can write that status, so a runtime must check
    /// that the ID belongs to this pod.
    pub instance_id: &'a str,
}

/// A command that has started.
pub struct ExecProcess<'a> {
    /// Its standard input.
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    /// Its standard output and standard error.
    pub output: BoxStream<'a, anyhow::Result<OutputChunk>>,
    /// Changes the size of its terminal.
    pub resize: Box<dyn Fn(TerminalSize) -> RuntimeFuture<'a> + Send + Sync + 'a>,
    /// Its exit code. Await this after the output has ended.
    pub exit_code: RuntimeFuture<'a, i32>,
}

/// The resources that a container uses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// Its CPU time in each second, in nanoseconds.
    pub cpu_nanocores: u64,
    /// Its working set.
    pub memory_bytes: u64,
}

/// Some bytes that a process has written.
pub struct OutputChunk {
    /// Whether they went to standard error.
    pub is_error: bool,
    /// The bytes themselves.
    pub bytes: Bytes,
}
