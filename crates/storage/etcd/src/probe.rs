//! The task that reads the head from etcd, on behalf of requests that must see every acknowledged write.
//!
//! One read answers all requests that are waiting when it starts. The task also reads when no request is waiting, in
//! order to notice that etcd has become unreachable.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::Revision;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::error::EtcdError;
use crate::keyspace::Keyspace;
use crate::state::ReplicaState;

const IDLE_PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// Asks for the head. The answer comes from a read that starts after the request was sent, so it covers every write
/// that had been acknowledged by then.
pub(crate) type HeadRequest = oneshot::Sender<Result<Revision, EtcdError>>;

/// Runs until the replica is dropped, or until etcd is found to have lost writes. In that case this server's index
/// holds changes that the cluster does not, and the server must stop serving.
pub(crate) async fn run(
    keyspace: Arc<Keyspace>,
    state: Arc<ReplicaState>,
    mut requests: mpsc::UnboundedReceiver<HeadRequest>,
) {
    loop {
        let mut waiting = Vec::new();
        if timeout(IDLE_PROBE_INTERVAL, requests.recv_many(&mut waiting, usize::MAX)).await == Ok(0) {
            return;
        }
        let head = read_head(&keyspace, &state).await;
        update_connection(&state, &head);
        if head.is_err() {
            // The requests that arrived during the failed read fail with it, instead of waiting for another timeout.
            waiting.extend(std::iter::from_fn(|| requests.try_recv().ok()));
        }
        for request in waiting {
            let _ = request.send(head.clone());
        }
        if head == Err(EtcdError::RolledBack) {
            return;
        }
    }
}

async fn read_head(keyspace: &Keyspace, state: &ReplicaState) -> Result<Revision, EtcdError> {
    // This must be taken before the read. Afterwards the index may rightly be ahead of the head that was read.
    let applied_revision = *state.applied_revision.borrow();
    keyspace.read_head().await?.filter(|head| *head >= applied_revision).ok_or(EtcdError::RolledBack)
}

fn update_connection(state: &ReplicaState, head: &Result<Revision, EtcdError>) {
    let mut connection = state.connection.lock();
    match (&*connection, head) {
        (Ok(_), Ok(_)) => {}
        (Err(_), Ok(_)) => {
            tracing::info!("etcd answers again");
            *connection = Ok(CancellationToken::new());
        }
        (previous, Err(error)) => {
            if previous.is_ok() || *error == EtcdError::RolledBack {
                tracing::error!(%error, "refusing requests");
            }
            if let Ok(token) = previous {
                token.cancel();
            }
            *connection = Err(error.clone());
        }
    }
}
