//! What a runtime offers to people: logs, commands and ports.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use coracle_client::Informer;
use coracle_objects::Pod;
use coracle_proto::v1::{ExecSession, LogSession, TerminalSize};
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

use crate::runtime::{Refusal, RuntimeFuture};

pub type Log<'a> = BoxStream<'a, anyhow::Result<Bytes>>;

pub trait Console: Send + Sync {
    /// A log that is followed ends with its run.
    fn log<'a>(&'a self, subject: Subject<'a>, wanted: &'a LogSession) -> RuntimeFuture<'a, Log<'a>>;

    /// Refuses `exec` or `port-forward` if the runtime has them for no pod.
    fn admits(&self, what: &str) -> Result<(), Refusal>;

    fn exec<'a>(&'a self, subject: Subject<'a>, command: &'a ExecSession) -> RuntimeFuture<'a, Process<'a>>;

    /// A process that joins its input and output to the port, and fails if it cannot connect.
    fn dial<'a>(&'a self, pod: &'a Pod, port: u16) -> RuntimeFuture<'a, Process<'a>>;
}

/// One run of one container.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub pod: &'a Arc<Pod>,
    /// Where the pod's later states show.
    pub pods: &'a Informer<Pod>,
    pub container: &'a str,
    /// Its ID in the pod's status, which others than the agent can write.
    pub run: &'a str,
}

/// A command that has started.
pub struct Process<'a> {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: BoxStream<'a, anyhow::Result<Output>>,
    pub resize: Box<dyn Fn(TerminalSize) -> RuntimeFuture<'a> + Send + Sync + 'a>,
    /// Awaited once the output has ended.
    pub exit_code: RuntimeFuture<'a, i32>,
}

pub struct Output {
    pub is_error: bool,
    pub bytes: Bytes,
}
