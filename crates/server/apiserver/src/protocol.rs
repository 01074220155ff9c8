//! Detects a request's protocol from its headers.

use http::HeaderMap;
use http::header::{CONTENT_TYPE, SEC_WEBSOCKET_PROTOCOL};

/// Returns whether the request is a gRPC call. Every other request is REST.
pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// Returns the subprotocols that a WebSocket client offers.
pub(crate) fn websocket_protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().flat_map(|value| value.to_str());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|protocol| !protocol.is_empty())
}
