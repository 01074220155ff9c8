//! One of several API servers on etcd. See `docs/high-availability.md`.
//!
//! Whatever depends on one server's memory, such as the allotting of addresses, runs on the one that writes.

mod config;
mod cut;
mod gate;
mod relay;
mod sort;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use coracle_api::{Clock, Revision};
use coracle_store::{Replica, Store};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use self::config::{AdvertiseAddress, ReplicationConfig};
pub(crate) use self::gate::Gate;
use crate::catalog::Catalog;
use crate::credentials::Credentials;
use crate::registry::Registry;
use crate::{Config, bootstrap, custom, event_expiry};

const READY_POLL: Duration = Duration::from_millis(50);
const BOOTSTRAP_RETRY: Duration = Duration::from_secs(5);

/// `None` without `--etcd-servers`.
pub(crate) async fn join(
    config: &mut Config,
    listening: SocketAddr,
    catalog: &Catalog,
) -> anyhow::Result<Option<(Store, Credentials, Arc<dyn Replica>)>> {
    let Some(replication) = config.replication.clone() else { return Ok(None) };
    let (host, address) = replication.advertised(listening)?;
    config.tls_san.push(host);
    let stored = replication.storage.initialize(Credentials::generate()?.to_bytes()?).await?;
    let credentials = Credentials::parse(&stored).context("cannot read the credentials in etcd")?;
    let kinds = catalog.snapshot();
    let summarise = Box::new(move |collection: &str, body: &[u8]| kinds.summarise(collection, body));
    let (store, replica) = replication.storage.join(address, Default::default(), summarise).await?;
    Ok(Some((store, credentials, replica)))
}

/// Returns once the built-in objects exist, whichever server made them.
pub(crate) async fn start(
    registry: &Arc<Registry>,
    replica: Arc<dyn Replica>,
    authority: &str,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Arc<Gate>> {
    let (defined_up_to, definitions) = watch::channel(Revision(0));
    tasks.spawn(custom::share(registry.clone(), replica.clone(), defined_up_to));
    tasks.spawn(duties(registry.clone(), replica.clone()));
    while !bootstrap::has_run(&registry.store) {
        Clock::system().sleep(READY_POLL).await;
    }
    Gate::new(registry.clone(), replica, definitions, authority).map(Arc::new)
}

/// What the writer alone does by itself.
async fn duties(registry: Arc<Registry>, replica: Arc<dyn Replica>) {
    loop {
        let term = replica.elected().await;
        let bootstrap = async {
            while let Err(error) = bootstrap::run_in_order(&registry).await {
                tracing::warn!(%error, "cannot create the built-in objects yet");
                Clock::system().sleep(BOOTSTRAP_RETRY).await;
            }
        };
        let expiry = event_expiry::run(registry.store.clone(), registry.clock.clone(), registry.config.event_ttl);
        term.ended.run_until_cancelled(futures::future::join(bootstrap, expiry)).await;
        term.ended.cancelled().await;
    }
}
