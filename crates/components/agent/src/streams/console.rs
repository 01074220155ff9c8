//! What a runtime offers to people: logs, commands and ports.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use coracle_client::Informer;
use coracle_objects::Pod;
use coracle_proto::v1::{ExecSession, LogSession, TerminalSize};
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

use crate::runtime::{Call, Refusal};

pub(crate) type Log<'a> = BoxStream<'a, anyhow::Result<Bytes>>;

pub(crate) trait Console: Send + Sync {
    /// A log that is followed ends with its run.
    fn log<'a>(&'a self, subject: Subject<'a>, wanted: &'a LogSession) -> Call<'a, Log<'a>>;

    /// Refuses `exec` or `port-forward` if the runtime has them for no pod.
    fn admits(&self, what: &str) -> Result<(), Refusal>;

    fn exec<'a>(&'a self, subject: Subject<'a>, command: &'a ExecSession) -> Call<'a, Process<'a>>;

    /// A process that joins its input and output to the port, and fails if it cannot connect.
    fn dial<'a>(&'a self, pod: &'a Pod, port: u16) -> Call<'a, Process<'a>>;
}

/// One run of one container.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) pod: &'a Arc<Pod>,
    /// Where the pod's later states show.
    pub(crate) pods: &'a Informer<Pod>,
    pub(crate) container: &'a str,
    /// Its ID in the pod's status, which others than the agent can write.
    pub(crate) run: &'a str,
}

/// A command that has started.
pub(crate) struct Process<'a> {
    pub(crate) input: Pin<Box<dyn AsyncWrite + Send>>,
    pub(crate) output: BoxStream<'a, anyhow::Result<Output>>,
    pub(crate) resize: Box<dyn Fn(TerminalSize) -> Call<'a> + Send + Sync + 'a>,
    /// Awaited once the output has ended.
    pub(crate) exit_code: Call<'a, i32>,
}

pub(crate) struct Output {
    pub(crate) is_error: bool,
    pub(crate) bytes: Bytes,
}
