//! Attaches to a simulated container. Its output is the rest of its log. It discards its input, but exits where a shell
//! would. Otherwise the user of `kubectl debug -it` could not leave, because a raw terminal passes on even Ctrl-C.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use coracle_proto::v1::{ExecSession, LogSession};
use futures::future::ready;
use futures::{FutureExt, StreamExt, stream};
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;

use super::control::{ContainerCommand, Simulation};
use super::exec::chunk;
use super::logs;
use super::runtime::SimulatedRuntime;
use crate::runtime::{ExecProcess, StreamTarget};

const CTRL_C: u8 = 3;
const CTRL_D: u8 = 4;
const DELETE: u8 = 127;
/// A terminal drops what is typed beyond this length of a line.
const MAX_LINE_BYTES: usize = 4096;
/// How many pieces of echo may wait for a client that does not read. Later ones are dropped.
const MAX_ECHOES: usize = 64;

/// Reads what is typed, as far as that is needed to know when the container exits.
struct LineReader {
    tty: bool,
    line: Vec<u8>,
}

impl LineReader {
    /// Returns what a terminal shows of these bytes, and the exit code if they end the container.
    fn read(&mut self, bytes: &[u8]) -> (Vec<u8>, Option<u8>) {
        let mut echo = Vec::new();
        for &byte in bytes {
            match byte {
                CTRL_C if self.tty => return (echo, Some(130)),
                CTRL_D if self.tty => return (echo, Some(0)),
                DELETE if self.tty => echo.extend(self.line.pop().map_or(&b""[..], |_| b"\x08 \x08")),
                b'\r' | b'\n' => {
                    echo.push(b'\n');
                    if let Some(code) = exit_code(&String::from_utf8_lossy(&std::mem::take(&mut self.line))) {
                        return (echo, Some(code));
                    }
                }
                _ if self.line.len() < MAX_LINE_BYTES => {
                    self.line.push(byte);
                    echo.push(byte);
                }
                _ => {}
            }
        }
        (echo, None)
    }
}

/// Returns the code of the line `exit` or `exit CODE`.
fn exit_code(line: &str) -> Option<u8> {
    match Vec::from_iter(line.split_whitespace())[..] {
        ["exit"] => Some(0),
        ["exit", code] => code.parse().ok(),
        _ => None,
    }
}

/// The standard input of a simulated container.
struct Input {
    reader: LineReader,
    echo: mpsc::Sender<String>,
    simulation: Arc<Simulation>,
    uid: String,
    container: String,
    /// Whether the container's input closes with this client's, as it does with `stdinOnce` and no terminal.
    closes: bool,
    /// Whether the container was told to exit. A second command would end its next instance.
    has_exited: bool,
}

impl Input {
    fn exit(&mut self, code: u8) {
        if !std::mem::replace(&mut self.has_exited, true) {
            self.simulation.send_command(&self.uid, &self.container, ContainerCommand::Exit(code));
        }
    }
}

impl AsyncWrite for Input {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (echo, exit_code) = self.reader.read(bytes);
        if self.reader.tty {
            let _ = self.echo.try_send(String::from_utf8_lossy(&echo).into_owned());
        }
        if let Some(code) = exit_code {
            self.exit(code);
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        if self.closes {
            self.exit(0);
        }
        Poll::Ready(Ok(()))
    }
}

/// Returns the container's own process.
pub(super) fn start<'a>(
    runtime: &'a SimulatedRuntime,
    target: StreamTarget<'a>,
    &ExecSession { stdin, tty, .. }: &ExecSession,
) -> ExecProcess<'a> {
    let container = target.container;
    let (echo, mut echoes) = mpsc::channel(MAX_ECHOES);
    if stdin && tty {
        let _ = echo.try_send(format!("Simulated container {container} runs no commands. Ctrl-D or exit ends it.\n"));
    }
    let input = Input {
        reader: LineReader { tty, line: Vec::new() },
        echo,
        simulation: runtime.simulation.clone(),
        uid: target.pod.metadata.uid.clone(),
        container: container.to_owned(),
        closes: !tty && target.pod.spec.all_containers().any(|spec| spec.name == container && spec.stdin_once),
        has_exited: false,
    };
    let log = logs::read(runtime, target, LogSession { follow: true, tail_lines: Some(0), ..LogSession::default() });
    // `None` marks the end of the log, which ends the output although the input is still open.
    let lines = log.map(|text| text.ok().map(|text| String::from_utf8_lossy(&text).into_owned()));
    let echoes = stream::poll_fn(move |context| echoes.poll_recv(context));
    let texts = stream::select(echoes.map(Some), lines.chain(stream::iter([None])));
    let texts = texts.take_while(|text| ready(text.is_some())).filter_map(ready);
    ExecProcess {
        input: Box::pin(input),
        output: texts.map(move |text| Ok(chunk(&text, false, tty))).boxed(),
        resize: Box::new(|_| ready(Ok(())).boxed()),
        exit_code: ready(Ok(0)).boxed(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_input_ends_the_container_where_it_would_end_a_shell() {
        for (tty, typed, expected) in [
            (true, &["ls\r", "ex", "it\r"][..], Some(0)),
            (true, &["exix\x7ft 3\r"], Some(3)),
            (true, &["ls\x04"], Some(0)),
            (true, &["\x03"], Some(130)),
            (false, &["\x03\x04\n", "echo exit\n", "exit"], None),
            (false, &["exit 7\r\n"], Some(7)),
        ] {
            let mut reader = LineReader { tty, line: Vec::new() };
            assert_eq!(typed.iter().find_map(|text| reader.read(text.as_bytes()).1), expected, "{typed:?}");
        }
    }
}
