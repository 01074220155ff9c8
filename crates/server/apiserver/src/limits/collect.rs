//! Reads a body of limited size into memory.

use std::pin::pin;

use bytes::Bytes;
use coracle_api::Result;
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use tower::BoxError;

/// Reads the whole body, and fails if it exceeds `max_bytes`. Each frame is copied as it arrives, because keeping a
/// frame would keep alive the whole buffer that it was read into.
pub(crate) async fn collect_body(
    body: impl Body<Data = Bytes, Error: Into<BoxError>>,
    max_bytes: usize,
) -> Result<Vec<u8>, BoxError> {
    let mut body = pin!(Limited::new(body, max_bytes));
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(bytes)
}
