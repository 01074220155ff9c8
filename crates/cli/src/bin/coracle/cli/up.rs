//! `coracle up`.

use coracle_host::{Config, Host};
use coracle_program::Stop;

pub(crate) async fn run(config: Config, mut stop: Stop) -> anyhow::Result<()> {
    let mut host = tokio::select! {
        host = Host::start(config) => host?,
        () = stop.requested() => return Ok(()),
    };
    let kubeconfig = std::path::absolute(host.kubeconfig())?;
    tracing::info!("ready at {}; in another shell: export KUBECONFIG={kubeconfig:?}", host.url());
    host.announce_page();
    let outcome = tokio::select! {
        error = host.failure() => Err(error),
        () = stop.requested() => Ok(()),
    };
    host.close().await;
    outcome
}
