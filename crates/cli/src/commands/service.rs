//! `coracle service`, which says what answers the API server's calls to a Service.

use super::flags::ClusterFlags;

#[derive(clap::Args)]
pub(crate) struct Service {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Send the calls to a program on this host
    Map {
        #[command(flatten)]
        name: ServiceName,
        /// The program's loopback address, such as 127.0.0.1:9443
        address: String,
    },
    /// Let the Service's admission webhooks allow every request, without being called
    Admit(ServiceName),
    /// Undo map or admit, so that the calls go to the Service's pods
    Reset(ServiceName),
}

#[derive(clap::Args)]
struct ServiceName {
    /// NAMESPACE/NAME, or NAMESPACE/NAME:PORT for one port. The Service need not exist yet
    service: String,
}

impl Service {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let controls = self.cluster.controls().await?;
        Ok(match self.action {
            Action::Map { name, address } => controls.map_service(&name.service, address).await,
            Action::Admit(name) => controls.admit_all(&name.service).await,
            Action::Reset(name) => controls.reset_service(&name.service).await,
        }?)
    }
}
