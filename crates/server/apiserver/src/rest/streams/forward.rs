//! `pods/portforward`: pairs of SPDY streams, or pairs of a WebSocket's channels, each one TCP connection.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use coracle_api::{Result, Status};
use coracle_json::json;
use coracle_proto::v1::SessionMark;
use coracle_proto::v1::session_request::Purpose;
use coracle_registry::object::Metadata;
use coracle_registry::request::Request;
use coracle_tunnel::{Content, MAX_SESSIONS, Session};
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::spdy::{self, Event};
use super::wire::{Handshake, Incoming, Outgoing, on_channel};
use super::{Call, Destination, Reply};

const SPDY: &str = "portforward.k8s.io";
const TUNNELLED: &str = "SPDY/3.1+portforward.k8s.io";
const WEBSOCKET_PROTOCOLS: &[&str] = &[TUNNELLED, "v4.channel.k8s.io", "v4.base64.channel.k8s.io", ""];
/// Each takes two of a WebSocket's 256 channels.
const MAX_PORTS: usize = 128;

/// What a client sends on one connection. `None` is its last, and closing the channel abandons the connection.
type Input = Option<Bytes>;

pub(super) async fn answer(call: &Call<'_>, request: &Request) -> Result<Reply> {
    let lists = call.query.all("ports");
    let ports = lists.iter().flat_map(|list| list.split(',')).map(port).collect::<Result<Vec<u16>>>()?;
    let options = if ports.is_empty() { json!({}) } else { json!({"ports": ports}) };
    call.registry.admit_connection(request, options).await?;
    let destination = Destination::find(call, request).await?;
    let handshake = Handshake::new(call, WEBSOCKET_PROTOCOLS, &[SPDY])?;
    let has_channels = ![TUNNELLED, SPDY].contains(&handshake.protocol);
    if has_channels && !(1..=MAX_PORTS).contains(&ports.len()) {
        return Err(Status::bad_request(format_args!("query parameter \"ports\" must list 1 to {MAX_PORTS} ports")));
    }
    destination.open(String::new(), Purpose::Port(0)).await?;
    Ok(if has_channels {
        handshake.accept(call, move |incoming, outgoing| over_channels(incoming, outgoing, destination, ports))
    } else {
        handshake.accept(call, move |incoming, outgoing| over_spdy(incoming, outgoing, destination))
    })
}

fn port(text: &str) -> Result<u16> {
    let port = text.parse().ok().filter(|port| *port > 0);
    port.ok_or_else(|| Status::bad_request(format_args!("{text:?} is not a port from 1 to 65535")))
}

async fn over_channels(mut incoming: Incoming, outgoing: Outgoing, destination: Destination, ports: Vec<u16>) {
    let (outgoing, mut inputs, mut connections) = (Arc::new(outgoing), Vec::new(), JoinSet::new());
    for (channel, port) in (0..=u8::MAX).step_by(2).zip(ports) {
        for channel in [channel, channel + 1] {
            outgoing.send(on_channel(channel, &port.to_le_bytes())).await;
        }
        let ((sender, input), outgoing, destination) = (mpsc::channel(1), outgoing.clone(), destination.clone());
        inputs.push(sender);
        connections.spawn(async move {
            if let Err(error) = connect(&destination, port, input, &outgoing, |it| on_channel(channel, it)).await {
                outgoing.send(on_channel(channel + 1, error.as_bytes())).await;
            }
        });
    }
    let read = async {
        while let Some(message) = incoming.next().await {
            let channel = message.first().filter(|channel| *channel % 2 == 0);
            if let Some(input) = channel.and_then(|channel| inputs.get(usize::from(channel / 2))) {
                let _ = input.send(Some(message.slice(1..))).await;
            }
        }
        inputs.clear();
    };
    let mut ended = std::pin::pin!(connections.join_all());
    tokio::select! {
        () = read => drop(ended.await),
        _ = &mut ended => {}
    }
    outgoing.close(incoming).await;
}

async fn over_spdy(incoming: Incoming, outgoing: Outgoing, destination: Destination) {
    let (mut reader, outgoing, mut connections) = (spdy::Reader::new(incoming), Arc::new(outgoing), JoinSet::new());
    // By request ID, the data stream and the error stream that have come so far.
    let mut halves = HashMap::<String, [Option<u32>; 2]>::new();
    let mut inputs = HashMap::<u32, mpsc::Sender<Input>>::new();
    while let Some(event) = reader.next(&outgoing).await.filter(|_| halves.len() <= MAX_SESSIONS) {
        match event {
            Event::Opened { stream, mut headers } => {
                let mut header = |name| headers.remove(name).unwrap_or_default();
                let (id, is_error, asked) = (header("requestid"), header("streamtype") == "error", header("port"));
                let pair = halves.entry(id.clone()).or_default();
                pair[usize::from(is_error)] = Some(stream);
                let [Some(data), Some(errors)] = *pair else { continue };
                halves.remove(&id);
                inputs.retain(|_, input| !input.is_closed());
                while connections.try_join_next().is_some() {}
                if connections.len() > 2 * MAX_SESSIONS {
                    break;
                }
                let ((sender, input), outgoing, destination) =
                    (mpsc::channel(1), outgoing.clone(), destination.clone());
                inputs.insert(data, sender);
                connections.spawn(async move {
                    let outcome = match port(&asked) {
                        Ok(port) => connect(&destination, port, input, &outgoing, |it| spdy::data(data, it)).await,
                        Err(error) => Err(error.message),
                    };
                    let error = outcome.err().map(|error| spdy::data(errors, error.as_bytes())).unwrap_or_default();
                    outgoing.send([error, spdy::finish(data), spdy::finish(errors)].concat()).await;
                });
            }
            Event::Data { stream, bytes, is_last } => {
                let Some(input) = inputs.get(&stream) else { continue };
                let _ = input.send(Some(bytes)).await;
                if is_last {
                    let _ = input.send(None).await;
                }
            }
            Event::Reset { stream } => drop(inputs.remove(&stream)),
        }
    }
}

/// Carries one connection until either side ends it.
async fn connect(
    destination: &Destination,
    port: u16,
    mut input: mpsc::Receiver<Input>,
    outgoing: &Outgoing,
    frame: impl Fn(&[u8]) -> Vec<u8>,
) -> Result<(), String> {
    let blame = |why| format!("error forwarding port {port} to pod {}: {why}", destination.pod.name());
    let session = destination.open(String::new(), Purpose::Port(port.into())).await;
    let Session { mut receiver, sender } = session.map_err(|error| blame(error.message))?;
    let to_pod = async {
        while let Some(bytes) = input.recv().await {
            match bytes {
                Some(bytes) => sender.write(Content::Data, &bytes).await,
                None => sender.send(Content::EndOfData(SessionMark {})).await,
            }
        }
    };
    let from_pod = async {
        loop {
            match receiver.next().await {
                Ok(Content::Data(bytes)) if !outgoing.send(frame(&bytes)).await => return Ok(()),
                Ok(_) => {}
                Err(end) if end.error.is_empty() => return Ok(()),
                Err(end) => return Err(blame(end.error)),
            }
        }
    };
    tokio::select! {
        () = to_pod => Ok(()),
        ended = from_pod => ended,
    }
}
