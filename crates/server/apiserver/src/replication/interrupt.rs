//! Ends a streaming response when this server loses etcd or the leader changes.
//!
//! No more data would arrive after that, and the client would wait for ever instead of retrying on another server.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use tonic::body::Body;

const INTERRUPTION_MESSAGE: &str = "the API server lost etcd, or another one writes now";

/// How an interrupted response ends.
#[derive(Clone, Copy)]
pub(super) enum InterruptMode {
    /// Normally, as a watch does that has timed out.
    EndOfStream,
    /// With an error that resets the stream, so that the client does not take a partial response for a whole one.
    Reset,
    /// With trailers that carry the gRPC status `UNAVAILABLE`.
    GrpcStatus,
}

struct InterruptibleBody {
    body: Body,
    signal: BoxFuture<'static, ()>,
    mode: InterruptMode,
}

/// Wraps `body` so that it ends once `signal` has completed and no frame is ready.
pub(super) fn interrupt_on(body: Body, mode: InterruptMode, signal: impl Future<Output = ()> + Send + 'static) -> Body {
    if body.is_end_stream() { body } else { Body::new(InterruptibleBody { body, signal: signal.boxed(), mode }) }
}

impl http_body::Body for InterruptibleBody {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<tonic::Result<Frame<Bytes>>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            return Poll::Ready(frame);
        }
        ready!(self.signal.poll_unpin(context));
        self.body = Body::empty();
        let status = tonic::Status::unavailable(INTERRUPTION_MESSAGE);
        let mut trailers = HeaderMap::new();
        Poll::Ready(match self.mode {
            InterruptMode::EndOfStream => None,
            InterruptMode::Reset => Some(Err(status)),
            InterruptMode::GrpcStatus => Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
