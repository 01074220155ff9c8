//! Runs one component as a program of its own, connected to a remote API server.

use coracle_client::{Connection, Context};

use crate::metrics_port::MetricsPort;
use crate::process::ShutdownSignal;

/// The flags that the scheduler, the controllers, the node controller and the agent have in common.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(crate) struct ComponentFlags {
    #[command(flatten)]
    pub(crate) connection: Connection,
    #[command(flatten)]
    metrics_port: MetricsPort,
}

impl ComponentFlags {
    /// See [`Connection::alone_in`].
    pub(crate) fn alone_in(self, duty: String) -> Self {
        Self { connection: self.connection.alone_in(duty), ..self }
    }

    /// Runs the component and serves its metrics until shutdown. See [`Connection::run`] for `name` and `instance`.
    pub(crate) async fn run<F: Future<Output = anyhow::Result<()>>>(
        &self,
        name: &str,
        instance: &str,
        mut shutdown: ShutdownSignal,
        component: impl FnOnce(Context) -> F,
    ) -> anyhow::Result<()> {
        self.connection
            .run(name, instance, async |metrics| self.metrics_port.open(metrics).await, shutdown.requested(), component)
            .await
    }
}
