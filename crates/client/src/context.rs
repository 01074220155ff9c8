//! What a component is given to run with.

use std::path::PathBuf;

use coracle_api::Clock;
use coracle_program::Kubeconfig;

use crate::{Client, Informers, Recorder, Transport};

/// Components in one process each have their own client, and share the informers and the clock.
#[derive(Clone)]
pub struct Context {
    pub client: Client,
    pub informers: Informers,
    pub clock: Clock,
}

impl Context {
    /// Records events as `component`. `host` is the node that it runs on, or empty.
    pub fn recorder(&self, component: &str, host: &str) -> Recorder {
        Recorder::start(self.client.clone(), self.clock.clone(), component, host)
    }
}

/// The flags with which a component that runs alone finds the API server.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Connection", about = None, long_about = None)]
pub struct Connection {
    /// A kubeconfig with the API server's address, its certificate authority and a token
    #[arg(long, env = "KUBECONFIG", value_name = "FILE")]
    kubeconfig: PathBuf,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    server: Option<String>,
}

impl Connection {
    /// The API server's certificate authority, in PEM.
    pub fn authority(&self) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&Kubeconfig::read(&self.kubeconfig)?.authority).into_owned())
    }

    /// `program` names the writer in `metadata.managedFields`.
    pub fn open(&self, program: &str) -> anyhow::Result<Context> {
        let mut kubeconfig = Kubeconfig::read(&self.kubeconfig)?;
        kubeconfig.server = self.server.clone().unwrap_or(kubeconfig.server);
        let client = Client::new(Transport::dial(&kubeconfig)?, program);
        tracing::info!(server = kubeconfig.server, "{program} is starting");
        Ok(Context { informers: Informers::new(client.clone()), client, clock: Clock::system() })
    }
}
