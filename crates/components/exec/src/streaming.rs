//! Presents a command or a connection in the form that the agent relays to `exec`, `attach` and `port-forward`.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use anyhow::Context as _;
use coracle_agent::runtime::{ExecProcess, OutputChunk, RuntimeFuture};
use coracle_proto::v1::{ExecSession, TerminalSize};
use futures::future::ready;
use futures::{FutureExt, StreamExt};
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::net::unix::pipe;
use tokio_util::io::ReaderStream;

use crate::process::{Input, Process, Streams};
use crate::run::Run;

type Resize<'a> = Box<dyn Fn(TerminalSize) -> RuntimeFuture<'a> + Send + Sync + 'a>;

/// Starts a command in a container. It is killed if the client leaves first.
pub(crate) async fn exec<'a>(run: &Run, session: &ExecSession) -> anyhow::Result<ExecProcess<'a>> {
    let streams = Streams { stdin: session.stdin, tty: session.tty, separate_errors: true };
    let started = Process::spawn(&run.init, session.command.clone(), streams).await;
    let (process, input, output) = started.context("error executing command in container")?;
    Ok(ExecProcess {
        input: Box::pin(ClosingWriter(input.as_ref().map(Input::writer).transpose()?)),
        output,
        resize: resizer(input.filter(|_| session.tty)),
        exit_code: async move { Ok(process.wait().await) }.boxed(),
    })
}

/// Connects to a container's own program. What it wrote earlier is not repeated.
pub(crate) fn attach<'a>(run: &Run, session: &ExecSession) -> io::Result<ExecProcess<'a>> {
    let input = if session.stdin || session.tty { run.attach_input()? } else { None };
    Ok(ExecProcess {
        input: Box::pin(ClosingWriter(input.as_ref().map(Input::writer).transpose()?)),
        output: run.attach_output(),
        resize: resizer(input.filter(|_| session.tty)),
        exit_code: ready(Ok(0)).boxed(),
    })
}

/// Presents a connection as a process. A reset ends it like a close, since an error would make kubectl drop all its
/// connections.
pub(crate) fn forward<'a>(stream: TcpStream) -> ExecProcess<'a> {
    let (reader, writer) = stream.into_split();
    let chunks = ReaderStream::new(reader).filter_map(|bytes| ready(bytes.ok()));
    let output = chunks.map(|bytes| Ok(OutputChunk { is_error: false, bytes })).boxed();
    ExecProcess { input: Box::pin(writer), output, resize: resizer(None), exit_code: ready(Ok(0)).boxed() }
}

fn resizer<'a>(terminal: Option<Input>) -> Resize<'a> {
    Box::new(move |size| ready(terminal.as_ref().map_or(Ok(()), |terminal| terminal.resize(size))).boxed())
}

/// A pipe that a shutdown closes. Tokio's own stays open, so that the reader would never see the end.
struct ClosingWriter(Option<pipe::Sender>);

impl AsyncWrite for ClosingWriter {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match &mut self.0 {
            Some(pipe) => Pin::new(pipe).poll_write(context, bytes),
            None => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.0 = None;
        Poll::Ready(Ok(()))
    }
}
