//! Connects to the input and the output of a container's own process, for `kubectl attach` and `kubectl debug`.

use bollard::container::AttachContainerResults;
use bollard::query_parameters::{AttachContainerOptions, ResizeContainerTTYOptions};
use coracle_agent::runtime::{ExecProcess, OutputChunk};
use coracle_proto::v1::{ExecSession, TerminalSize};
use coracle_tunnel::CHUNK_BYTES;
use futures::future::ready;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::engine::{Engine, error_message};
use crate::{connection, exec};

/// Attaches to the running container with this Docker ID. What it wrote earlier is not repeated.
pub(crate) async fn start<'a>(
    engine: &'a Engine,
    id: String,
    options: &ExecSession,
) -> anyhow::Result<ExecProcess<'a>> {
    let stdin = options.stdin;
    let resize = {
        let id = id.clone();
        Box::new(move |size| resize_terminal(engine, id.clone(), size).boxed())
    };
    let exit_code = ready(Ok(0)).boxed();
    // A terminal's output has no frames, and bollard would take some control characters for the header of one.
    if options.tty {
        let path = format!("/containers/{id}/attach?stream=true&stdout=true&stderr=true&stdin={stdin}");
        let (output, input) = tokio::io::split(connection::upgrade(&path).await?);
        let output = stream::try_unfold(output, read_chunk).boxed();
        return Ok(ExecProcess { input: Box::pin(input), output, resize, exit_code });
    }
    let options = AttachContainerOptions { stream: true, stdin, stdout: true, stderr: true, ..Default::default() };
    let AttachContainerResults { output, input } =
        engine.api.attach_container(&id, Some(options)).await.map_err(error_message)?;
    Ok(ExecProcess { input, output: output.map_err(error_message).map_ok(exec::to_chunk).boxed(), resize, exit_code })
}

async fn read_chunk<R: AsyncRead + Unpin>(mut output: R) -> anyhow::Result<Option<(OutputChunk, R)>> {
    let mut bytes = Vec::with_capacity(CHUNK_BYTES);
    let length = output.read_buf(&mut bytes).await?;
    Ok((length > 0).then(|| (OutputChunk { is_error: false, bytes: bytes.into() }, output)))
}

async fn resize_terminal(engine: &Engine, id: String, size: TerminalSize) -> anyhow::Result<()> {
    let options = ResizeContainerTTYOptions { w: size.width.try_into()?, h: size.height.try_into()? };
    engine.api.resize_container_tty(&id, options).await.map_err(error_message)
}
