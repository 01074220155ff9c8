//! Limits how many agents of one process start at a time. Thousands at once would keep the API server from answering
//! anyone else for seconds.

use std::collections::HashMap;
use std::sync::Arc;

use coracle_objects::Pod;
use futures::FutureExt;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// How many agents start at a time.
pub(crate) const MAX_CONCURRENT_STARTS: u32 = 16;

/// Gives out start-up permits in the order in which they were asked for.
pub(crate) struct StartupQueue {
    permits: Arc<Semaphore>,
    /// The agents that wait for a permit, by their node's name. Dropping a sender lets its agent start without one.
    waiting: Mutex<HashMap<String, oneshot::Sender<()>>>,
}

impl Default for StartupQueue {
    fn default() -> Self {
        Self { permits: Arc::new(Semaphore::new(MAX_CONCURRENT_STARTS as usize)), waiting: Mutex::default() }
    }
}

impl StartupQueue {
    /// Queues an agent for a start-up permit. The future gives `None` if [`Self::start_now`] let it start without one.
    ///
    /// If more agents are waiting than there are permits, this one first waits for `caches_synced`. The scheduler and
    /// the controllers need those caches, and many starting agents would delay them.
    pub(crate) fn enqueue<F: Future<Output = ()>>(
        self: &Arc<Self>,
        node: &str,
        caches_synced: F,
    ) -> impl Future<Output = Option<OwnedSemaphorePermit>> + use<F> {
        let queue = self.clone();
        let node = node.to_owned();
        let (start_now_sender, start_now_receiver) = oneshot::channel();
        let mut waiting = self.waiting.lock();
        waiting.insert(node.clone(), start_now_sender);
        let caches_synced =
            OptionFuture::from((waiting.len() > MAX_CONCURRENT_STARTS as usize).then_some(caches_synced));
        async move {
            let permit = tokio::select! {
                biased;
                permit = caches_synced.then(|_| queue.permits.clone().acquire_owned()) => permit.ok(),
                _ = start_now_receiver => None,
            };
            queue.start_now(&node);
            permit
        }
    }

    /// Lets the node's agent start without a permit, if it is still waiting for one.
    pub(crate) fn start_now(&self, node: &str) {
        self.waiting.lock().remove(node);
    }

    /// Starts the agent of a pod at once if the pod has changed, or has yet to be started or stopped.
    pub(crate) fn on_pod_change(&self, before: Option<&Arc<Pod>>, after: Option<&Arc<Pod>>) {
        let needs_agent =
            |pod: &&Arc<Pod>| before.is_some() || pod.status.start_time.is_none() || pod.metadata.is_deleting();
        after.filter(needs_agent).and_then(|pod| pod.node()).into_iter().for_each(|node| self.start_now(node));
    }

    /// Waits until every agent that is in the queue has finished starting.
    pub(crate) async fn wait_until_drained(&self) {
        drop(self.permits.acquire_many(MAX_CONCURRENT_STARTS).await);
    }
}

#[cfg(test)]
mod tests {
    use coracle_objects::View;
    use futures::future::{pending, ready};

    use super::*;

    #[test]
    fn an_agent_waits_for_a_permit_unless_a_pod_needs_it() {
        let queue = Arc::<StartupQueue>::default();
        let first =
            (0..MAX_CONCURRENT_STARTS).map(|number| queue.enqueue(&number.to_string(), pending()).now_or_never());
        let mut permits = Vec::from_iter(first.map(|permit| permit.flatten().unwrap()));
        let mut later = ["quiet", "needed"].map(|node| queue.enqueue(node, ready(())).boxed().fuse());
        let mut started = || later.each_mut().map(|future| future.now_or_never().is_some());

        let running = r#"{"spec": {"nodeName": "quiet"}, "status": {"startTime": "2026-01-01T00:00:00Z"}}"#;
        for pod in [running, r#"{"spec": {"nodeName": "needed"}}"#] {
            queue.on_pod_change(None, Some(&Arc::new(Pod::parse(pod).unwrap())));
        }
        assert_eq!(started(), [false, true]);
        permits.pop();
        assert_eq!(started(), [true, false]);
        assert!(queue.waiting.lock().is_empty());
    }

    #[test]
    fn a_long_queue_waits_for_the_shared_caches() {
        let queue = Arc::<StartupQueue>::default();
        let futures =
            Vec::from_iter((0..=MAX_CONCURRENT_STARTS).map(|number| queue.enqueue(&number.to_string(), pending())));
        assert_eq!(futures.into_iter().filter_map(FutureExt::now_or_never).count(), MAX_CONCURRENT_STARTS as usize);
    }
}
