//! The order in which the agents of one process start. Thousands at once would leave the API server no time for seconds.

use std::collections::HashMap;
use std::sync::Arc;

use coracle_objects::Pod;
use futures::FutureExt;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// So many agents start at a time.
pub(super) const AT_ONCE: u32 = 16;

pub(super) struct Turns {
    places: Arc<Semaphore>,
    /// By node. Dropping a sender lets its agent start out of turn.
    waiting: Mutex<HashMap<String, oneshot::Sender<()>>>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { places: Arc::new(Semaphore::new(AT_ONCE as usize)), waiting: Mutex::default() }
    }
}

impl Turns {
    /// Joins the line at once. Gives no place to an agent that was hurried.
    ///
    /// A long line waits for `informed`, which the scheduler and the controllers need first.
    pub(super) fn take<F: Future<Output = ()>>(
        self: &Arc<Self>,
        node: &str,
        informed: F,
    ) -> impl Future<Output = Option<OwnedSemaphorePermit>> + use<F> {
        let (turns, node, (hurry, hurried)) = (self.clone(), node.to_owned(), oneshot::channel());
        let mut waiting = self.waiting.lock();
        waiting.insert(node.clone(), hurry);
        let informed = OptionFuture::from((waiting.len() > AT_ONCE as usize).then_some(informed));
        async move {
            let place = tokio::select! {
                biased;
                place = informed.then(|_| turns.places.clone().acquire_owned()) => place.ok(),
                _ = hurried => None,
            };
            turns.hurry(&node);
            place
        }
    }

    pub(super) fn hurry(&self, node: &str) {
        self.waiting.lock().remove(node);
    }

    /// Hurries the agent of a pod that has changed, or that has yet to be started or stopped.
    pub(super) fn see_pod(&self, before: Option<&Arc<Pod>>, after: Option<&Arc<Pod>>) {
        let needs_agent =
            |pod: &&Arc<Pod>| before.is_some() || pod.status.start_time.is_none() || pod.metadata.is_deleting();
        after.filter(needs_agent).and_then(|pod| pod.node()).into_iter().for_each(|node| self.hurry(node));
    }

    /// Waits until every agent that is in line has started.
    pub(super) async fn over(&self) {
        drop(self.places.acquire_many(AT_ONCE).await);
    }
}

#[cfg(test)]
mod tests {
    use coracle_objects::View;
    use futures::future::{pending, ready};

    use super::*;

    #[test]
    fn an_agent_waits_for_a_place_unless_a_pod_needs_it() {
        let turns = Arc::<Turns>::default();
        let first = (0..AT_ONCE).map(|number| turns.take(&number.to_string(), pending()).now_or_never());
        let mut places = Vec::from_iter(first.map(|place| place.flatten().unwrap()));
        let mut later = ["quiet", "needed"].map(|node| turns.take(node, ready(())).boxed().fuse());
        let mut started = || later.each_mut().map(|turn| turn.now_or_never().is_some());

        let running = r#"{"spec": {"nodeName": "quiet"}, "status": {"startTime": "2026-01-01T00:00:00Z"}}"#;
        for pod in [running, r#"{"spec": {"nodeName": "needed"}}"#] {
            turns.see_pod(None, Some(&Arc::new(Pod::parse(pod).unwrap())));
        }
        assert_eq!(started(), [false, true]);
        places.pop();
        assert_eq!(started(), [true, false]);
        assert!(turns.waiting.lock().is_empty());
    }

    #[test]
    fn a_long_line_waits_for_the_shared_caches() {
        let turns = Arc::<Turns>::default();
        let line = Vec::from_iter((0..=AT_ONCE).map(|number| turns.take(&number.to_string(), pending())));
        assert_eq!(line.into_iter().filter_map(FutureExt::now_or_never).count(), AT_ONCE as usize);
    }
}
