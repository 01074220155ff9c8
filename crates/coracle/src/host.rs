//! Starting every component as a task of one process.

mod config;
mod nodes;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coracle_api::Clock;
use coracle_apiserver::{Identity, Server};
use coracle_client::{Client, Context, Informers, Transport};
use coracle_node_controller::SimulatedInventory;
use tokio::task::JoinSet;

pub use self::config::Config;

/// A running cluster. Dropping it stops everything.
pub struct Host {
    components: JoinSet<anyhow::Result<()>>,
    server: Server,
    kubeconfig: PathBuf,
}

/// Connects components to a server in the same process.
struct Wiring<'a> {
    server: &'a Server,
    informers: Informers,
    clock: Clock,
}

fn client(server: &Server, identity: Identity) -> anyhow::Result<Client> {
    let transport = Transport::direct(server.front(), &server.kubeconfig(identity).token)?;
    Ok(Client::new(transport, &format!("coracle-{}", identity.name())))
}

impl Wiring<'_> {
    fn context(&self, identity: Identity) -> anyhow::Result<Context> {
        Ok(Context {
            client: client(self.server, identity)?,
            informers: self.informers.clone(),
            clock: self.clock.clone(),
        })
    }
}

impl Host {
    /// Returns once the cluster is ready and its kubeconfig is written.
    pub async fn start(mut config: Config) -> anyhow::Result<Self> {
        config.validate()?;
        config.apiserver.enable_controls = true;
        if config.api_only {
            config.apiserver.disable_admission_plugins.push("ServiceAccount".to_owned());
        }
        let clock = Clock::system();
        let server = Server::start_with_clock(config.apiserver.clone(), clock.clone()).await?;
        server.withdraw_kubeconfig()?;
        let mut components = JoinSet::new();
        if !config.api_only {
            let wiring =
                Wiring { server: &server, informers: Informers::new(client(&server, Identity::Informers)?), clock };
            spawn_components(&wiring, &config, &mut components)?;
            tokio::select! {
                error = first_failure(&mut components) => return Err(error),
                ready = ready(&wiring, &config) => ready?,
            }
        }
        let kubeconfig = server.write_kubeconfig(Identity::Admin)?;
        Ok(Self { components, server, kubeconfig })
    }

    pub(crate) fn server(&self) -> &Server {
        &self.server
    }

    pub fn url(&self) -> &str {
        self.server.url()
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Waits for a component to fail, which in a healthy cluster is for ever.
    pub async fn failure(&mut self) -> anyhow::Error {
        first_failure(&mut self.components).await
    }

    pub async fn close(mut self) {
        self.components.shutdown().await;
        self.server.close().await;
    }
}

fn spawn_components(
    wiring: &Wiring,
    config: &Config,
    components: &mut JoinSet<anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let (context, root_ca) = (wiring.context(Identity::Controllers)?, wiring.server.authority().to_owned());
    components.spawn(coracle_controllers::run(context, config.controllers.clone(), root_ca));
    if config.controllers_only {
        return Ok(());
    }
    components.spawn(coracle_scheduler::run(wiring.context(Identity::Scheduler)?, config.scheduler.clone()));

    let (inventory, context) = (Arc::new(SimulatedInventory::default()), wiring.context(Identity::Agent)?);
    let grace_period = Some(config.node_controller.node_monitor_grace_period);
    let agent = coracle_agent::Config { grace_period, ..config.agent.clone() };
    for machine in nodes::machines(config.nodes) {
        inventory.add(&machine.name);
        components.spawn(coracle_agent::run(context.clone(), agent.clone(), machine));
    }
    let context = wiring.context(Identity::NodeController)?;
    components.spawn(coracle_node_controller::run(context, config.node_controller.clone(), Some(inventory)));
    Ok(())
}

/// Waits until a pod that is applied now would run.
async fn ready(wiring: &Wiring<'_>, config: &Config) -> anyhow::Result<()> {
    nodes::ready(&wiring.informers.of(), config.nodes).await;
    coracle_controllers::ready(&wiring.context(Identity::Controllers)?, &config.controllers).await;
    Ok(())
}

async fn first_failure(components: &mut JoinSet<anyhow::Result<()>>) -> anyhow::Error {
    while let Some(ended) = components.join_next().await {
        if let Err(error) = ended.map_err(anyhow::Error::from).flatten() {
            return error;
        }
    }
    std::future::pending().await
}
