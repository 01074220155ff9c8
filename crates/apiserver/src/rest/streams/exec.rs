//! `pods/exec`, as channels of a WebSocket or as streams of SPDY.

use std::time::Duration;

use bytes::Bytes;
use coracle_api::{Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::Json;
use coracle_proto::v1::session_request::Purpose;
use coracle_proto::v1::{ExecSession, SessionEnd, SessionMark, TerminalSize};
use coracle_tunnel::{Content, Inlet, Outlet, Session};
use futures::StreamExt;
use serde::Deserialize;

use super::spdy::{self, Event};
use super::wire::{Handshake, Incoming, Outgoing, on_channel};
use super::{Call, Destination, Reply};
use crate::registry::Request;

const V4: &str = "v4.channel.k8s.io";
/// Adds a message that closes a channel.
const V5: &str = "v5.channel.k8s.io";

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

/// Which of [`CHANNELS`] the client has.
type Wanted = [bool; 5];

pub(super) async fn answer(call: &Call<'_>, request: &Request) -> Result<Reply> {
    let options = call.registry.admit_connection(request, options(call)).await?;
    let destination = Destination::find(call, request).await?;
    let container = destination.container(options.text("container"))?;
    let [stdin, stdout, stderr, tty] = ["stdin", "stdout", "stderr", "tty"].map(|name| options[name] == true);
    let handshake = Handshake::new(call, &[V5, V4], &[V4])?;
    let (wanted, command) = ([stdin, stdout, stderr && !tty, true, tty], Vec::deserialize(&options["command"]));
    if !wanted[..3].contains(&true) {
        return Err(Status::bad_request("you must specify at least 1 of stdin, stdout, stderr"));
    }
    let command =
        command.map_err(|_| Status::bad_request("you must specify at least one command for the container"))?;
    let session = destination.open(container, Purpose::Exec(ExecSession { command, stdin, tty })).await?;
    Ok(if handshake.is_websocket() {
        handshake.accept(call, move |incoming, outgoing| over_websocket(incoming, outgoing, wanted, session))
    } else {
        handshake.accept(call, move |incoming, outgoing| over_spdy(incoming, outgoing, wanted, session))
    })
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
    let Session { inlet, outlet } = session;
    let mut input = Input { outlet, sizes: Vec::new() };
    // An empty message tells the client that the command has started.
    let first = [STDOUT, STDERR].into_iter().find(|channel| wanted[usize::from(*channel)]).unwrap_or(STATUS);
    outgoing.send(vec![first]).await;
    let read = async {
        while let Some(message) = incoming.next().await {
            match message[..] {
                [CLOSE, STDIN] => input.end().await,
                [channel, ..] => input.take(channel, message.slice(1..)).await,
                [] => {}
            }
        }
    };
    tokio::select! {
        () = read => {}
        () = write(inlet, &outgoing, wanted, on_channel) => {}
    }
    drop(input);
    outgoing.close(incoming).await;
}

async fn over_spdy(incoming: Incoming, outgoing: Outgoing, wanted: Wanted, session: Session) {
    let (Session { inlet, outlet }, mut reader) = (session, spdy::Reader::new(incoming));
    let mut input = Input { outlet, sizes: Vec::new() };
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
        write(inlet, &outgoing, wanted, frame).await;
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
    while wanted.iter().zip(streams).any(|(is_wanted, stream)| *is_wanted && stream.is_none()) {
        if let Event::Opened { stream, headers } = reader.next(outgoing).await? {
            let name = headers.get("streamtype")?;
            streams[CHANNELS.iter().position(|each| each == name)?] = Some(stream);
        }
    }
    Some(streams)
}

struct Input {
    outlet: Outlet,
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
            self.outlet.write(Content::Data, &bytes).await;
        } else if channel == RESIZE
            && let Some(Size { width, height }) = self.last_size(&bytes)
        {
            self.outlet.send(Content::Resize(TerminalSize { width: width.into(), height: height.into() })).await;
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
        self.outlet.send(Content::EndOfData(SessionMark {})).await;
    }
}

/// Passes on the command's output, and then how it ended.
async fn write(mut inlet: Inlet, outgoing: &Outgoing, wanted: Wanted, frame: impl Fn(u8, &[u8]) -> Vec<u8>) {
    let end = loop {
        let (channel, bytes) = match inlet.next().await {
            Ok(Content::Data(bytes)) => (STDOUT, bytes),
            Ok(Content::ErrorData(bytes)) => (STDERR, bytes),
            Ok(_) => continue,
            Err(end) => break end,
        };
        if wanted[usize::from(channel)] && !outgoing.send(frame(channel, &bytes)).await {
            return;
        }
    };
    outgoing.send(frame(STATUS, status(end).as_bytes())).await;
}

fn status(SessionEnd { error, exit_code, .. }: SessionEnd) -> String {
    match exit_code {
        _ if !error.is_empty() => Status::internal(error).to_json(),
        0 => json!({"metadata": {}, "status": "Success"}).to_string(),
        code => json!({
            "metadata": {},
            "status": "Failure",
            "message": format!("command terminated with non-zero exit code: {code}"),
            "reason": "NonZeroExitCode",
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        })
        .to_string(),
    }
}
