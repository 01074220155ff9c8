//! The flags of `coracle up`.

#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "cluster")]
pub struct Config {
    /// How many simulated nodes to run: node01, node02 and so on
    #[arg(long, default_value_t = 3, value_name = "N")]
    pub nodes: usize,
    /// Run the API server alone, as envtest does: no controllers, no nodes, no service-account admission
    #[arg(long)]
    pub api_only: bool,
    #[command(flatten)]
    pub apiserver: coracle_apiserver::Config,
    #[command(flatten)]
    pub controllers: coracle_controllers::Config,
}
