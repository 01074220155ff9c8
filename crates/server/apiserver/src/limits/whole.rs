//! Reading a body of limited size into memory.

use std::pin::pin;

use bytes::Bytes;
use coracle_api::Result;
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use tower::BoxError;

/// Each piece is copied as it comes: one that was kept would keep the whole buffer that it was read into.
pub(crate) async fn read_whole(
    body: impl Body<Data = Bytes, Error: Into<BoxError>>,
    most: usize,
) -> Result<Vec<u8>, BoxError> {
    let (mut body, mut bytes) = (pin!(Limited::new(body, most)), Vec::new());
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(bytes)
}
