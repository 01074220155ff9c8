//! One of several API servers on etcd. See `docs/high-availability.md`.
//!
//! Whatever depends on one server's memory, such as the allotting of addresses, runs on the one that writes.

mod cut;
mod forward;
mod leader_proxy;
mod sort;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use coracle_api::{Clock, Revision};
use coracle_registry::Registry;
use coracle_registry::catalog::Catalog;
use coracle_registry::controllers::{bootstrap, definitions, event_expiry};
use coracle_store::{Replica, Store};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) use self::forward::ForwardLayer;
use crate::config::Config;
use crate::credentials::Credentials;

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
) -> anyhow::Result<ForwardLayer> {
    let (defined_up_to, definitions) = watch::channel(Revision(0));
    tasks.spawn(definitions::share(registry.clone(), replica.clone(), defined_up_to));
    tasks.spawn(duties(registry.clone(), replica.clone()));
    while !bootstrap::has_run(registry.reader()) {
        Clock::system().sleep(READY_POLL).await;
    }
    ForwardLayer::new(registry.clone(), replica, definitions, authority)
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
        let expiry = event_expiry::run(registry.clone());
        term.ended.run_until_cancelled(futures::future::join(bootstrap, expiry)).await;
        term.ended.cancelled().await;
    }
}
