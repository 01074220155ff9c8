//! What the runtime does between looks at pods: hearing of containers that end, and clearing away orphans.

use std::sync::Arc;
use std::time::Duration;

use bollard::query_parameters::EventsOptions;
use coracle_api::{Clock, ObjectKey};
use coracle_client::Backoff;
use coracle_objects::View;
use coracle_objects::pod::Phase;
use futures::StreamExt;
use tokio::sync::Notify;

use crate::engine::{NAMESPACE, NODE, POD, label};
use crate::node_state::Shared;

const SWEEP_PERIOD: Duration = Duration::from_secs(60);

impl Shared {
    pub(crate) async fn follow_events(&self) {
        let (mut backoff, clock) = (Backoff::default(), Clock::system());
        loop {
            let mut filters = self.engine.filter(&[(NODE, &self.node)]).unwrap_or_default();
            filters.insert("event".to_owned(), vec!["die".to_owned(), "destroy".to_owned()]);
            // Asking from a moment before the looks below leaves no gap between them and the stream.
            let since = Some((clock.now().unix_seconds() - 1).to_string());
            self.pods.all().iter().for_each(|pod| self.wake(&pod.key()));
            let options = EventsOptions { since, until: None, filters: Some(filters) };
            let mut events = std::pin::pin!(self.engine.api.events(Some(options)));
            while let Some(Ok(event)) = events.next().await {
                let labels = event.actor.and_then(|actor| actor.attributes);
                self.wake(&ObjectKey::new(label(&labels, NAMESPACE), label(&labels, POD)));
                backoff.reset();
            }
            backoff.wait().await;
        }
    }

    /// A finished pod's containers are kept for their logs until the pod is deleted, which brings a sweep.
    pub(crate) async fn sweep(&self) {
        let (departed, clock) = (Arc::new(Notify::new()), Clock::system());
        let _following = self.pods.on_change({
            let departed = departed.clone();
            move |_, after| {
                if after.is_none() {
                    departed.notify_one();
                }
            }
        });
        loop {
            if let Err(error) = self.remove_orphans().await {
                tracing::warn!(node = self.node, "cannot remove the containers of deleted pods: {error:#}");
            }
            tokio::select! {
                () = departed.notified() => {}
                // A pod that was refused may have been waiting for a seccomp profile or a RuntimeClass.
                () = clock.sleep(SWEEP_PERIOD) => {
                    let pods = self.pods.all();
                    pods.iter().filter(|pod| pod.status.phase == Phase::Pending).for_each(|pod| self.wake(&pod.key()));
                }
            }
        }
    }
}
