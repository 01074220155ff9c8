//! The timing of writes: the delay before one, its timeout, and the wait for watchers before the response.
//!
//! A controller's test often reads from a cache what it has just written. That is a race, which Kubernetes' latency
//! usually hides. Such a test must not fail more often against Coracle.

use std::pin::Pin;
use std::time::Duration;

use coracle_api::{Clock, Result};

use crate::errors::timed_out;
use crate::request::Request;
use crate::verbs::Pipeline;

/// Kubernetes gives up on a write after this long, whatever timeout the client asked for.
const WRITE_TIMEOUT: Duration = Duration::from_secs(34);
/// The longest that a reply waits for watchers, so that one which has stalled cannot hold up a writer.
const DELIVERY_TIMEOUT: Duration = Duration::from_millis(2);

/// Runs one write request. `work` is pinned by the caller, so that its large state is not copied.
pub(crate) async fn run_write<T>(
    pipeline: &Pipeline,
    request: &Request,
    work: Pin<&mut impl Future<Output = Result<T>>>,
) -> Result<T> {
    let work = async {
        let outcome = work.await;
        if let Some(following) = pipeline.hooks.for_request(request).after_write() {
            following.await;
        }
        outcome
    };
    if request.context.user.is_component() {
        return work.await;
    }
    wait_before_write(pipeline, request).await;
    let outcome = tokio::time::timeout(WRITE_TIMEOUT, work).await.map_err(|_| timed_out(WRITE_TIMEOUT))?;
    pipeline.storage.wait_for_delivery(DELIVERY_TIMEOUT).await;
    outcome
}

/// Waits for `--write-delay`. The wait comes before a commit and not after it, where it would give a controller
/// that watches a head start on the client that wrote.
pub(crate) async fn wait_before_write(pipeline: &Pipeline, request: &Request) {
    if !pipeline.write_delay.is_zero() && !request.context.user.is_component() {
        Clock::system().sleep(pipeline.write_delay).await;
    }
}
