//! `coracle up`, which runs a whole cluster in this process until it is told to stop.

use coracle_host::Config;

use crate::process::ShutdownSignal;

pub(crate) async fn run(config: Config, mut shutdown: ShutdownSignal) -> anyhow::Result<()> {
    let mut host = tokio::select! {
        host = crate::backends::start_host(config) => host?,
        () = shutdown.requested() => return Ok(()),
    };
    let kubeconfig = std::path::absolute(host.kubeconfig())?;
    tracing::info!("ready at {}; in another shell: export KUBECONFIG={kubeconfig:?}", host.url());
    host.announce_page();
    let outcome = tokio::select! {
        error = host.failure() => Err(error),
        () = shutdown.requested() => Ok(()),
    };
    host.close().await;
    outcome
}
