//! Upgrades a request's connection to a WebSocket, or to the raw byte stream that SPDY runs on.

use std::future::ready;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use coracle_api::{Reason, Result, Status};
use futures::stream::{BoxStream, SplitSink};
use futures::{SinkExt, StreamExt};
use http::HeaderName;
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::Mutex;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_util::codec::{BytesCodec, FramedWrite};
use tokio_util::io::ReaderStream;

use super::{Reply, RestRequest};
use crate::task;

const SPDY: &str = "SPDY/3.1";
const SPDY_PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");
/// The size limit of a WebSocket message, which equals that of a SPDY frame.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
const READ_BUFFER_BYTES: usize = 32 << 10;
/// How long a client has to read the last bytes. Closing first could reset the connection, and lose them.
const LINGER_TIMEOUT: Duration = Duration::from_secs(60);

type Io = TokioIo<Upgraded>;

/// The data from the client: whole messages for a WebSocket, and arbitrary chunks of bytes otherwise.
pub(super) type Incoming = BoxStream<'static, Bytes>;

/// The sending half of an upgraded connection, which several tasks may share.
pub(super) struct Outgoing(Mutex<Writer>);

enum Writer {
    WebSocket(SplitSink<WebSocketStream<Io>, Message>, Encoding),
    Plain(FramedWrite<WriteHalf<Io>, BytesCodec>),
}

/// How a WebSocket's protocol writes a message.
#[derive(Clone, Copy)]
enum Encoding {
    Binary,
    Base64,
    /// The channel as a digit, and then the rest in base64.
    Base64OnChannel,
}

impl Encoding {
    fn for_protocol(protocol: &str) -> Self {
        match protocol {
            _ if protocol.ends_with("base64.channel.k8s.io") => Self::Base64OnChannel,
            "base64.binary.k8s.io" => Self::Base64,
            _ => Self::Binary,
        }
    }

    fn encode(self, message: Vec<u8>) -> Message {
        match (self, message.split_first()) {
            (Self::Binary, _) => Message::binary(message),
            (Self::Base64OnChannel, Some((channel, bytes))) => {
                Message::text(format!("{}{}", char::from(channel.wrapping_add(b'0')), BASE64_STANDARD.encode(bytes)))
            }
            _ => Message::text(BASE64_STANDARD.encode(message)),
        }
    }

    /// Decodes a message from the client. Returns `None` for a malformed one, which is skipped as in Kubernetes.
    /// Clients send nothing under the base64 protocol that has no channels.
    fn decode(self, message: Bytes) -> Option<Bytes> {
        let Self::Base64OnChannel = self else { return Some(message) };
        let (digit, text) = message.split_first()?;
        let unwrapped = Vec::from_iter(text.iter().copied().filter(|byte| !matches!(byte, b'\r' | b'\n')));
        Some(channel_message(digit.checked_sub(b'0')?, &BASE64_STANDARD.decode(unwrapped).ok()?).into())
    }
}

/// Returns whether the request asks for an upgrade to a WebSocket.
pub(super) fn is_websocket_upgrade(call: &RestRequest) -> bool {
    call.header(UPGRADE).eq_ignore_ascii_case("websocket")
}

/// A negotiated upgrade that has not been accepted yet.
pub(super) struct Handshake {
    pub(super) protocol: &'static str,
    /// The value of `Sec-WebSocket-Accept`, or `None` for SPDY.
    accept_key: Option<String>,
    upgrade: OnUpgrade,
}

impl Handshake {
    /// Negotiates the transport and the subprotocol. `websocket` and `spdy` list the subprotocols that are supported
    /// over each transport. An empty name matches a client that offers none.
    pub(super) fn new(call: &RestRequest, websocket: &[&'static str], spdy: &[&'static str]) -> Result<Self> {
        let transport = call.header(UPGRADE);
        let key = call.header(SEC_WEBSOCKET_KEY);
        let upgrade_required = || Status::bad_request("Upgrade request required");
        let upgrade = call.head.extensions.get::<OnUpgrade>().cloned().ok_or_else(upgrade_required)?;
        let (header, supported, accept_key) = if is_websocket_upgrade(call) && !key.is_empty() {
            (SEC_WEBSOCKET_PROTOCOL, websocket, Some(derive_accept_key(key.as_bytes())))
        } else if transport.eq_ignore_ascii_case(SPDY) {
            (SPDY_PROTOCOL, spdy, None)
        } else {
            return Err(upgrade_required());
        };
        let values = call.head.headers.get_all(&header).into_iter().filter_map(|value| value.to_str().ok());
        let offers = values.flat_map(|value| value.split(',')).map(str::trim);
        let mut offered = Vec::from_iter(offers.filter(|offer| !offer.is_empty()));
        let offers_none = offered.is_empty();
        offered.extend(offers_none.then_some(""));
        let protocol = offered.iter().find_map(|offer| supported.iter().copied().find(|name| name == offer));
        let protocol = protocol.ok_or_else(|| {
            let names = Vec::from_iter(supported.iter().copied().filter(|name| !name.is_empty())).join(" or ");
            let reason = if offers_none { Reason::BadRequest } else { Reason::Forbidden };
            Status::new(reason, format_args!("unable to upgrade: {header} must offer {names}"))
        })?;
        Ok(Self { protocol, accept_key, upgrade })
    }

    pub(super) fn is_websocket(&self) -> bool {
        self.accept_key.is_some()
    }

    /// Returns the 101 response, and spawns a task that passes the upgraded connection to `serve`.
    pub(super) fn accept<F: Future<Output = ()> + Send>(
        self,
        call: &RestRequest,
        serve: impl FnOnce(Incoming, Outgoing) -> F + Send + 'static,
    ) -> Reply {
        let reply = Reply::text("").with_code(101).with_header(CONNECTION, "Upgrade");
        let reply = match &self.accept_key {
            Some(key) => {
                let reply = reply.with_header(UPGRADE, "websocket").with_header(SEC_WEBSOCKET_ACCEPT, key);
                if self.protocol.is_empty() { reply } else { reply.with_header(SEC_WEBSOCKET_PROTOCOL, self.protocol) }
            }
            None => reply.with_header(UPGRADE, SPDY).with_header(SPDY_PROTOCOL, self.protocol),
        };
        let closing = call.state.node_streams.closing.clone();
        task::spawn_until(closing, async move {
            let is_websocket = self.is_websocket();
            let Ok(io) = self.upgrade.await.map(TokioIo::new) else { return };
            let (incoming, writer) =
                if is_websocket { websocket(io, Encoding::for_protocol(self.protocol)).await } else { plain(io) };
            serve(incoming, Outgoing(Mutex::new(writer))).await;
        });
        reply
    }
}

async fn websocket(io: Io, encoding: Encoding) -> (Incoming, Writer) {
    let config =
        WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES).max_message_size(Some(MAX_MESSAGE_BYTES));
    let (writer, messages) = WebSocketStream::from_raw_socket(io, Role::Server, Some(config)).await.split();
    let open = messages.take_while(|message| ready(message.as_ref().is_ok_and(|message| !message.is_close())));
    let payloads = open.filter_map(move |message| {
        let data = message.ok().filter(|message| message.is_binary() || message.is_text());
        ready(data.and_then(|message| encoding.decode(message.into_data())))
    });
    (payloads.fuse().boxed(), Writer::WebSocket(writer, encoding))
}

fn plain(io: Io) -> (Incoming, Writer) {
    let (reader, writer) = tokio::io::split(io);
    let bytes = ReaderStream::with_capacity(reader, READ_BUFFER_BYTES).filter_map(|read| ready(read.ok()));
    (bytes.fuse().boxed(), Writer::Plain(FramedWrite::new(writer, BytesCodec::new())))
}

impl Outgoing {
    /// Sends one message, and returns false if the client has disconnected. Cancelling the future never leaves a
    /// partial message.
    pub(super) async fn send(&self, message: Vec<u8>) -> bool {
        match &mut *self.0.lock().await {
            Writer::WebSocket(writer, encoding) => writer.send(encoding.encode(message)).await.is_ok(),
            Writer::Plain(writer) => writer.send(Bytes::from(message)).await.is_ok(),
        }
    }

    /// Closes the connection, and waits up to [`LINGER_TIMEOUT`] for the client to close its side.
    pub(super) async fn close(&self, incoming: Incoming) {
        let send_close = async {
            match &mut *self.0.lock().await {
                Writer::WebSocket(writer, _) => {
                    // Without the code, client-go reports an error.
                    let normal = CloseFrame { code: CloseCode::Normal, reason: "".into() };
                    let _ = writer.send(Message::Close(Some(normal))).await;
                    let _ = writer.close().await;
                }
                Writer::Plain(writer) => drop(writer.get_mut().flush().await),
            }
        };
        let _ = tokio::time::timeout(LINGER_TIMEOUT, futures::future::join(send_close, incoming.count())).await;
    }
}

/// Encodes a message of the `channel.k8s.io` protocols: the channel number, followed by the data.
pub(super) fn channel_message(channel: u8, bytes: &[u8]) -> Vec<u8> {
    [&[channel], bytes].concat()
}
