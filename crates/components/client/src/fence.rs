//! Fencing: makes the API server refuse an earlier copy of a component, whose last writes may still be in flight.
//!
//! Leader election alone cannot do this. A leader that was suspended may wake and send a write before it notices that
//! its Lease has expired.

use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use tokio_util::sync::CancellationToken;
use tonic::Code;
use tonic::body::Body;
use tower::ServiceExt;

use crate::backoff::Backoff;
use crate::rpc::root_cause;
use crate::transport::{BoxedService, Transport};

/// The request header that carries the fencing token.
const TOKEN_HEADER: &str = "coracle-fence";
/// The response header with which the server says that a newer token has replaced the caller's.
const FENCED_HEADER: &str = "coracle-fenced";
const TAKE_OVER_METHOD: &str = "/coracle.internal.Fence/TakeOver";

/// Takes over a role at the API server, and notices when another copy of the component takes it in turn.
pub struct Fence {
    transport: Transport,
    /// Once this is set, it is sent with each call.
    token: Arc<OnceLock<HeaderValue>>,
    superseded: CancellationToken,
}

impl Fence {
    /// Returns a fence, and the transport that the component must use so that its calls carry the fence's token.
    pub fn new(transport: Transport) -> (Self, Transport) {
        let fence = Self { transport: transport.clone(), token: Arc::default(), superseded: CancellationToken::new() };
        let token = fence.token.clone();
        let add_token = move |mut request: Request<Body>| {
            if let Some(token) = token.get() {
                request.headers_mut().insert(TOKEN_HEADER, token.clone());
            }
            request
        };
        let superseded = fence.superseded.clone();
        let detect_refusal = move |response: Response<Body>| {
            if response.headers().contains_key(FENCED_HEADER) {
                superseded.cancel();
            }
            response
        };
        let fenced =
            transport.wrap(|service| BoxedService::new(service.map_request(add_token).map_response(detect_refusal)));
        (fence, fenced)
    }

    /// Takes over `role`, such as "the node controller", and runs `work`. Fails if another copy takes over.
    pub fn run<'a>(
        &'a self,
        role: &'a str,
        work: BoxFuture<'a, anyhow::Result<()>>,
    ) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            self.take_over(role).await?;
            self.superseded.run_until_cancelled(work).await.unwrap_or_else(|| {
                anyhow::bail!("another copy of {role} has taken over; to run several, use --leader-elect")
            })
        })
    }

    /// Registers a new token for `role`, and retries for as long as the server cannot be reached.
    async fn take_over(&self, role: &str) -> anyhow::Result<()> {
        let token = HeaderValue::try_from(format!("{:016x} {}", fastrand::u64(..), role.escape_default()))?;
        let mut backoff = Backoff::default();
        loop {
            let request =
                Request::post(TAKE_OVER_METHOD).header(CONTENT_TYPE, "application/grpc").header(TOKEN_HEADER, &token);
            let status = match self.transport.clone().oneshot(request.body(Body::empty())?).await {
                Ok(response) => tonic::Status::from_header_map(response.headers()),
                Err(error) => Some(tonic::Status::from_error(error)),
            };
            let status = status.unwrap_or_else(|| tonic::Status::unknown("no status"));
            match status.code() {
                Code::Ok => {
                    self.token.get_or_init(|| token);
                    return Ok(());
                }
                // A user who may not take over a role can still run the component, only without a fence.
                Code::PermissionDenied => {
                    tracing::warn!(why = status.message(), "working without shutting out an earlier copy");
                    return Ok(());
                }
                _ if backoff.is_first_failure() => {
                    tracing::warn!(error = root_cause(&status), "cannot begin at the API server; will keep trying");
                }
                _ => {}
            }
            backoff.wait().await;
        }
    }
}
