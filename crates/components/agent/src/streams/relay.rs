//! Copies bytes between a tunnel session and the log, command or connection that the runtime has opened.

use coracle_tunnel::{Content, SessionReceiver, SessionSender};
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::runtime::{ExecProcess, LogStream, OutputChunk};

/// How many lines that are already waiting are sent together.
const MAX_BATCH_LINES: usize = 64;
const MAX_ERROR_BYTES: usize = 1024;

/// Sends a log to the client. The lines before an error are still sent.
pub(super) async fn copy_log(log: LogStream<'_>, sender: &SessionSender) -> anyhow::Result<()> {
    let mut batches = log.ready_chunks(MAX_BATCH_LINES);
    while let Some(batch) = batches.next().await {
        let mut bytes = Vec::new();
        let result = batch.into_iter().try_for_each(|line| line.map(|line| bytes.extend_from_slice(&line)));
        sender.write(Content::Data, &bytes).await;
        result?;
    }
    Ok(())
}

/// What happens when the client has sent all its input.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum EndOfInput {
    Ignore,
    /// The process's input is closed, and its output is still sent.
    Close,
    /// The session ends, and the process keeps its input for the next client. This is what containerd does for `attach`.
    Detach,
}

/// Connects the client to a process, and returns the process's exit code.
pub(super) async fn copy_exec(
    process: ExecProcess<'_>,
    has_input: bool,
    at_end: EndOfInput,
    mut receiver: SessionReceiver,
    sender: &SessionSender,
) -> anyhow::Result<i32> {
    let ExecProcess { mut input, mut output, resize, exit_code } = process;
    let to_process = async {
        while let Ok(content) = receiver.next().await {
            match content {
                // Resizing fails if the command has just ended. Ignore that, so that its last output is not lost.
                Content::Resize(size) => drop(resize(size).await),
                _ if !has_input => {}
                Content::EndOfData(_) if at_end == EndOfInput::Ignore => {}
                Content::EndOfData(_) if at_end == EndOfInput::Detach => return Ok(0),
                other => write_input(&mut input, other).await,
            }
        }
        Err(anyhow::anyhow!("the client has left"))
    };
    let from_process = async {
        while let Some(OutputChunk { is_error, bytes }) = output.try_next().await? {
            sender.write(if is_error { Content::ErrorData } else { Content::Data }, &bytes).await;
        }
        exit_code.await
    };
    tokio::select! {
        detached = to_process => detached,
        exit_code = from_process => exit_code,
    }
}

/// Connects the client to a port of the pod. The process's error output says why it could not connect.
pub(super) async fn copy_port_forward(
    process: ExecProcess<'_>,
    mut receiver: SessionReceiver,
    sender: &SessionSender,
) -> anyhow::Result<()> {
    let ExecProcess { mut input, mut output, .. } = process;
    let to_pod = async {
        while let Ok(content) = receiver.next().await {
            write_input(&mut input, content).await;
        }
    };
    let from_pod = async {
        let mut error_output = Vec::new();
        let mut has_sent_data = false;
        while let Some(OutputChunk { is_error, bytes }) = output.try_next().await? {
            if is_error {
                error_output.extend(bytes.iter().take(MAX_ERROR_BYTES - error_output.len()));
            } else {
                has_sent_data = true;
                sender.write(Content::Data, &bytes).await;
            }
        }
        // A reset after the pod has sent data counts as a normal close. An error would make kubectl drop all its
        // connections.
        anyhow::ensure!(has_sent_data || error_output.is_empty(), "{}", String::from_utf8_lossy(&error_output).trim());
        Ok(())
    };
    tokio::select! {
        () = to_pod => Ok(()),
        ended = from_pod => ended,
    }
}

/// Writes a frame to a process's input. Errors are ignored, because the process may have closed its input and still
/// have output.
async fn write_input(writer: &mut (impl AsyncWrite + Unpin), content: Content) {
    let _ = match content {
        Content::Data(bytes) => writer.write_all(&bytes).await.and(writer.flush().await),
        Content::EndOfData(_) => writer.shutdown().await,
        _ => Ok(()),
    };
}
