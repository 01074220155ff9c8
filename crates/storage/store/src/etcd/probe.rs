//! Reads etcd's head: once for all who are waiting, and every so often for nobody, to notice a silent member.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::Revision;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::layout::revision_in;
use super::replica::{Probe, State};
use super::{Etcd, EtcdError};

const PERIOD: Duration = Duration::from_millis(500);

/// Returns only if etcd has lost data, after which nothing in this server's index can be trusted.
pub(super) async fn run(etcd: Etcd, state: Arc<State>, mut probes: mpsc::UnboundedReceiver<Probe>) {
    loop {
        let mut waiting = Vec::new();
        if timeout(PERIOD, probes.recv_many(&mut waiting, usize::MAX)).await == Ok(0) {
            return;
        }
        let head = head(&etcd, &state).await;
        set_contact(&state, &head);
        if head.is_err() {
            waiting.extend(std::iter::from_fn(|| probes.try_recv().ok()));
        }
        waiting.into_iter().for_each(|probe| drop(probe.send(head.clone())));
        if head == Err(EtcdError::RolledBack) {
            return;
        }
    }
}

async fn head(etcd: &Etcd, state: &State) -> Result<Revision, EtcdError> {
    let seen = *state.applied.borrow();
    let head = etcd.client.get(etcd.layout.head()).await?.entries.first().map(revision_in).transpose()?;
    head.filter(|head| *head >= seen).ok_or(EtcdError::RolledBack)
}

fn set_contact(state: &State, head: &Result<Revision, EtcdError>) {
    let mut contact = state.contact.lock();
    match (&*contact, head) {
        (Ok(_), Ok(_)) => {}
        (Err(_), Ok(_)) => {
            tracing::info!("etcd answers again");
            *contact = Ok(CancellationToken::new());
        }
        (before, Err(error)) => {
            if before.is_ok() || *error == EtcdError::RolledBack {
                tracing::error!(%error, "refusing requests");
            }
            before.iter().for_each(CancellationToken::cancel);
            *contact = Err(error.clone());
        }
    }
}
