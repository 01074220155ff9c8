//! The back end as a program hands it to the API server.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use coracle_store::{Config, Dump, Replica, SharedStorage, Store, SummariseFn};
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::keyspace::Keyspace;
use crate::member::Member;
use crate::mirror::Mirror;
use crate::replica::EtcdReplica;
use crate::state::ReplicaState;
use crate::{probe, restore, writer_task};

/// One prefix of one etcd cluster. It connects on first use.
pub struct Etcd {
    pub(crate) keyspace: Arc<Keyspace>,
    /// How often this server compacts etcd while it leads. Zero means never.
    pub(crate) compaction_interval: Duration,
}

impl fmt::Debug for Etcd {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Etcd").field("prefix", &self.keyspace.layout.prefix).finish_non_exhaustive()
    }
}

impl SharedStorage for Etcd {
    fn initialize(&self, new_credentials: Vec<u8>) -> BoxFuture<'_, anyhow::Result<Vec<u8>>> {
        Box::pin(async { Ok(self.keyspace.initialize(new_credentials).await?) })
    }

    fn join(
        &self,
        address: String,
        config: Config,
        summarise: Box<SummariseFn<'static>>,
    ) -> BoxFuture<'_, anyhow::Result<(Store, Arc<dyn Replica>)>> {
        Box::pin(async move {
            let keyspace = self.keyspace.clone();
            let (mirror, snapshot) = Mirror::load(&keyspace, &*summarise).await?;
            let own_leader_key = mirror.leader_key.as_ref().filter(|key| key.value == address.as_bytes());
            let own_lease = own_leader_key.map_or(0, |key| key.lease);
            if own_lease != 0 {
                // This process listens at the leader's address, so that leader is dead. Revoking its lease saves
                // waiting for the lease to expire.
                let _ = keyspace.client.lease_revoke(own_lease).await;
            }
            let state = Arc::new(ReplicaState::new(snapshot.revision));
            let (head_requests, head_receiver) = mpsc::unbounded_channel();
            let prober = tokio::spawn(probe::run(keyspace.clone(), state.clone(), head_receiver));
            let replica: Arc<dyn Replica> = Arc::new(EtcdReplica { state: state.clone(), head_requests });
            let store = Store::with_writer_task(snapshot, config, |writer, writes| {
                let member = Member {
                    keyspace,
                    address,
                    compaction_interval: self.compaction_interval,
                    summarise,
                    writer,
                    mirror,
                    state,
                    last_term_clones: Weak::new(),
                    own_lease,
                };
                writer_task::run(member, writes, AbortOnDropHandle::new(prober))
            });
            Ok((store, replica))
        })
    }

    fn restore(&self, credentials: Vec<u8>, dump: Dump) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async { Ok(restore::restore(&self.keyspace, credentials, dump).await?) })
    }
}
