//! Shuts out whichever copy of a component worked before, whose last writes may still be on their way.

use std::error::Error;
use std::sync::{Arc, OnceLock};

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use tokio_util::sync::CancellationToken;
use tonic::Code;
use tonic::body::Body;
use tower::ServiceExt;

use super::{Link, Transport};
use crate::Backoff;

const HEADER: &str = "coracle-fence";
const REFUSAL_HEADER: &str = "coracle-fenced";
const TAKE_OVER: &str = "/coracle.internal.Fence/TakeOver";

pub(crate) struct Fence {
    transport: Transport,
    /// Sent with each call, once it is set.
    claim: Arc<OnceLock<HeaderValue>>,
    lost: CancellationToken,
}

impl Transport {
    pub(crate) fn fenced(self) -> (Self, Fence) {
        let fence = Fence { transport: self.clone(), claim: Arc::default(), lost: CancellationToken::new() };
        let (claim, lost) = (fence.claim.clone(), fence.lost.clone());
        let stamp = move |mut request: Request<Body>| {
            if let Some(claim) = claim.get() {
                request.headers_mut().insert(HEADER, claim.clone());
            }
            request
        };
        let notice = move |response: Response<Body>| {
            if response.headers().contains_key(REFUSAL_HEADER) {
                lost.cancel();
            }
            response
        };
        (Self { link: Link::new(self.link.map_request(stamp).map_response(notice)), ..self }, fence)
    }
}

impl Fence {
    /// Takes over the duty, and does `work` until another copy takes over in turn.
    pub(crate) async fn hold(&self, duty: &str, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        let claim = HeaderValue::try_from(format!("{:016x} {}", fastrand::u64(..), duty.escape_default()))?;
        let mut backoff = Backoff::default();
        loop {
            let request = Request::post(TAKE_OVER).header(CONTENT_TYPE, "application/grpc").header(HEADER, &claim);
            let response = self.transport.clone().oneshot(request.body(Body::empty())?).await;
            let status = match response {
                Ok(response) => tonic::Status::from_header_map(response.headers()),
                Err(error) => Some(tonic::Status::from_error(error)),
            };
            match status.unwrap_or_else(|| tonic::Status::unknown("no status")) {
                taken if taken.code() == Code::Ok => break drop(self.claim.set(claim)),
                // The server is of an older release, or this user may not.
                refused if matches!(refused.code(), Code::Unimplemented | Code::PermissionDenied) => {
                    break tracing::warn!(why = refused.message(), "working without shutting out an earlier copy");
                }
                failed if backoff.is_fresh() => {
                    let root = std::iter::successors(failed.source(), |&error| error.source()).last();
                    let error = root.map_or_else(|| failed.message().to_owned(), ToString::to_string);
                    tracing::warn!(error, "cannot begin at the API server; will keep trying");
                }
                _ => {}
            }
            backoff.wait().await;
        }
        let outcome = self.lost.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| {
            anyhow::bail!("another copy of {duty} has taken over; to run several, use --leader-elect")
        })
    }
}
