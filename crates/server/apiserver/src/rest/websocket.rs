//! Serves a watch over a WebSocket, with one message for each event.

use std::future::ready;
use std::time::Duration;

use coracle_api::{Reason, Result, Status};
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt};
use http::header::{
    CONNECTION, ORIGIN, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_util::sync::CancellationToken;

use super::{Reply, RestRequest};
use crate::authentication::TOKEN_PROTOCOL;
use crate::protocol::websocket_protocols;
use crate::task;

/// The size limit of a client's message. It is small because the server discards whatever a watching client sends.
const MAX_INCOMING_BYTES: usize = 4 << 10;
/// How long the client has to answer the close. Closing the socket first could lose the last events.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns whether the request asks for an upgrade to a WebSocket.
pub(super) fn is_requested(call: &RestRequest) -> bool {
    call.header(UPGRADE).eq_ignore_ascii_case("websocket")
        && call.header(CONNECTION).split(',').any(|option| option.trim().eq_ignore_ascii_case("upgrade"))
}

/// Returns the 101 response, and spawns a task that sends the messages. The checks are as strict as Kubernetes', so
/// that a client which works here also works there.
pub(super) fn accept(call: &RestRequest, messages: BoxStream<'static, Message>) -> Result<Reply> {
    let key = call.header(SEC_WEBSOCKET_KEY);
    let upgrade = call.head.extensions.get::<OnUpgrade>().cloned();
    let upgrade = upgrade.filter(|_| !key.is_empty() && call.header(SEC_WEBSOCKET_VERSION) == "13");
    let upgrade = upgrade.ok_or_else(|| Status::bad_request("a WebSocket needs HTTP/1.1, a key and version 13"))?;
    if call.header(ORIGIN).is_empty() {
        return Err(Status::new(Reason::Forbidden, "a watch over a WebSocket needs an Origin header"));
    }
    let mut reply = Reply::text("")
        .with_code(101)
        .with_header(CONNECTION, "Upgrade")
        .with_header(UPGRADE, "websocket")
        .with_header(SEC_WEBSOCKET_ACCEPT, &derive_accept_key(key.as_bytes()));
    let offered = websocket_protocols(&call.head.headers).filter(|protocol| !protocol.starts_with(TOKEN_PROTOCOL));
    match offered.collect::<Vec<_>>()[..] {
        [] => {}
        [protocol] => reply = reply.with_header(SEC_WEBSOCKET_PROTOCOL, protocol),
        _ => return Err(Status::bad_request("a watch takes one WebSocket subprotocol besides the bearer token")),
    }
    // A replicated server cancels this token when it loses its connection to etcd, so that the client reconnects to
    // another server.
    let etcd_lost = call.head.extensions.get::<CancellationToken>().cloned().unwrap_or_default();
    let messages = messages.take_until(etcd_lost.cancelled_owned()).boxed();
    let write_timeout = call.state.idle_timeout;
    task::spawn_until(call.state.node_streams.closing.clone(), async move {
        if let Ok(connection) = upgrade.await {
            serve(connection, messages, write_timeout).await;
        }
    });
    Ok(reply)
}

async fn serve(connection: Upgraded, mut messages: BoxStream<'static, Message>, write_timeout: Duration) {
    let config = WebSocketConfig::default()
        .read_buffer_size(MAX_INCOMING_BYTES)
        .max_frame_size(Some(MAX_INCOMING_BYTES))
        .max_message_size(Some(MAX_INCOMING_BYTES));
    let socket = WebSocketStream::from_raw_socket(TokioIo::new(connection), Role::Server, Some(config)).await;
    let (mut writer, reader) = socket.split();
    // The socket must be read, because that is when tungstenite replies to pings and to the client's close frame.
    let closed_by_client = reader.take_while(|message| ready(message.is_ok())).count();
    let send = async {
        while let Some(message) = messages.next().await {
            if !matches!(timeout(write_timeout, writer.send(message)).await, Ok(Ok(()))) {
                return;
            }
        }
        let close = async {
            let _ = writer.send(Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))).await;
            std::future::pending::<()>().await;
        };
        let _ = timeout(CLOSE_TIMEOUT, close).await;
    };
    tokio::select! {
        _ = closed_by_client => {}
        () = send => {}
    }
}
