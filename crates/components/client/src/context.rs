//! What a component is given to run with.

use std::fmt::Display;
use std::hash::Hash;
use std::path::{Path, PathBuf};

use coracle_api::Clock;
use coracle_kubeconfig::Kubeconfig;
use coracle_metrics::Metrics;
use tokio::task::JoinSet;

use crate::{Client, Election, Informers, Queue, Recorder, Transport};

/// Components in one process each have their own client, and share the informers and the clock.
#[derive(Clone)]
pub struct Context {
    pub client: Client,
    pub informers: Informers,
    pub clock: Clock,
}

impl Context {
    /// `name` is the controller's, for logs and metrics.
    pub fn queue<K: Clone + Ord + Hash + Display>(&self, name: &'static str) -> Queue<K> {
        Queue::new(name, &self.clock).measured(self.client.metrics())
    }

    /// Records events as `component`. `host` is the node that it runs on, or empty.
    pub fn recorder(&self, component: &str, host: &str) -> Recorder {
        Recorder::start(self.client.clone(), self.clock.clone(), component, host)
    }
}

/// The flags with which a component that runs alone finds the API server, and its turn to work.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Connection", about = None, long_about = None)]
pub struct Connection {
    /// A kubeconfig with the API server's address, its certificate authority and a token
    #[arg(long, env = "KUBECONFIG", value_name = "FILE")]
    kubeconfig: PathBuf,
    /// The API server's address, in place of the kubeconfig's. Of several, the next is used when one fails
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    server: Vec<String>,
    #[command(flatten)]
    election: Election,
    #[arg(skip)]
    duty: Option<String>,
}

impl Connection {
    pub fn kubeconfig_path(&self) -> &Path {
        &self.kubeconfig
    }

    /// A client with these credentials, of the server that the flags or else they name.
    pub fn dial(&self, kubeconfig: &Kubeconfig, name: &str) -> anyhow::Result<Client> {
        Ok(Client::new(Transport::dial_any(kubeconfig, self.servers(kubeconfig))?, name))
    }

    pub fn servers<'a>(&'a self, kubeconfig: &'a Kubeconfig) -> &'a [String] {
        if self.server.is_empty() { std::slice::from_ref(&kubeconfig.server) } else { &self.server }
    }

    /// The API server's certificate authority, in PEM.
    pub fn authority(&self) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&Kubeconfig::read(&self.kubeconfig)?.authority).into_owned())
    }

    /// For a component that hands things out: once it works, the server refuses any earlier copy with this duty.
    pub fn alone_in(self, duty: String) -> Self {
        Self { duty: Some(duty), ..self }
    }

    /// Runs a component until it is told to stop. `name` names the writer in `metadata.managedFields`, and with
    /// `instance`, if that is not empty, the Lease.
    pub async fn run<F: Future<Output = anyhow::Result<()>>>(
        &self,
        name: &str,
        instance: &str,
        serve_metrics: impl AsyncFnOnce(&Metrics) -> anyhow::Result<JoinSet<()>>,
        shutdown: impl Future<Output = ()>,
        component: impl FnOnce(Context) -> F,
    ) -> anyhow::Result<()> {
        let kubeconfig = Kubeconfig::read(&self.kubeconfig)?;
        let (transport, fence) = Transport::dial_any(&kubeconfig, self.servers(&kubeconfig))?.fenced();
        let clock = Clock::system();
        let client = Client::new(transport.setting_clock(clock.clone()), name);
        let _serving = serve_metrics(client.metrics()).await?;
        tracing::info!(server = self.servers(&kubeconfig).join(","), "{name} is starting");
        let context = Context { informers: Informers::new(client.clone()), client: client.clone(), clock };
        let lease = if instance.is_empty() { name.to_owned() } else { format!("{name}-{instance}") };
        let work = async {
            match &self.duty {
                Some(duty) => fence.hold(duty, async { component(context).await }).await,
                None => component(context).await,
            }
        };
        self.election.run(&client, &lease, work, shutdown).await
    }
}
