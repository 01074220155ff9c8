//! Tracks the built-in components' calls to the API server, in order to tell when the cluster is idle.

use std::sync::Arc;

use anyhow::Context;
use coracle_apiserver::{Identity, Server};
use coracle_client::{Client, Pacer, Transport};
use coracle_idle::IdleNotifier;
use http::Request;
use tokio::sync::watch;
use tonic::body::Body;
use tower::{BoxError, ServiceExt};

use crate::partition::PartitionSwitch;

const WATCH_PATH: &str = "/coracle.v1.Api/Watch";
const NODE_STREAM_PATH: &str = "/coracle.v1.NodeStream/Serve";

/// Counts the calls of the clients that it creates. Clones share the counts.
#[derive(Clone)]
pub(crate) struct ActivityTracker {
    idle: Arc<IdleNotifier>,
    calls: watch::Sender<CallCounts>,
    pacer: Pacer,
}

/// A snapshot of the counts.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct CallCounts {
    /// How many calls have ever started.
    started: u64,
    /// How many calls are waiting for their response.
    in_flight: usize,
}

/// Counts one call as in flight until it is dropped, so that a cancelled call ends too.
struct InFlightCall(watch::Sender<CallCounts>);

impl Drop for InFlightCall {
    fn drop(&mut self) {
        self.0.send_modify(|calls| calls.in_flight -= 1);
    }
}

impl ActivityTracker {
    /// Fails unless this thread's runtime can report when it is idle.
    pub(crate) fn new() -> anyhow::Result<Self> {
        let idle =
            IdleNotifier::of_this_thread().context("a cluster needs a runtime from coracle_idle::build_runtime")?;
        Ok(Self { idle, calls: watch::Sender::default(), pacer: Pacer::default() })
    }

    /// Creates a client that calls the server directly, and whose calls are counted. Only a client with a `switch` can
    /// be partitioned.
    pub(crate) fn client(
        &self,
        server: &Server,
        identity: Identity,
        switch: Option<PartitionSwitch>,
    ) -> anyhow::Result<Client> {
        let router = server.router();
        let activity = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let router = router.clone();
            let activity = activity.clone();
            let switch = switch.clone();
            async move {
                let is_watch = request.uri().path() == WATCH_PATH;
                let is_node_stream = request.uri().path() == NODE_STREAM_PATH;
                // During a partition a new watch waits. If it failed, its informer would back off and be slow to
                // recover afterwards.
                match &switch {
                    Some(switch) if is_watch => switch.wait_until_connected().await,
                    Some(switch) if switch.is_partitioned() => return Err(BoxError::from("the node is partitioned")),
                    _ => {}
                }
                let request = match switch.clone().filter(|_| is_node_stream) {
                    Some(switch) => request.map(|frames| switch.wrap_stream(frames)),
                    None => request,
                };
                let _in_flight = activity.start_call();
                let Ok(response) = router.oneshot(request).await;
                Ok(match switch.filter(|_| is_watch || is_node_stream) {
                    Some(switch) => response.map(|events| switch.wrap_stream(events)),
                    None => response,
                })
            }
        });
        let transport = Transport::direct(service, &server.kubeconfig(identity).token)?;
        Ok(Client::new(transport, &format!("coracle-{}", identity.name()))
            .with_metrics(server.metrics())
            .with_pacer(&self.pacer))
    }

    fn start_call(&self) -> InFlightCall {
        self.calls
            .send_modify(|calls| *calls = CallCounts { started: calls.started + 1, in_flight: calls.in_flight + 1 });
        InFlightCall(self.calls.clone())
    }

    pub(crate) fn calls(&self) -> CallCounts {
        *self.calls.borrow()
    }

    /// Returns whether a component has had a call in flight at any time since `before` was taken.
    pub(crate) fn has_called_since(&self, before: CallCounts) -> bool {
        before.in_flight > 0 || self.calls() != before
    }

    /// Waits until no task can run and no call is in flight. A call may be waiting for a disk or a webhook while the
    /// runtime is idle, so neither condition is enough alone. A controller that only rests between two passes is woken.
    pub(crate) async fn wait_until_idle(&self) {
        loop {
            let before = self.calls.subscribe().wait_for(|calls| calls.in_flight == 0).await.map(|calls| *calls);
            self.idle.next().await;
            if !self.has_called_since(before.unwrap_or_default()) && !self.pacer.flush() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_components_are_not_idle_while_one_rests() {
        let runtime = coracle_idle::build_runtime(tokio::runtime::Builder::new_current_thread()).unwrap();
        let activity = ActivityTracker::new().unwrap();
        let resting = runtime.spawn(activity.pacer.rest(usize::MAX).unwrap());
        let waiter = runtime.spawn(async move {
            activity.wait_until_idle().await;
            resting.is_finished()
        });
        assert!(runtime.block_on(waiter).unwrap());
    }
}
