//! Answers the API server's questions about its role, from the state that the background tasks publish.

use std::sync::Arc;

use coracle_store::{Leader, Replica, Term};
use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::client::REQUEST_TIMEOUT;
use crate::error::EtcdError;
use crate::probe::HeadRequest;
use crate::state::ReplicaState;

/// One server's [`Replica`]. Dropping it ends the background tasks.
pub(crate) struct EtcdReplica {
    pub(crate) state: Arc<ReplicaState>,
    pub(crate) head_requests: mpsc::UnboundedSender<HeadRequest>,
}

impl Replica for EtcdReplica {
    /// Even the leader asks etcd, because it may have been suspended and replaced without knowing it.
    fn catch_up(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async {
            self.connection()?;
            let (request, response) = oneshot::channel();
            self.head_requests.send(request).map_err(|_| EtcdError::NotCaughtUp)?;
            let head = response.await.map_err(|_| EtcdError::NotCaughtUp)??;
            let mut applied_revision = self.state.applied_revision.subscribe();
            let caught_up = applied_revision.wait_for(|applied| *applied >= head);
            timeout(REQUEST_TIMEOUT, caught_up).await.map(drop).map_err(|_| EtcdError::NotCaughtUp.into())
        })
    }

    fn connection(&self) -> anyhow::Result<CancellationToken> {
        Ok(self.state.connection.lock().clone()?)
    }

    fn last_error(&self) -> Option<anyhow::Error> {
        self.state.last_error.lock().clone().map(Into::into)
    }

    fn leader(&self) -> BoxFuture<'_, Leader> {
        Box::pin(self.wait_for_leader(|leader| Some(leader.clone())))
    }

    fn elected(&self) -> BoxFuture<'_, Term> {
        Box::pin(self.wait_for_leader(local_term))
    }

    fn term(&self) -> Option<Term> {
        self.current_leader(local_term)
    }

    fn is_closed(&self) -> bool {
        self.state.closed.is_cancelled()
    }
}

impl EtcdReplica {
    /// Applies `select` to the leader, if there is one whose term has not ended.
    fn current_leader<T>(&self, select: fn(&Leader) -> Option<T>) -> Option<T> {
        self.state.leader.borrow().as_ref().filter(|leader| !leader.ended().is_cancelled()).and_then(select)
    }

    /// Waits until there is a leader for which `select` returns a value.
    async fn wait_for_leader<T>(&self, select: fn(&Leader) -> Option<T>) -> T {
        let mut changes = self.state.leader.subscribe();
        loop {
            if let Some(selected) = self.current_leader(select) {
                return selected;
            }
            // This cannot fail, because `self` holds the sender.
            let _ = changes.changed().await;
        }
    }
}

fn local_term(leader: &Leader) -> Option<Term> {
    if let Leader::Local(term) = leader { Some(term.clone()) } else { None }
}
