//! Serves `pods/portforward`. Each TCP connection uses a data stream and an error stream, over SPDY or over WebSocket
//! channels.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use coracle_api::{Gate, Result, Status};
use coracle_json::json;
use coracle_proto::v1::SessionMark;
use coracle_proto::v1::session_request::Purpose;
use coracle_registry::object::Metadata;
use coracle_registry::request::Request;
use coracle_tunnel::{Content, MAX_SESSIONS, Session};
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::connection::{Handshake, Incoming, Outgoing, channel_message};
use super::spdy::{self, Event};
use super::{Reply, RestRequest, TargetPod};

const SPDY: &str = "portforward.k8s.io";
const SPDY_OVER_WEBSOCKET: &str = "SPDY/3.1+portforward.k8s.io";
const WEBSOCKET_PROTOCOLS: &[&str] = &[SPDY_OVER_WEBSOCKET, "v4.channel.k8s.io", "v4.base64.channel.k8s.io", ""];
/// Each port uses two of a WebSocket's 256 channels.
const MAX_PORTS: usize = 128;

/// Data from the client for one connection. `None` marks the end of its data, and closing the channel aborts the
/// connection.
type Input = Option<Bytes>;

/// Admits the request, checks that the node can be reached, and upgrades the connection.
pub(super) async fn handle(call: &RestRequest<'_>, request: &Request) -> Result<Reply> {
    let lists = call.query.all("ports");
    let ports = lists.iter().flat_map(|list| list.split(',')).map(parse_port).collect::<Result<Vec<u16>>>()?;
    let options = if ports.is_empty() { json!({}) } else { json!({"ports": ports}) };
    call.registry.admit_connection(request, options).await?;
    let target_pod = TargetPod::find(call, request).await?;
    let tunnels = call.registry.profile().has(Gate::PortForwardWebsockets);
    let protocols =
        Vec::from_iter(WEBSOCKET_PROTOCOLS.iter().copied().filter(|name| tunnels || *name != SPDY_OVER_WEBSOCKET));
    let handshake = Handshake::new(call, &protocols, &[SPDY])?;
    let has_channels = ![SPDY_OVER_WEBSOCKET, SPDY].contains(&handshake.protocol);
    if has_channels && !(1..=MAX_PORTS).contains(&ports.len()) {
        return Err(Status::bad_request(format_args!("query parameter \"ports\" must list 1 to {MAX_PORTS} ports")));
    }
    target_pod.open(String::new(), Purpose::Port(0)).await?;
    Ok(if has_channels {
        handshake.accept(call, move |incoming, outgoing| serve_websocket(incoming, outgoing, target_pod, ports))
    } else {
        handshake.accept(call, move |incoming, outgoing| serve_spdy(incoming, outgoing, target_pod))
    })
}

fn parse_port(text: &str) -> Result<u16> {
    let port = text.parse().ok().filter(|port| *port > 0);
    port.ok_or_else(|| Status::bad_request(format_args!("{text:?} is not a port from 1 to 65535")))
}

async fn serve_websocket(mut incoming: Incoming, outgoing: Outgoing, target_pod: TargetPod, ports: Vec<u16>) {
    let outgoing = Arc::new(outgoing);
    let mut inputs = Vec::new();
    let mut connections = JoinSet::new();
    for (channel, port) in (0..=u8::MAX).step_by(2).zip(ports) {
        for channel in [channel, channel + 1] {
            outgoing.send(channel_message(channel, &port.to_le_bytes())).await;
        }
        let (sender, input) = mpsc::channel(1);
        let outgoing = outgoing.clone();
        let target_pod = target_pod.clone();
        inputs.push(sender);
        connections.spawn(
            async move {
                if let Err(error) =
                    forward_connection(&target_pod, port, input, &outgoing, |bytes| channel_message(channel, bytes))
                        .await
                {
                    outgoing.send(channel_message(channel + 1, error.as_bytes())).await;
                }
            }
            .boxed(),
        );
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

async fn serve_spdy(incoming: Incoming, outgoing: Outgoing, target_pod: TargetPod) {
    let mut reader = spdy::Reader::new(incoming);
    let outgoing = Arc::new(outgoing);
    let mut connections = JoinSet::new();
    // The data stream and the error stream of each request ID, until the client has opened both.
    let mut pending_pairs = HashMap::<String, [Option<u32>; 2]>::new();
    let mut inputs = HashMap::<u32, mpsc::Sender<Input>>::new();
    while let Some(event) = reader.next(&outgoing).await.filter(|_| pending_pairs.len() <= MAX_SESSIONS) {
        match event {
            Event::Opened { stream, mut headers } => {
                let mut header = |name| headers.remove(name).unwrap_or_default();
                let id = header("requestid");
                let is_error = header("streamtype") == "error";
                let requested_port = header("port");
                let pair = pending_pairs.entry(id.clone()).or_default();
                pair[usize::from(is_error)] = Some(stream);
                let [Some(data), Some(errors)] = *pair else { continue };
                pending_pairs.remove(&id);
                inputs.retain(|_, input| !input.is_closed());
                while connections.try_join_next().is_some() {}
                if connections.len() > 2 * MAX_SESSIONS {
                    break;
                }
                let (sender, input) = mpsc::channel(1);
                let outgoing = outgoing.clone();
                let target_pod = target_pod.clone();
                inputs.insert(data, sender);
                connections.spawn(
                    async move {
                        let outcome = match parse_port(&requested_port) {
                            Ok(port) => {
                                forward_connection(&target_pod, port, input, &outgoing, |bytes| spdy::data(data, bytes))
                                    .await
                            }
                            Err(error) => Err(error.message),
                        };
                        let error = outcome.err().map(|error| spdy::data(errors, error.as_bytes())).unwrap_or_default();
                        outgoing.send([error, spdy::finish(data), spdy::finish(errors)].concat()).await;
                    }
                    .boxed(),
                );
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

/// Forwards one TCP connection until either side closes it.
async fn forward_connection(
    target_pod: &TargetPod,
    port: u16,
    mut input: mpsc::Receiver<Input>,
    outgoing: &Outgoing,
    frame: impl Fn(&[u8]) -> Vec<u8>,
) -> Result<(), String> {
    let describe_error = |reason| format!("error forwarding port {port} to pod {}: {reason}", target_pod.pod.name());
    let session = target_pod.open(String::new(), Purpose::Port(port.into())).await;
    let Session { mut receiver, sender } = session.map_err(|error| describe_error(error.message))?;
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
                Err(end) => return Err(describe_error(end.error)),
            }
        }
    };
    tokio::select! {
        () = to_pod => Ok(()),
        ended = from_pod => ended,
    }
}
