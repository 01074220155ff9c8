//! Runs one component as a program of its own: finds the API server, serves metrics, and elects a leader.

use std::path::{Path, PathBuf};
use std::time::Duration;

use coracle_api::{Clock, Profile};
use coracle_client::{Client, Context, Fence, InformerFactory, LeaderElection, Transport};
use coracle_flags::period;
use coracle_kubeconfig::Kubeconfig;
use futures::future::BoxFuture;

use crate::metrics_port::MetricsPort;
use crate::process::ShutdownSignal;

/// The flags that the scheduler, the controllers, the node controller and the agent have in common.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Connection", about = None, long_about = None)]
pub(crate) struct ComponentFlags {
    /// A kubeconfig with the API server's address, its certificate authority and a token
    #[arg(long, env = "KUBECONFIG", value_name = "FILE")]
    kubeconfig: PathBuf,
    /// The API server's address, in place of the kubeconfig's. If you give several, the next is used when one fails
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    server: Vec<String>,
    #[command(flatten)]
    election: LeaderElectionFlags,
    #[command(flatten)]
    metrics_port: MetricsPort,
    #[arg(skip)]
    fenced_role: Option<String>,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Leader election", about = None, long_about = None)]
struct LeaderElectionFlags {
    /// Work only while holding a Lease, so that several copies can run and one takes over when another fails
    #[arg(long, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_value_t = false, default_missing_value = "true")]
    leader_elect: bool,
    /// How long the other copies wait after the leader's last renewal before they take over
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = period)]
    leader_elect_lease_duration: Duration,
    /// How long the leader goes on without a renewal before it exits
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = period)]
    leader_elect_renew_deadline: Duration,
    /// The time between attempts to take or renew the Lease
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = period)]
    leader_elect_retry_period: Duration,
    /// The Lease's name [default: the program's name, followed for an agent by its node's name]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_name: Option<String>,
    /// The Lease's namespace
    #[arg(long, default_value = "kube-system", value_name = "NAME")]
    leader_elect_resource_namespace: String,
}

impl LeaderElectionFlags {
    /// Returns the election that the flags ask for, if any. `candidate` is also the Lease's default name.
    fn election(&self, candidate: String) -> anyhow::Result<Option<LeaderElection>> {
        if !self.leader_elect {
            return Ok(None);
        }
        let election = LeaderElection {
            lease_namespace: self.leader_elect_resource_namespace.clone(),
            lease_name: self.leader_elect_resource_name.clone().unwrap_or_else(|| candidate.clone()),
            candidate,
            lease_duration: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry_period: self.leader_elect_retry_period,
        };
        anyhow::ensure!(
            election.retry_period < election.renew_deadline && election.renew_deadline < election.lease_duration,
            "--leader-elect-retry-period must be shorter than --leader-elect-renew-deadline, and that shorter than \
             --leader-elect-lease-duration"
        );
        Ok(Some(election))
    }
}

impl ComponentFlags {
    /// Returns the value of `--kubeconfig`.
    pub(crate) fn kubeconfig_path(&self) -> &Path {
        &self.kubeconfig
    }

    /// Returns a client of [`Self::servers`] with the credentials in `kubeconfig`.
    pub(crate) fn dial(&self, kubeconfig: &Kubeconfig, field_manager: &str) -> anyhow::Result<Client> {
        Ok(Client::new(Transport::dial_any(kubeconfig, self.servers(kubeconfig))?, field_manager))
    }

    /// Returns the addresses in `--server`, or else the one in `kubeconfig`.
    pub(crate) fn servers<'a>(&'a self, kubeconfig: &'a Kubeconfig) -> &'a [String] {
        if self.server.is_empty() { std::slice::from_ref(&kubeconfig.server) } else { &self.server }
    }

    /// Reads the API server's certificate authority, in PEM, from the kubeconfig.
    pub(crate) fn authority(&self) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&Kubeconfig::read(&self.kubeconfig)?.authority).into_owned())
    }

    /// Has the server refuse any earlier copy with this `role` once this one starts work. A component that allocates
    /// something, such as room on nodes, needs this, or two copies could give out the same thing.
    pub(crate) fn fenced_as(self, role: String) -> Self {
        Self { fenced_role: Some(role), ..self }
    }

    /// Runs a component until it fails or `shutdown` is requested.
    ///
    /// `name` is the field manager of its writes. The Lease is named after `name` and `instance`, which may be empty.
    pub(crate) async fn run(
        &self,
        name: &str,
        instance: &str,
        mut shutdown: ShutdownSignal,
        component: impl FnOnce(Context) -> BoxFuture<'static, anyhow::Result<()>> + Send,
    ) -> anyhow::Result<()> {
        let kubeconfig = Kubeconfig::read(&self.kubeconfig)?;
        let (fence, transport) = Fence::new(Transport::dial_any(&kubeconfig, self.servers(&kubeconfig))?);
        let clock = Clock::system();
        let client = Client::new(transport.with_clock_sync(clock.clone()), name);
        let _metrics_server = self.metrics_port.open(client.metrics()).await?;
        tracing::info!(server = self.servers(&kubeconfig).join(","), "{name} is starting");

        let informers = InformerFactory::new(client.clone());
        // The component is not even constructed until this copy leads and holds the fence.
        let work: BoxFuture<'_, _> = Box::pin(async {
            let profile = server_profile(&client).await?;
            coracle_apiserver::check_for_components(profile)?;
            component(Context { informers, client: client.clone(), clock, profile }).await
        });
        let work = match &self.fenced_role {
            Some(role) => fence.run(role, work),
            None => work,
        };
        let candidate = if instance.is_empty() { name.to_owned() } else { format!("{name}-{instance}") };
        match self.election.election(candidate)? {
            Some(election) => election.run(&client, work, Box::pin(shutdown.requested())).await,
            None => tokio::select! {
                outcome = work => outcome,
                () = shutdown.requested() => Ok(()),
            },
        }
    }
}

/// Asks the API server for its profile, and waits for a server that is not up yet.
async fn server_profile(client: &Client) -> anyhow::Result<Profile> {
    let mut delay = Duration::from_millis(50);
    loop {
        match client.profile().await {
            Ok(profile) => return profile.map_err(|why| anyhow::anyhow!("cannot follow the API server: {why}")),
            Err(error) => tracing::warn!("cannot ask the API server for its version, and will try again: {error}"),
        }
        coracle_api::Clock::system().sleep(delay).await;
        delay = (delay * 2).min(Duration::from_secs(1));
    }
}
