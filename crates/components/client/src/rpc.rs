//! Makes gRPC calls, and turns their failures back into the API's own error.
//!
//! The generated client compiles tonic's framing code again for each method. Here every call goes through one codec
//! of plain bytes, so only the encoding and decoding of each message type is compiled separately.

use std::error::Error;
use std::marker::PhantomData;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use coracle_api::{Reason, Result, Status};
use coracle_proto::v1;
use futures::future::BoxFuture;
use http::uri::PathAndQuery;
use prost::Message;
use tonic::Streaming;
use tonic::client::Grpc;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::transport::Transport;

pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Leaves room for the largest object, with its labels repeated in the typed metadata.
pub(crate) const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A call's buffers grow as needed. tonic's own begin at 8 KiB, which every agent would hold for each of its watches.
const INITIAL_BUFFER_BYTES: usize = 512;

/// A call's result. It is boxed, because the code of an `async fn` is compiled again in each crate that calls it.
pub(crate) type Call<T> = BoxFuture<'static, Result<T>>;

/// Calls a method that has one response, and returns what `extract` takes from that response.
pub(crate) fn unary<R: Message + Default + 'static, T: 'static>(
    transport: &Transport,
    method: &'static str,
    request: &impl Message,
    extract: fn(R) -> T,
) -> Call<T> {
    let call = unary_bytes(transport.clone(), method, request.encode_to_vec());
    Box::pin(async move { decode(call.await?).map(extract) })
}

async fn unary_bytes(transport: Transport, method: &'static str, request: Vec<u8>) -> Result<Bytes> {
    with_timeout(async {
        ready(transport).await?.unary(tonic::Request::new(request), PathAndQuery::from_static(method), BytesCodec).await
    })
    .await
}

/// Calls a method that has a stream of responses. The timeout covers only the opening of the stream.
pub(crate) fn server_streaming<R: Message + Default + 'static>(
    transport: &Transport,
    method: &'static str,
    request: &impl Message,
) -> Call<ResponseStream<R>> {
    let call = server_streaming_bytes(transport.clone(), method, request.encode_to_vec());
    Box::pin(async move { Ok(ResponseStream { messages: call.await?, message_type: PhantomData }) })
}

async fn server_streaming_bytes(
    transport: Transport,
    method: &'static str,
    request: Vec<u8>,
) -> Result<Streaming<Bytes>> {
    with_timeout(async {
        let request = tonic::Request::new(request);
        ready(transport).await?.server_streaming(request, PathAndQuery::from_static(method), BytesCodec).await
    })
    .await
}

/// The responses of a streaming call.
pub(crate) struct ResponseStream<R> {
    messages: Streaming<Bytes>,
    message_type: PhantomData<fn() -> R>,
}

impl<R: Message + Default> ResponseStream<R> {
    /// Returns the next response, or `None` once the server has ended the stream.
    pub(crate) async fn next(&mut self) -> Result<Option<R>> {
        self.messages.message().await.map_err(to_api_status)?.map(decode).transpose()
    }
}

async fn ready(transport: Transport) -> tonic::Result<Grpc<Transport>> {
    let mut grpc = Grpc::new(transport).max_decoding_message_size(MAX_MESSAGE_BYTES);
    grpc.ready().await.map_err(|error| tonic::Status::unknown(format!("Service was not ready: {error}")))?;
    Ok(grpc)
}

/// Waits for a call's response for at most [`CALL_TIMEOUT`] of real time.
pub(crate) async fn with_timeout<R>(call: impl Future<Output = tonic::Result<tonic::Response<R>>>) -> Result<R> {
    let response = tokio::time::timeout(CALL_TIMEOUT, call).await;
    let response = response.unwrap_or_else(|_| Err(tonic::Status::deadline_exceeded("timed out")));
    response.map(tonic::Response::into_inner).map_err(to_api_status)
}

fn decode<R: Message + Default>(message: Bytes) -> Result<R> {
    R::decode(message).map_err(|error| to_api_status(tonic::Status::internal(error.to_string())))
}

/// Returns the Status that the server attached. A call that failed without one did not reach the registry.
fn to_api_status(failure: tonic::Status) -> Status {
    attached_status(&failure).unwrap_or_else(|| {
        Status::new(Reason::ServiceUnavailable, format_args!("no answer from the API server: {}", root_cause(&failure)))
    })
}

fn attached_status(failure: &tonic::Status) -> Option<Status> {
    let details = tonic_types::Status::decode(failure.details()).ok()?.details;
    let detail = details.iter().find(|detail| detail.type_url == v1::STATUS_TYPE_URL)?;
    serde_json::from_str(&v1::Status::decode(&*detail.value).ok()?.json).ok()
}

/// Describes the innermost cause of a failure, such as a refused connection. The outer ones say little.
pub(crate) fn root_cause(failure: &tonic::Status) -> String {
    let root = std::iter::successors(failure.source(), |&error| error.source()).last();
    root.map_or_else(|| failure.message().to_owned(), ToString::to_string)
}

/// Passes encoded messages through unchanged.
struct BytesCodec;

impl Codec for BytesCodec {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for BytesCodec {
    type Item = Vec<u8>;
    type Error = tonic::Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> tonic::Result<()> {
        buffer.put_slice(&message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(INITIAL_BUFFER_BYTES, INITIAL_BUFFER_BYTES)
    }
}

impl Decoder for BytesCodec {
    type Item = Bytes;
    type Error = tonic::Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> tonic::Result<Option<Bytes>> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(INITIAL_BUFFER_BYTES, INITIAL_BUFFER_BYTES)
    }
}
