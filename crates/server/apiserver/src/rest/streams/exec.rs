//! Serves `pods/exec` and `pods/attach` over WebSocket channels or SPDY streams.

use std::time::Duration;

use bytes::Bytes;
use coracle_api::{Gate, Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::{Subresource, ValueExt};
use coracle_proto::v1::session_request::Purpose;
use coracle_proto::v1::{ExecSession, SessionEnd, SessionMark, TerminalSize};
use coracle_registry::request::Request;
use coracle_tunnel::{Content, Session, SessionReceiver, SessionSender};
use futures::StreamExt;
use serde::Deserialize;

use super::connection::{Handshake, Incoming, Outgoing, channel_message};
use super::spdy::{self, Event};
use super::{Reply, RestRequest, TargetPod};

const V1: &str = "channel.k8s.io";
const V2: &str = "v2.channel.k8s.io";
/// Version 3 adds a SPDY stream for the terminal size. A WebSocket has that channel in every version.
const V3: &str = "v3.channel.k8s.io";
/// Version 4 reports the command's result as a Status. Earlier versions send a failure as text, and nothing on success.
const V4: &str = "v4.channel.k8s.io";
const V4_BASE64: &str = "v4.base64.channel.k8s.io";
/// Version 5 adds a message that closes a channel.
const V5: &str = "v5.channel.k8s.io";
const WEBSOCKET_PROTOCOLS: &[&str] = &[V5, V4, V4_BASE64, V1, "base64.channel.k8s.io", ""];
const SPDY_PROTOCOLS: &[&str] = &[V4, V3, V2, V1];

/// The SPDY `streamtype` of each channel, indexed by its WebSocket channel number.
const CHANNELS: [&str; 5] = ["stdin", "stdout", "stderr", "error", "resize"];
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;

const STREAM_CREATION_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESIZE_MESSAGE_BYTES: usize = 1024;

/// The negotiated protocol, and the channels that the client has asked for.
#[derive(Clone, Copy)]
struct StreamOptions {
    protocol: &'static str,
    /// Whether each of [`CHANNELS`] is in use.
    channels: [bool; 5],
}

impl StreamOptions {
    fn has(self, channel: u8) -> bool {
        self.channels[usize::from(channel)]
    }
}

/// Admits the request, starts the command or attaches to the container on the node, and upgrades the connection.
pub(super) async fn handle(call: &RestRequest<'_>, request: &Request) -> Result<Reply> {
    let is_attach = matches!(request.subresource, Some(Subresource::Attach));
    let options = call.registry.admit_connection(request, options(call, is_attach)).await?;
    let target_pod = TargetPod::find(call, request).await?;
    let container = target_pod.container(options.text("container"))?;
    let [stdin, stdout, stderr, tty] = ["stdin", "stdout", "stderr", "tty"].map(|name| options[name] == true);
    let serves_v5 = call.registry.profile().has(Gate::TranslateStreamCloseWebsocketRequests);
    let protocols = Vec::from_iter(WEBSOCKET_PROTOCOLS.iter().copied().filter(|name| serves_v5 || *name != V5));
    let handshake = Handshake::new(call, &protocols, SPDY_PROTOCOLS)?;
    let protocol = handshake.protocol;
    let resizes = tty && ![V1, V2].contains(&protocol);
    let stream_options = StreamOptions { protocol, channels: [stdin, stdout, stderr && !tty, true, resizes] };
    if ![STDIN, STDOUT, STDERR].into_iter().any(|channel| stream_options.has(channel)) {
        return Err(Status::bad_request("you must specify at least 1 of stdin, stdout, stderr"));
    }
    let purpose = if is_attach {
        Purpose::Attach(ExecSession { command: Vec::new(), stdin, tty })
    } else {
        let command = Vec::deserialize(&options["command"])
            .map_err(|_| Status::bad_request("you must specify at least one command for the container"))?;
        Purpose::Exec(ExecSession { command, stdin, tty })
    };
    let session = match target_pod.open(container, purpose).await {
        Err(error) if error.code == 500 => return Ok(node_failure(call, handshake, stream_options, &error)),
        session => session?,
    };
    Ok(if handshake.is_websocket() {
        handshake.accept(call, move |incoming, outgoing| serve_websocket(incoming, outgoing, stream_options, session))
    } else {
        handshake.accept(call, move |incoming, outgoing| serve_spdy(incoming, outgoing, stream_options, session))
    })
}

/// Reports a failure of the node as Kubernetes does. Before version 5, Kubernetes passes on the kubelet's plain-text
/// response. For version 5 it has already upgraded the connection, so the error goes on the status channel.
fn node_failure(call: &RestRequest, handshake: Handshake, stream_options: StreamOptions, error: &Status) -> Reply {
    let message = error.message.trim_start_matches("Internal error occurred: ");
    if stream_options.protocol != V5 {
        return Reply::text(message.to_owned()).with_code(500);
    }
    let status = Status::internal(format_args!("unable to upgrade connection: {message}")).to_json();
    handshake.accept(call, move |incoming, outgoing| async move {
        outgoing.send(ready_message(stream_options)).await;
        outgoing.send(channel_message(STATUS, status.as_bytes())).await;
        outgoing.close(incoming).await;
    })
}

/// Returns the empty message that tells a WebSocket client that the channels are open.
fn ready_message(stream_options: StreamOptions) -> Vec<u8> {
    vec![[STDOUT, STDERR].into_iter().find(|channel| stream_options.has(*channel)).unwrap_or(STATUS)]
}

/// Builds the PodExecOptions or PodAttachOptions that admission sees from the query string.
fn options(RestRequest { query, .. }: &RestRequest, is_attach: bool) -> Value {
    let mut options = json!({});
    for name in ["stdin", "stdout", "stderr", "tty"].into_iter().filter(|name| query.flag(name) == Some(true)) {
        options[name] = true.into();
    }
    if !query.text("container").is_empty() {
        options["container"] = query.text("container").into();
    }
    if !is_attach {
        options["command"] = json!(Some(query.all("command")).filter(|command| !command.is_empty()));
    }
    options
}

async fn serve_websocket(mut incoming: Incoming, outgoing: Outgoing, stream_options: StreamOptions, session: Session) {
    let Session { receiver, sender } = session;
    let mut input = InputForwarder { sender, resize_buffer: Vec::new() };
    outgoing.send(ready_message(stream_options)).await;
    let read = async {
        while let Some(message) = incoming.next().await {
            match message[..] {
                [CLOSE, STDIN] if stream_options.protocol == V5 => input.close_stdin().await,
                [channel, ..] => input.forward(channel, message.slice(1..)).await,
                [] => {}
            }
        }
    };
    tokio::select! {
        () = read => {}
        () = forward_output(receiver, &outgoing, stream_options, channel_message) => {}
    }
    drop(input);
    outgoing.close(incoming).await;
}

async fn serve_spdy(incoming: Incoming, outgoing: Outgoing, stream_options: StreamOptions, session: Session) {
    let Session { receiver, sender } = session;
    let mut reader = spdy::Reader::new(incoming);
    let mut input = InputForwarder { sender, resize_buffer: Vec::new() };
    let created =
        tokio::time::timeout(STREAM_CREATION_TIMEOUT, accept_streams(&mut reader, &outgoing, stream_options)).await;
    let Ok(Some(streams)) = created else { return };
    let read = async {
        while let Some(event) = reader.next(&outgoing).await {
            let (stream, bytes, is_last) = match event {
                Event::Data { stream, bytes, is_last } => (stream, bytes, is_last),
                Event::Reset { stream } => (stream, Bytes::new(), true),
                Event::Opened { .. } => continue,
            };
            let Some(channel) = (0..).zip(streams).find(|(_, id)| *id == Some(stream)).map(|(channel, _)| channel)
            else {
                continue;
            };
            input.forward(channel, bytes).await;
            if is_last && channel == STDIN {
                input.close_stdin().await;
            }
        }
    };
    let written = async {
        let frame = |channel, bytes: &[u8]| spdy::data(streams[usize::from(channel)].unwrap_or_default(), bytes);
        forward_output(receiver, &outgoing, stream_options, frame).await;
        outgoing.send(streams.into_iter().flatten().flat_map(spdy::finish).collect()).await;
    };
    tokio::select! {
        () = read => {}
        () = written => {}
    }
    drop(input);
    outgoing.close(reader.incoming).await;
}

/// Waits until the client has opened a stream for each channel.
async fn accept_streams(
    reader: &mut spdy::Reader,
    outgoing: &Outgoing,
    stream_options: StreamOptions,
) -> Option<[Option<u32>; 5]> {
    let mut streams = [None; 5];
    while stream_options.channels.iter().zip(streams).any(|(is_requested, stream)| *is_requested && stream.is_none()) {
        if let Event::Opened { stream, headers } = reader.next(outgoing).await? {
            let name = headers.get("streamtype")?;
            streams[CHANNELS.iter().position(|known| known == name)?] = Some(stream);
        }
    }
    Some(streams)
}

/// Forwards the client's stdin and terminal sizes to the node.
struct InputForwarder {
    sender: SessionSender,
    /// The bytes received so far of an incomplete resize message.
    resize_buffer: Vec<u8>,
}

#[derive(Deserialize)]
struct ResizeMessage {
    #[serde(alias = "Width")]
    width: u16,
    #[serde(alias = "Height")]
    height: u16,
}

impl InputForwarder {
    async fn forward(&mut self, channel: u8, bytes: Bytes) {
        if channel == STDIN {
            self.sender.write(Content::Data, &bytes).await;
        } else if channel == RESIZE
            && let Some(ResizeMessage { width, height }) = self.last_size(&bytes)
        {
            self.sender.send(Content::Resize(TerminalSize { width: width.into(), height: height.into() })).await;
        }
    }

    /// Buffers `bytes`, and returns the last complete terminal size in the buffer.
    fn last_size(&mut self, bytes: &[u8]) -> Option<ResizeMessage> {
        self.resize_buffer.extend_from_slice(bytes);
        let mut sizes = serde_json::Deserializer::from_slice(&self.resize_buffer).into_iter();
        let mut last = None;
        let used = loop {
            match sizes.next() {
                Some(Ok(size)) => last = Some(size),
                Some(Err(error)) if error.is_eof() && self.resize_buffer.len() < MAX_RESIZE_MESSAGE_BYTES => {
                    break sizes.byte_offset();
                }
                _ => break self.resize_buffer.len(),
            }
        };
        self.resize_buffer.drain(..used);
        last
    }

    async fn close_stdin(&self) {
        self.sender.send(Content::EndOfData(SessionMark {})).await;
    }
}

/// Forwards the command's output to the client, and then reports its result.
async fn forward_output(
    mut receiver: SessionReceiver,
    outgoing: &Outgoing,
    stream_options: StreamOptions,
    frame: impl Fn(u8, &[u8]) -> Vec<u8>,
) {
    let end = loop {
        let (channel, bytes) = match receiver.next().await {
            Ok(Content::Data(bytes)) => (STDOUT, bytes),
            Ok(Content::ErrorData(bytes)) => (STDERR, bytes),
            Ok(_) => continue,
            Err(end) => break end,
        };
        if stream_options.has(channel) && !outgoing.send(frame(channel, &bytes)).await {
            return;
        }
    };
    let report =
        if [V4, V4_BASE64, V5].contains(&stream_options.protocol) { Some(status(&end)) } else { failure_message(&end) };
    if let Some(report) = report {
        outgoing.send(frame(STATUS, report.as_bytes())).await;
    }
}

fn failure_message(SessionEnd { error, exit_code, .. }: &SessionEnd) -> Option<String> {
    if !error.is_empty() {
        return Some(Status::internal(error).message);
    }
    (*exit_code != 0).then(|| format!("command terminated with non-zero exit code: {exit_code}"))
}

fn status(end: &SessionEnd) -> String {
    match failure_message(end) {
        None => json!({"metadata": {}, "status": "Success"}).to_string(),
        Some(_) if !end.error.is_empty() => Status::internal(&end.error).to_json(),
        Some(message) => json!({
            "metadata": {},
            "status": "Failure",
            "message": message,
            "reason": "NonZeroExitCode",
            "details": {"causes": [{"reason": "ExitCode", "message": end.exit_code.to_string()}]},
        })
        .to_string(),
    }
}
