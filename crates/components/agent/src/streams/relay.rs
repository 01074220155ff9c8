//! Moves bytes between a session and what the runtime has opened.

use coracle_proto::v1::ExecSession;
use coracle_tunnel::{Content, SessionReceiver, SessionSender};
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{Log, Output, Process};

/// Lines that are already waiting go out together, up to this many.
const BATCH: usize = 64;
const MAX_COMPLAINT_BYTES: usize = 1024;

pub(super) async fn log(log: Log<'_>, sender: &SessionSender) -> anyhow::Result<()> {
    let mut batches = log.ready_chunks(BATCH);
    while let Some(batch) = batches.next().await {
        let mut bytes = Vec::new();
        let whole = batch.into_iter().try_for_each(|line| line.map(|line| bytes.extend_from_slice(&line)));
        sender.write(Content::Data, &bytes).await;
        whole?;
    }
    Ok(())
}

pub(super) async fn process(
    process: Process<'_>,
    command: &ExecSession,
    mut receiver: SessionReceiver,
    sender: &SessionSender,
) -> anyhow::Result<i32> {
    let Process { mut input, mut output, resize, exit_code } = process;
    let to_process = async {
        while let Ok(content) = receiver.next().await {
            match content {
                // A command that has just ended has no terminal, which is no reason to lose its output.
                Content::Resize(size) => drop(resize(size).await),
                _ if !command.stdin => {}
                // Docker would close a terminal's output too.
                Content::EndOfData(_) if command.tty => {}
                other => feed(&mut input, other).await,
            }
        }
    };
    let from_process = async {
        while let Some(Output { is_error, bytes }) = output.try_next().await? {
            sender.write(if is_error { Content::ErrorData } else { Content::Data }, &bytes).await;
        }
        exit_code.await
    };
    tokio::select! {
        () = to_process => anyhow::bail!("the client has left"),
        exit_code = from_process => exit_code,
    }
}

pub(super) async fn connection(
    process: Process<'_>,
    mut receiver: SessionReceiver,
    sender: &SessionSender,
) -> anyhow::Result<()> {
    let Process { mut input, mut output, .. } = process;
    let to_pod = async {
        while let Ok(content) = receiver.next().await {
            feed(&mut input, content).await;
        }
    };
    let from_pod = async {
        let (mut complaint, mut has_answered) = (Vec::new(), false);
        while let Some(Output { is_error, bytes }) = output.try_next().await? {
            if is_error {
                complaint.extend(bytes.iter().take(MAX_COMPLAINT_BYTES - complaint.len()));
            } else {
                has_answered = true;
                sender.write(Content::Data, &bytes).await;
            }
        }
        // A reset after an answer counts as a close. As an error, it would make kubectl drop all its connections.
        anyhow::ensure!(has_answered || complaint.is_empty(), "{}", String::from_utf8_lossy(&complaint).trim());
        Ok(())
    };
    tokio::select! {
        () = to_pod => Ok(()),
        ended = from_pod => ended,
    }
}

/// Input that nobody reads any more is dropped, while the output goes on.
async fn feed(writer: &mut (impl AsyncWrite + Unpin), content: Content) {
    let _ = match content {
        Content::Data(bytes) => writer.write_all(&bytes).await.and(writer.flush().await),
        Content::EndOfData(_) => writer.shutdown().await,
        _ => Ok(()),
    };
}
