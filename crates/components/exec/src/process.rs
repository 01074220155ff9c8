//! The agent's side of one process in a container: its standard streams, its signals and its exit code.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use coracle_agent::runtime::OutputChunk;
use coracle_proto::v1::TerminalSize;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, FdFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio_util::io::ReaderStream;

use crate::helper::Helper;
use crate::protocol::Spawn;

/// The exit code of a process that ended together with its container.
pub(crate) const KILLED: i32 = 137;

/// What a process writes.
pub(crate) type Output = BoxStream<'static, anyhow::Result<OutputChunk>>;

/// Which standard streams a process gets.
#[derive(Clone, Copy, Default)]
pub(crate) struct Streams {
    pub(crate) stdin: bool,
    pub(crate) tty: bool,
    /// Whether standard error has a pipe of its own. One pipe for both keeps their order.
    pub(crate) separate_errors: bool,
}

/// The writing end of a process's standard input: a pipe, or the other side of its terminal.
pub(crate) struct Input(OwnedFd);

impl Input {
    /// Returns a writer. The process sees the end of its input once this and all its writers are dropped.
    pub(crate) fn writer(&self) -> io::Result<pipe::Sender> {
        rustix::io::ioctl_fionbio(&self.0, true)?;
        pipe::Sender::from_owned_fd_unchecked(self.0.try_clone()?)
    }

    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    pub(crate) fn resize(&self, size: TerminalSize) -> anyhow::Result<()> {
        let size =
            Winsize { ws_row: size.height.try_into()?, ws_col: size.width.try_into()?, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(tcsetwinsize(&self.0, size)?)
    }
}

/// A running process. Dropping it kills its process group.
pub(crate) struct Process(UnixStream);

impl Process {
    /// Asks a container's init process to start a command.
    pub(crate) async fn spawn(
        init: &Arc<Helper>,
        command: Vec<String>,
        streams: Streams,
    ) -> anyhow::Result<(Self, Option<Input>, Output)> {
        let (input, output, [stdin, stdout, stderr]) =
            if streams.tty { open_terminal()? } else { open_pipes(streams)? };
        let (socket, other_end) = std::os::unix::net::UnixStream::pair()?;
        init.call(&Spawn { command, tty: streams.tty }, vec![other_end.into(), stdin, stdout, stderr]).await?;
        socket.set_nonblocking(true)?;
        Ok((Self(UnixStream::from_std(socket)?), input, output))
    }

    /// Sends [`TERMINATE`](crate::protocol::TERMINATE) or [`KILL`](crate::protocol::KILL). The process may have ended.
    pub(crate) fn signal(&self, signal: u8) {
        let _ = rustix::io::write(&self.0, &[signal]);
    }

    /// Waits for the exit code, which only one caller gets.
    pub(crate) async fn wait(&self) -> i32 {
        let mut code = [0];
        while self.0.readable().await.is_ok() {
            match self.0.try_read(&mut code) {
                Ok(1) => return code[0].into(),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
        KILLED
    }
}

/// The agent's two ends, and the process's three.
type Ends = (Option<Input>, Output, [OwnedFd; 3]);

/// These are real pipes, because a program may open `/dev/stdout`, which fails for a socket.
fn open_pipes(streams: Streams) -> io::Result<Ends> {
    let (input, stdin) = match streams.stdin {
        true => io::pipe().map(|(reader, writer)| (Some(Input(writer.into())), OwnedFd::from(reader)))?,
        false => (None, File::open("/dev/null")?.into()),
    };
    let (output, stdout) = io::pipe()?;
    let output = read(output.into(), false)?;
    if !streams.separate_errors {
        return Ok((input, output, [stdin, stdout.try_clone()?.into(), stdout.into()]));
    }
    let (errors, stderr) = io::pipe()?;
    Ok((input, stream::select(output, read(errors.into(), true)?).boxed(), [stdin, stdout.into(), stderr.into()]))
}

fn open_terminal() -> io::Result<Ends> {
    let outer = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&outer, FdFlags::CLOEXEC)?;
    pty::grantpt(&outer)?;
    pty::unlockpt(&outer)?;
    let name = pty::ptsname(&outer, Vec::new())?;
    let inner = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    let output = read(outer.try_clone()?, false)?;
    Ok((Some(Input(outer)), output, [inner.try_clone()?, inner.try_clone()?, inner]))
}

fn read(descriptor: OwnedFd, is_error: bool) -> io::Result<Output> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    let chunks = ReaderStream::new(pipe::Receiver::from_owned_fd_unchecked(descriptor)?);
    // A terminal reports its end as this error.
    let is_end =
        |chunk: &io::Result<_>| chunk.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::IO));
    let chunks = chunks.take_while(move |chunk| std::future::ready(!is_end(chunk)));
    Ok(chunks.map_ok(move |bytes| OutputChunk { is_error, bytes }).err_into().boxed())
}
