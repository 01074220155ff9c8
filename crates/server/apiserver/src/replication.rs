//! Runs this server as one of several that share a cluster in etcd. `docs/high-availability.md` has the protocol.
//!
//! One server is the leader, which the user docs call "the writer". Every write is forwarded to it, because some
//! decisions depend on state in one server's memory, such as the allocation of Service addresses.

mod forward;
mod interrupt;
mod leader_proxy;
mod request_class;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use coracle_api::{Clock, Profile, Revision};
use coracle_registry::Registry;
use coracle_registry::catalog::summariser;
use coracle_registry::controllers::{
    bootstrap, definitions, event_expiry, ip_addresses, kubernetes_service, leader_election, token_use,
};
use coracle_store::{Replica, Store};
use futures::FutureExt;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) use self::forward::ForwardLayer;
use crate::advertised_address::AdvertisedAddress;
use crate::config::Config;
use crate::credentials::Credentials;

const BOOTSTRAP_POLL_INTERVAL: Duration = Duration::from_millis(50);
const BOOTSTRAP_RETRY_DELAY: Duration = Duration::from_secs(5);

/// Joins the shared cluster, and creates it if this is its first server. This also adds the advertised host to the
/// names in the server's certificate. Returns `None` for a server that does not share its cluster.
pub(crate) async fn join(
    config: &mut Config,
    listening: SocketAddr,
) -> anyhow::Result<Option<(Store, Credentials, Arc<dyn Replica>)>> {
    let Some(replication) = config.replication.clone() else { return Ok(None) };
    let (host, address) = replication.advertised(listening)?;
    config.tls_san.push(host);
    let stored = replication.storage.initialize(Credentials::generate()?.to_bytes()?).await?;
    let credentials = Credentials::parse(&stored).context("cannot read the credentials in etcd")?;
    let summarise = Box::new(summariser(Profile::default()));
    let (store, replica) = replication.storage.join(address, Default::default(), summarise).await?;
    Ok(Some((store, credentials, replica)))
}

/// Starts the background tasks of a replica. Returns once the built-in objects exist, whichever server created them.
pub(crate) async fn start(
    registry: &Arc<Registry>,
    replica: Arc<dyn Replica>,
    authority: &str,
    advertised: AdvertisedAddress,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<ForwardLayer> {
    let (revision_sender, definitions_revision) = watch::channel(Revision(0));
    tasks.spawn(definitions::share(registry.clone(), replica.clone(), revision_sender).boxed());
    tasks.spawn(run_leader_tasks(registry.clone(), replica.clone(), advertised).boxed());
    while !bootstrap::has_run(registry.reader()) {
        Clock::system().sleep(BOOTSTRAP_POLL_INTERVAL).await;
    }
    ForwardLayer::new(registry.clone(), replica, definitions_revision, authority)
}

/// During each of this server's terms as the leader, creates any missing built-in objects and runs the server's
/// controllers.
async fn run_leader_tasks(registry: Arc<Registry>, replica: Arc<dyn Replica>, advertised: AdvertisedAddress) {
    loop {
        let term = replica.elected().await;
        let bootstrap = async {
            while let Err(error) = bootstrap::run_in_order(&registry, advertised.without_lookup()).await {
                tracing::warn!(%error, "cannot create the built-in objects yet");
                Clock::system().sleep(BOOTSTRAP_RETRY_DELAY).await;
            }
            let addresses = ip_addresses::start(registry.clone());
            let service = async { kubernetes_service::run(registry.clone(), advertised.find().await).await };
            futures::future::join4(
                addresses,
                service,
                leader_election::run(registry.clone()),
                token_use::run(registry.clone()),
            )
            .await;
        };
        let expiry = event_expiry::run(registry.clone());
        term.ended.run_until_cancelled(futures::future::join(bootstrap, expiry)).await;
        term.ended.cancelled().await;
    }
}
