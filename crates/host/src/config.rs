//! The flags of `coracle up`.

/// How many nodes a new cluster has without `--nodes`.
pub(crate) const DEFAULT_NODES: u16 = 3;

/// The settings of a one-process cluster and of each of its components.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "cluster")]
pub struct Config {
    /// How many nodes to run: node01, node02 and so on [default: as many as at the last start, or 3]
    #[arg(long, value_name = "N")]
    pub nodes: Option<u16>,
    /// Run the API server alone, as envtest does: no controllers, no nodes, no service-account admission
    #[arg(long)]
    pub api_only: bool,
    /// Runs no scheduler, node controller or nodes, so that a test can create its own Nodes and pod statuses.
    #[arg(skip)]
    pub controllers_only: bool,
    #[command(flatten)]
    pub apiserver: coracle_apiserver::Config,
    #[command(flatten)]
    pub scheduler: coracle_scheduler::Config,
    #[command(flatten)]
    pub controllers: coracle_controllers::Config,
    #[command(flatten)]
    pub node_controller: coracle_node_controller::Config,
    #[command(flatten)]
    pub agent: coracle_agent::Config,
    #[command(flatten)]
    pub exec: coracle_agent::ExecConfig,
}

impl Config {
    /// Checks the flags against each other.
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        self.node_controller.validate()?;
        if !self.exec.mappings.is_empty() {
            anyhow::ensure!(
                !self.api_only && !self.controllers_only,
                "--exec needs nodes to run its pods on, and --api-only has none"
            );
            let is_simulated = self.agent.runtime.kind == coracle_agent::RuntimeKind::Simulated;
            anyhow::ensure!(
                is_simulated,
                "--exec works on simulated nodes, so it cannot be used with --runtime docker"
            );
        }
        let nodes = self.nodes.unwrap_or(DEFAULT_NODES);
        for range in self.node_controller.cluster_cidr.iter() {
            let (_, size) = self.node_controller.mask_size(range);
            let subnets = 1_u128 << (size - range.prefix_len());
            anyhow::ensure!(
                self.api_only || u128::from(nodes) <= subnets,
                "--nodes {nodes} is more than the {subnets} subnets of size /{size} in --cluster-cidr {range}"
            );
        }
        Ok(())
    }
}
