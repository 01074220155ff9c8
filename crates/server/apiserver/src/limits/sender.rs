//! A request's body, which has to arrive in time and to fit in the memory that is left.

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use coracle_api::{Reason, Result, Status};
use http::{Request, Uri};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use prost::Message;
use prost_types::FileDescriptorSet;
use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep, sleep_until, timeout};
use tonic::body::Body;

use super::Exchange;
use super::capacity::SMALL_BYTES;
use crate::error::to_grpc;
use crate::protocol::is_grpc;

const DISCARD_TIME: Duration = Duration::from_secs(5);

/// The paths of the gRPC methods that take one message. The others may send for as long as they like.
static ONE_MESSAGE: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let sets = [coracle_proto::v1::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET];
    let mut paths = HashSet::new();
    for file in sets.into_iter().filter_map(|set| FileDescriptorSet::decode(set).ok()).flat_map(|set| set.file) {
        for service in &file.service {
            let methods = service.method.iter().filter(|method| !method.client_streaming());
            paths.extend(methods.map(|method| format!("/{}.{}/{}", file.package(), service.name(), method.name())));
        }
    }
    paths
});

struct Bounded {
    /// Gone once it has ended.
    body: Option<Incoming>,
    exchange: Arc<Exchange>,
    /// None for REST.
    method: Option<Uri>,
    received: usize,
    /// Started when the body first keeps the server waiting.
    timer: Option<Pin<Box<Sleep>>>,
}

/// Wraps a request's body, so that it fails if it is late or takes too much memory.
pub(crate) fn limit_body(request: Request<Incoming>, exchange: &Arc<Exchange>) -> Request<Body> {
    if request.body().is_end_stream() {
        return request.map(|_| Body::empty());
    }
    let method = is_grpc(request.headers()).then(|| request.uri().clone());
    let exchange = exchange.clone();
    request.map(|body| Body::new(Bounded { body: Some(body), exchange, method, received: 0, timer: None }))
}

impl Bounded {
    fn is_stream(&self) -> bool {
        self.method.as_ref().is_some_and(|method| !ONE_MESSAGE.contains(method.path()))
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        self.received = self.received.saturating_add(bytes);
        if self.received <= SMALL_BYTES || self.is_stream() { Ok(()) } else { self.exchange.hold(self.received) }
    }

    fn poll_lateness(&mut self, context: &mut Context) -> Poll<Status> {
        let allowed = self.exchange.limits.body_timeout;
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(Instant::now() + allowed)));
        ready!(timer.as_mut().poll(context));
        if self.is_stream() {
            return Poll::Pending;
        }
        Poll::Ready(Status::new(Reason::Timeout, format_args!("the body did not arrive within {allowed:?}")))
    }
}

impl http_body::Body for Bounded {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<tonic::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        Poll::Ready(match Pin::new(body).poll_frame(context) {
            Poll::Pending => Some(Err(to_grpc(ready!(self.poll_lateness(context))))),
            Poll::Ready(Some(Ok(frame))) => {
                Some(self.count(frame.data_ref().map_or(0, Bytes::len)).map(|()| frame).map_err(to_grpc))
            }
            Poll::Ready(Some(Err(error))) => Some(Err(tonic::Status::from_error(error.into()))),
            Poll::Ready(None) => {
                self.body = None;
                None
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

/// Discards the rest of a refused body for a while, because many REST clients read no answer until they have sent it all.
impl Drop for Bounded {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|body| self.method.is_none() && !body.is_end_stream())
            && let Ok(runtime) = Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(async move { timeout(DISCARD_TIME, discard).await });
        }
    }
}
