//! Upgrading a request's connection, to a WebSocket or to plain bytes.

use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use coracle_api::{Result, Status};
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

use super::{Call, Reply};

const SPDY: &str = "SPDY/3.1";
const SPDY_PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");
/// The same as SPDY's longest frame.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 32 << 10;
/// How long a client has to read the last bytes. Closing first could reset the connection, and lose them.
const LINGER: Duration = Duration::from_secs(60);

type Io = TokioIo<Upgraded>;

/// A WebSocket's messages, or bytes as they come.
pub(super) type Incoming = BoxStream<'static, Bytes>;

pub(super) struct Outgoing(Mutex<Writer>);

enum Writer {
    WebSocket(SplitSink<WebSocketStream<Io>, Message>),
    Plain(FramedWrite<WriteHalf<Io>, BytesCodec>),
}

/// An upgrade that both sides can make.
pub(super) struct Handshake {
    pub(super) protocol: &'static str,
    /// `None` for SPDY.
    accept_key: Option<String>,
    upgrade: OnUpgrade,
}

impl Handshake {
    /// Takes the protocols that are served over each transport.
    pub(super) fn new(call: &Call, websocket: &[&'static str], spdy: &[&'static str]) -> Result<Self> {
        let (transport, key) = (call.header(UPGRADE), call.header(SEC_WEBSOCKET_KEY));
        let required = || Status::bad_request("Upgrade request required");
        let upgrade = call.head.extensions.get::<OnUpgrade>().cloned().ok_or_else(required)?;
        let (header, served, accept_key) = if transport.eq_ignore_ascii_case("websocket") && !key.is_empty() {
            (SEC_WEBSOCKET_PROTOCOL, websocket, Some(derive_accept_key(key.as_bytes())))
        } else if transport.eq_ignore_ascii_case(SPDY) {
            (SPDY_PROTOCOL, spdy, None)
        } else {
            return Err(required());
        };
        let values = call.head.headers.get_all(&header).into_iter().filter_map(|value| value.to_str().ok());
        let mut offered = values.flat_map(|value| value.split(',')).map(str::trim);
        let protocol =
            offered.find_map(|offer| served.iter().copied().find(|each| *each == offer)).ok_or_else(|| {
                Status::bad_request(format_args!("unable to upgrade: {header} must offer {}", served.join(" or ")))
            })?;
        Ok(Self { protocol, accept_key, upgrade })
    }

    pub(super) fn is_websocket(&self) -> bool {
        self.accept_key.is_some()
    }

    /// Answers 101, and hands the connection to `serve`.
    pub(super) fn accept<F: Future<Output = ()> + Send>(
        self,
        call: &Call,
        serve: impl FnOnce(Incoming, Outgoing) -> F + Send + 'static,
    ) -> Reply {
        let reply = Reply::text("").with_code(101).with_header(CONNECTION, "Upgrade");
        let reply = match &self.accept_key {
            Some(key) => reply
                .with_header(UPGRADE, "websocket")
                .with_header(SEC_WEBSOCKET_ACCEPT, key)
                .with_header(SEC_WEBSOCKET_PROTOCOL, self.protocol),
            None => reply.with_header(UPGRADE, SPDY).with_header(SPDY_PROTOCOL, self.protocol),
        };
        let closing = call.registry.node_streams.closing.clone();
        tokio::spawn(closing.run_until_cancelled_owned(async move {
            let is_websocket = self.is_websocket();
            let Ok(io) = self.upgrade.await.map(TokioIo::new) else { return };
            let (incoming, writer) = if is_websocket { websocket(io).await } else { plain(io) };
            serve(incoming, Outgoing(Mutex::new(writer))).await;
        }));
        reply
    }
}

async fn websocket(io: Io) -> (Incoming, Writer) {
    let config = WebSocketConfig::default().read_buffer_size(READ_BYTES).max_message_size(Some(MAX_MESSAGE_BYTES));
    let (writer, messages) = WebSocketStream::from_raw_socket(io, Role::Server, Some(config)).await.split();
    let open = messages.take_while(|message| ready(message.as_ref().is_ok_and(|message| !message.is_close())));
    let payloads = open.filter_map(|message| {
        ready(message.ok().filter(|message| message.is_binary() || message.is_text()).map(Message::into_data))
    });
    (payloads.fuse().boxed(), Writer::WebSocket(writer))
}

fn plain(io: Io) -> (Incoming, Writer) {
    let (reader, writer) = tokio::io::split(io);
    let bytes = ReaderStream::with_capacity(reader, READ_BYTES).filter_map(|read| ready(read.ok()));
    (bytes.fuse().boxed(), Writer::Plain(FramedWrite::new(writer, BytesCodec::new())))
}

impl Outgoing {
    /// False once the client is gone. Cancelling it never leaves half a message.
    pub(super) async fn send(&self, message: Vec<u8>) -> bool {
        match &mut *self.0.lock().await {
            Writer::WebSocket(writer) => writer.send(Message::binary(message)).await.is_ok(),
            Writer::Plain(writer) => writer.send(Bytes::from(message)).await.is_ok(),
        }
    }

    pub(super) async fn close(&self, incoming: Incoming) {
        let farewell = async {
            match &mut *self.0.lock().await {
                Writer::WebSocket(writer) => {
                    // Without the code, client-go reports an error.
                    let normal = CloseFrame { code: CloseCode::Normal, reason: "".into() };
                    let _ = writer.send(Message::Close(Some(normal))).await;
                    let _ = writer.close().await;
                }
                Writer::Plain(writer) => drop(writer.get_mut().flush().await),
            }
        };
        let _ = tokio::time::timeout(LINGER, futures::future::join(farewell, incoming.count())).await;
    }
}

/// A message of the `channel.k8s.io` protocols.
pub(super) fn on_channel(channel: u8, bytes: &[u8]) -> Vec<u8> {
    [&[channel], bytes].concat()
}
