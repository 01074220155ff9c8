//! Limits a request body: it must arrive in time, and fit in the memory that is available.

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

use super::ActiveRequest;
use super::capacity::MAX_UNCOUNTED_BYTES;
use crate::error::to_grpc;
use crate::protocol::is_grpc;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// The paths of the gRPC methods that take a single message. Client-streaming methods are exempt from the body limits.
static SINGLE_MESSAGE_METHODS: LazyLock<HashSet<String>> = LazyLock::new(|| {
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

struct LimitedBody {
    /// This is `None` once the body has ended.
    body: Option<Incoming>,
    active_request: Arc<ActiveRequest>,
    /// The URI of the gRPC method, or `None` for a REST request.
    method: Option<Uri>,
    received: usize,
    /// The timer starts the first time that the server has to wait for the body.
    timer: Option<Pin<Box<Sleep>>>,
}

/// Wraps a request's body, so that it fails if it is late or takes too much memory.
pub(crate) fn limit_body(request: Request<Incoming>, active_request: &Arc<ActiveRequest>) -> Request<Body> {
    if request.body().is_end_stream() {
        return request.map(|_| Body::empty());
    }
    let method = is_grpc(request.headers()).then(|| request.uri().clone());
    let active_request = active_request.clone();
    request.map(|body| Body::new(LimitedBody { body: Some(body), active_request, method, received: 0, timer: None }))
}

impl LimitedBody {
    fn is_client_streaming(&self) -> bool {
        self.method.as_ref().is_some_and(|method| !SINGLE_MESSAGE_METHODS.contains(method.path()))
    }

    fn record_received(&mut self, bytes: usize) -> Result<()> {
        self.received = self.received.saturating_add(bytes);
        if self.received <= MAX_UNCOUNTED_BYTES || self.is_client_streaming() {
            Ok(())
        } else {
            self.active_request.reserve_memory(self.received)
        }
    }

    fn poll_timeout(&mut self, context: &mut Context) -> Poll<Status> {
        let body_timeout = self.active_request.limits.body_timeout;
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(Instant::now() + body_timeout)));
        ready!(timer.as_mut().poll(context));
        if self.is_client_streaming() {
            return Poll::Pending;
        }
        Poll::Ready(Status::new(Reason::Timeout, format_args!("the body did not arrive within {body_timeout:?}")))
    }
}

impl http_body::Body for LimitedBody {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<tonic::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        Poll::Ready(match Pin::new(body).poll_frame(context) {
            Poll::Pending => Some(Err(to_grpc(ready!(self.poll_timeout(context))))),
            Poll::Ready(Some(Ok(frame))) => {
                Some(self.record_received(frame.data_ref().map_or(0, Bytes::len)).map(|()| frame).map_err(to_grpc))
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

/// Reads and discards the rest of a rejected body for a short time, because many REST clients do not read the response
/// until they have sent the whole body.
impl Drop for LimitedBody {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|body| self.method.is_none() && !body.is_end_stream())
            && let Ok(runtime) = Handle::try_current()
        {
            let drain = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(async move { timeout(DRAIN_TIMEOUT, drain).await });
        }
    }
}
