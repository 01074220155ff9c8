//! `pods/exec`, as channels of a WebSocket or as streams of SPDY.

use std::time::Duration;

use bytes::Bytes;
use coracle_api::{Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;
use coracle_proto::v1::session_request::Purpose;
use coracle_proto::v1::{ExecSession, SessionEnd, SessionMark, TerminalSize};
use coracle_registry::request::Request;
use coracle_tunnel::{Content, Session, SessionReceiver, SessionSender};
use futures::StreamExt;
use serde::Deserialize;

use super::spdy::{self, Event};
use super::wire::{Handshake, Incoming, Outgoing, on_channel};
use super::{Call, Destination, Reply};

const V1: &str = "channel.k8s.io";
const V2: &str = "v2.channel.k8s.io";
/// Adds a stream for the terminal's size to SPDY. A WebSocket always has that channel.
const V3: &str = "v3.channel.k8s.io";
/// Tells how the command ended in a Status. The earlier ones send a failure as text, and nothing for a success.
const V4: &str = "v4.channel.k8s.io";
const V4_BASE64: &str = "v4.base64.channel.k8s.io";
/// Adds a message that closes a channel.
const V5: &str = "v5.channel.k8s.io";
const WEBSOCKET_PROTOCOLS: &[&str] = &[V5, V4, V4_BASE64, V1, "base64.channel.k8s.io", ""];
const SPDY_PROTOCOLS: &[&str] = &[V4, V3, V2, V1];

/// What SPDY calls each, in the order of a WebSocket's numbers.
const CHANNELS: [&str; 5] = ["stdin", "stdout", "stderr", "error", "resize"];
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;

const STREAM_CREATION: Duration = Duration::from_secs(30);
const MAX_SIZE_BYTES: usize = 1024;

/// What the client expects.
#[derive(Clone, Copy)]
struct Wanted {
    protocol: &'static str,
    /// Which of [`CHANNELS`] it has.
    channels: [bool; 5],
}

impl Wanted {
    fn has(self, channel: u8) -> bool {
        self.channels[usize::from(channel)]
    }
}

pub(super) async fn answer(call: &Call<'_>, request: &Request) -> Result<Reply> {
    let options = call.registry.admit_connection(request, options(call)).await?;
    let destination = Destination::find(call, request).await?;
    let container = destination.container(options.text("container"))?;
    let [stdin, stdout, stderr, tty] = ["stdin", "stdout", "stderr", "tty"].map(|name| options[name] == true);
    let handshake = Handshake::new(call, WEBSOCKET_PROTOCOLS, SPDY_PROTOCOLS)?;
    let protocol = handshake.protocol;
    let resizes = tty && ![V1, V2].contains(&protocol);
    let wanted = Wanted { protocol, channels: [stdin, stdout, stderr && !tty, true, resizes] };
    if ![STDIN, STDOUT, STDERR].into_iter().any(|channel| wanted.has(channel)) {
        return Err(Status::bad_request("you must specify at least 1 of stdin, stdout, stderr"));
    }
    let command = Vec::deserialize(&options["command"])
        .map_err(|_| Status::bad_request("you must specify at least one command for the container"))?;
    let session = match destination.open(container, Purpose::Exec(ExecSession { command, stdin, tty })).await {
        Err(error) if error.code == 500 => return Ok(node_failure(call, handshake, wanted, &error)),
        session => session?,
    };
    Ok(if handshake.is_websocket() {
        handshake.accept(call, move |incoming, outgoing| over_websocket(incoming, outgoing, wanted, session))
    } else {
        handshake.accept(call, move |incoming, outgoing| over_spdy(incoming, outgoing, wanted, session))
    })
}

/// Kubernetes passes on the kubelet's answer, which is text. For v5 it has upgraded before it asks the kubelet.
fn node_failure(call: &Call, handshake: Handshake, wanted: Wanted, error: &Status) -> Reply {
    let why = error.message.trim_start_matches("Internal error occurred: ");
    if wanted.protocol != V5 {
        return Reply::text(why.to_owned()).with_code(500);
    }
    let status = Status::internal(format_args!("unable to upgrade connection: {why}")).to_json();
    handshake.accept(call, move |incoming, outgoing| async move {
        outgoing.send(greeting(wanted)).await;
        outgoing.send(on_channel(STATUS, status.as_bytes())).await;
        outgoing.close(incoming).await;
    })
}

/// An empty message, which tells a WebSocket's client that the channels are open.
fn greeting(wanted: Wanted) -> Vec<u8> {
    vec![[STDOUT, STDERR].into_iter().find(|channel| wanted.has(*channel)).unwrap_or(STATUS)]
}

/// A PodExecOptions.
fn options(Call { query, .. }: &Call) -> Value {
    let mut options = json!({});
    for name in ["stdin", "stdout", "stderr", "tty"].into_iter().filter(|name| query.flag(name) == Some(true)) {
        options[name] = true.into();
    }
    if !query.text("container").is_empty() {
        options["container"] = query.text("container").into();
    }
    options["command"] = json!(Some(query.all("command")).filter(|command| !command.is_empty()));
    options
}

async fn over_websocket(mut incoming: Incoming, outgoing: Outgoing, wanted: Wanted, session: Session) {
    let Session { receiver, sender } = session;
    let mut input = Input { sender, sizes: Vec::new() };
    outgoing.send(greeting(wanted)).await;
    let read = async {
        while let Some(message) = incoming.next().await {
            match message[..] {
                [CLOSE, STDIN] if wanted.protocol == V5 => input.end().await,
                [channel, ..] => input.take(channel, message.slice(1..)).await,
                [] => {}
            }
        }
    };
    tokio::select! {
        () = read => {}
        () = write(receiver, &outgoing, wanted, on_channel) => {}
    }
    drop(input);
    outgoing.close(incoming).await;
}

async fn over_spdy(incoming: Incoming, outgoing: Outgoing, wanted: Wanted, session: Session) {
    let (Session { receiver, sender }, mut reader) = (session, spdy::Reader::new(incoming));
    let mut input = Input { sender, sizes: Vec::new() };
    let created = tokio::time::timeout(STREAM_CREATION, streams(&mut reader, &outgoing, wanted)).await;
    let Ok(Some(streams)) = created else { return };
    let read = async {
        while let Some(event) = reader.next(&outgoing).await {
            let (stream, bytes, is_last) = match event {
                Event::Data { stream, bytes, is_last } => (stream, bytes, is_last),
                Event::Reset { stream } => (stream, Bytes::new(), true),
                Event::Opened { .. } => continue,
            };
            let Some(channel) = (0..).zip(streams).find(|(_, id)| *id == Some(stream)).map(|it| it.0) else { continue };
            input.take(channel, bytes).await;
            if is_last && channel == STDIN {
                input.end().await;
            }
        }
    };
    let written = async {
        let frame = |channel, bytes: &[u8]| spdy::data(streams[usize::from(channel)].unwrap_or_default(), bytes);
        write(receiver, &outgoing, wanted, frame).await;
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
async fn streams(reader: &mut spdy::Reader, outgoing: &Outgoing, wanted: Wanted) -> Option<[Option<u32>; 5]> {
    let mut streams = [None; 5];
    while wanted.channels.iter().zip(streams).any(|(is_wanted, stream)| *is_wanted && stream.is_none()) {
        if let Event::Opened { stream, headers } = reader.next(outgoing).await? {
            let name = headers.get("streamtype")?;
            streams[CHANNELS.iter().position(|each| each == name)?] = Some(stream);
        }
    }
    Some(streams)
}

struct Input {
    sender: SessionSender,
    /// What has come of the next size.
    sizes: Vec<u8>,
}

#[derive(Deserialize)]
struct Size {
    #[serde(alias = "Width")]
    width: u16,
    #[serde(alias = "Height")]
    height: u16,
}

impl Input {
    async fn take(&mut self, channel: u8, bytes: Bytes) {
        if channel == STDIN {
            self.sender.write(Content::Data, &bytes).await;
        } else if channel == RESIZE
            && let Some(Size { width, height }) = self.last_size(&bytes)
        {
            self.sender.send(Content::Resize(TerminalSize { width: width.into(), height: height.into() })).await;
        }
    }

    fn last_size(&mut self, bytes: &[u8]) -> Option<Size> {
        self.sizes.extend_from_slice(bytes);
        let (mut sizes, mut last) = (serde_json::Deserializer::from_slice(&self.sizes).into_iter(), None);
        let used = loop {
            match sizes.next() {
                Some(Ok(size)) => last = Some(size),
                Some(Err(error)) if error.is_eof() && self.sizes.len() < MAX_SIZE_BYTES => break sizes.byte_offset(),
                _ => break self.sizes.len(),
            }
        };
        self.sizes.drain(..used);
        last
    }

    async fn end(&self) {
        self.sender.send(Content::EndOfData(SessionMark {})).await;
    }
}

/// Passes on the command's output, and then how it ended.
async fn write(
    mut receiver: SessionReceiver,
    outgoing: &Outgoing,
    wanted: Wanted,
    frame: impl Fn(u8, &[u8]) -> Vec<u8>,
) {
    let end = loop {
        let (channel, bytes) = match receiver.next().await {
            Ok(Content::Data(bytes)) => (STDOUT, bytes),
            Ok(Content::ErrorData(bytes)) => (STDERR, bytes),
            Ok(_) => continue,
            Err(end) => break end,
        };
        if wanted.has(channel) && !outgoing.send(frame(channel, &bytes)).await {
            return;
        }
    };
    let report = if [V4, V4_BASE64, V5].contains(&wanted.protocol) { Some(status(&end)) } else { failure(&end) };
    if let Some(report) = report {
        outgoing.send(frame(STATUS, report.as_bytes())).await;
    }
}

fn failure(SessionEnd { error, exit_code, .. }: &SessionEnd) -> Option<String> {
    if !error.is_empty() {
        return Some(Status::internal(error).message);
    }
    (*exit_code != 0).then(|| format!("command terminated with non-zero exit code: {exit_code}"))
}

fn status(end: &SessionEnd) -> String {
    match failure(end) {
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
