//! Ends a reply that is waiting for more when no more can come from this server, so that its client asks again.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use tonic::body::Body;

const WHY: &str = "the API server lost etcd, or another one writes now";

#[derive(Clone, Copy)]
pub(super) enum Ending {
    /// As a watch that has timed out.
    Quiet,
    /// With a reset, so that the part is not taken for the whole.
    Broken,
    Grpc,
}

struct Cut {
    body: Body,
    when: BoxFuture<'static, ()>,
    ending: Ending,
}

pub(super) fn cut(body: Body, ending: Ending, when: impl Future<Output = ()> + Send + 'static) -> Body {
    if body.is_end_stream() { body } else { Body::new(Cut { body, when: when.boxed(), ending }) }
}

impl http_body::Body for Cut {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<tonic::Result<Frame<Bytes>>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            return Poll::Ready(frame);
        }
        ready!(self.when.poll_unpin(context));
        self.body = Body::empty();
        let (status, mut trailers) = (tonic::Status::unavailable(WHY), HeaderMap::new());
        Poll::Ready(match self.ending {
            Ending::Quiet => None,
            Ending::Broken => Some(Err(status)),
            Ending::Grpc => Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
