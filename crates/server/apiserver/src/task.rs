//! Spawns long-lived tasks. Each is boxed first, because Tokio's task code is compiled again for every type of future.

use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// Runs `future` as a task, and discards its output.
pub(crate) fn spawn(future: impl Future + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(future.map(drop).boxed())
}

/// Like [`spawn`], and the task ends early if `end` is cancelled.
pub(crate) fn spawn_until(end: CancellationToken, future: impl Future + Send + 'static) {
    spawn(end.run_until_cancelled_owned(future.map(drop).boxed()));
}
