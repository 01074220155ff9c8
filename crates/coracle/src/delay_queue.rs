//! A queue of keys that fall due on the cluster's clock, for a controller's requeues.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::{AbortHandle, BoxFuture};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::clock::Clock;

/// Takes the place of kube-rs's `Action::requeue`, so that [`advance`](crate::Controls::advance) can skip the delay.
///
/// Give its stream to `Controller::reconcile_on` or `Controller::reconcile_all_on`, and end each reconcile with
/// [`add_after`](Self::add_after). Clones add to the same stream.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use futures::StreamExt;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let cluster = coracle::Cluster::builder().api_only().start().await?;
/// let (queue, mut due) = coracle::DelayQueue::new(cluster.clock().await?);
/// queue.add_after("web", Duration::from_secs(3600));
/// cluster.advance(Duration::from_secs(3600)).await?;
/// assert_eq!(due.next().await, Some("web"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct DelayQueue<K> {
    clock: Clock,
    waiting: Arc<Mutex<HashMap<K, Waiting>>>,
    /// Each future gives its key when that is due, or `None` if an earlier deadline has replaced it.
    timers: mpsc::UnboundedSender<BoxFuture<'static, Option<K>>>,
}

struct Waiting {
    deadline: SystemTime,
    timer: AbortHandle,
}

impl<K: Clone + Eq + Hash + Send + 'static> DelayQueue<K> {
    /// Returns a queue, and the stream of its keys as they fall due.
    pub fn new(clock: Clock) -> (Self, BoxStream<'static, K>) {
        let (timers, mut receiver) = mpsc::unbounded_channel();
        let queue = Self { clock, waiting: Arc::default(), timers };
        let added = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        (queue, added.buffer_unordered(usize::MAX).filter_map(std::future::ready).boxed())
    }

    /// Makes `key` fall due after `delay`. A key that is waiting already keeps the earlier of its two deadlines.
    pub fn add_after(&self, key: K, delay: Duration) {
        // No advance reaches a time that does not fit.
        let Some(deadline) = self.clock.now().checked_add(delay) else { return };
        let mut waiting = self.waiting.lock();
        if waiting.get(&key).is_some_and(|earlier| earlier.deadline <= deadline) {
            return;
        }
        let (sleep, timer) = futures::future::abortable(self.clock.sleep(delay));
        if let Some(later) = waiting.insert(key.clone(), Waiting { deadline, timer }) {
            later.timer.abort();
        }
        drop(waiting);
        let waiting = self.waiting.clone();
        let due = async move {
            sleep.await.ok()?;
            waiting.lock().remove(&key)?.timer.abort();
            Some(key)
        };
        // This fails only if the stream was dropped, and then nobody waits for the key.
        drop(self.timers.send(due.boxed()));
    }
}

impl<K> fmt::Debug for DelayQueue<K> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("DelayQueue").field("waiting", &self.waiting.lock().len()).finish_non_exhaustive()
    }
}
