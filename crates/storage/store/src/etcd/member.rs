//! The one task that changes a shared store's index: it follows until it is elected, and leads until it is not.

use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::mirror::Mirror;
use super::replica::State;
use super::{Etcd, EtcdError, Membership, Replica, probe};
use crate::index::Index;
use crate::writer::Request;
use crate::{CommitError, Config};

pub(crate) type Queue = mpsc::UnboundedReceiver<Vec<Request>>;

pub(crate) struct Member {
    pub(super) etcd: Etcd,
    pub(super) membership: Membership,
    pub(crate) index: Arc<RwLock<Index>>,
    pub(super) mirror: Mirror,
    pub(super) state: Arc<State>,
    /// Alive while anything holds this server's last term.
    pub(super) last_term: Weak<()>,
    /// The last lease that stood for this server's address.
    pub(super) own_lease: i64,
    probing: Option<AbortOnDropHandle<()>>,
}

impl Member {
    pub(crate) async fn load(etcd: Etcd, membership: Membership, config: Config) -> Result<(Self, Replica), EtcdError> {
        let (mirror, snapshot) = Mirror::load(&etcd, &*membership.summarise).await?;
        let earlier = mirror.holder.as_ref().filter(|holder| holder.value == membership.address.as_bytes());
        let own_lease = earlier.map_or(0, |holder| holder.lease);
        if own_lease != 0 {
            // This process listens at that address now, so the holder is dead, and its lease need not be waited out.
            let _ = etcd.client.revoke(own_lease).await;
        }
        let state = Arc::new(State::new(snapshot.revision));
        let (probes, asked) = mpsc::unbounded_channel();
        let probing = Some(AbortOnDropHandle::new(tokio::spawn(probe::run(etcd.clone(), state.clone(), asked))));
        let (index, replica) = (Arc::new(RwLock::new(Index::new(snapshot, config))), Replica { state, probes });
        let state = replica.state.clone();
        Ok((Self { etcd, membership, index, mirror, state, last_term: Weak::new(), own_lease, probing }, replica))
    }

    /// Runs until the queue closes.
    pub(crate) async fn run(mut self, mut queue: Queue) {
        let Some(probing) = self.probing.take() else { return };
        tokio::select! {
            () = self.alternate(&mut queue) => {}
            _ = probing => {}
        }
    }

    async fn alternate(&mut self, queue: &mut Queue) {
        while !(queue.is_closed() && queue.is_empty()) {
            let refusing = async {
                while let Some(requests) = queue.recv().await {
                    refuse(requests);
                }
            };
            let holder = tokio::select! {
                holder = self.follow() => holder,
                () = refusing => return,
            };
            // These were decided in an earlier term.
            std::iter::from_fn(|| queue.try_recv().ok()).for_each(refuse);
            self.lead(holder, queue).await;
        }
    }

    pub(super) fn announce_revision(&self) {
        let revision = self.index.read().revision;
        self.state.applied.send_replace(revision);
    }
}

fn refuse(requests: Vec<Request>) {
    for request in requests {
        let _ = request.reply.send(Err(CommitError::Interrupted(EtcdError::Deposed.to_string())));
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.state.closed.cancel();
        self.state.set_writer(None);
        self.index.write().close();
    }
}
