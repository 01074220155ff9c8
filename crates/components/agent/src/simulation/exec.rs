//! Answers `exec` in a simulated container with the reply that its settings have for the command.

use coracle_proto::v1::ExecSession;
use futures::future::ready;
use futures::{FutureExt, StreamExt, stream};

use super::settings::Settings;
use crate::runtime::{ExecProcess, OutputChunk, Rejection};

/// Returns text as a process's output. A terminal has only one output, and ends its lines with CRLF.
pub(super) fn chunk(text: &str, is_error: bool, tty: bool) -> OutputChunk {
    let text = if tty { text.replace('\n', "\r\n") } else { text.to_owned() };
    OutputChunk { is_error: is_error && !tty, bytes: text.into() }
}

/// Returns a process that prints the reply and exits. A command without a reply is refused, because a made-up success
/// would let a test pass that has checked nothing.
pub(super) fn start<'a>(settings: &Settings, session: &ExecSession) -> Result<ExecProcess<'a>, Rejection> {
    let command = session.command.join(" ");
    let reply = settings.reply_to(&command).ok_or_else(|| {
        Rejection(format!(
            "cannot run {command:?}, because this node's containers are simulated and nothing scripts that command: \
             script it with `coracle pod rule exec-command=COMMAND exec-stdout=TEXT`, or use --runtime docker"
        ))
    })?;
    let output = [chunk(&reply.stdout, false, session.tty), chunk(&reply.stderr, true, session.tty)];
    Ok(ExecProcess {
        input: Box::pin(tokio::io::sink()),
        output: stream::iter(output.map(Ok)).boxed(),
        resize: Box::new(|_| ready(Ok(())).boxed()),
        exit_code: ready(Ok(reply.exit_code)).boxed(),
    })
}
