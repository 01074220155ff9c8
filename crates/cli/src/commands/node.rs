//! `coracle node`, which adds simulated nodes and makes them fail.

use coracle::NewNode;

use super::flags::{ClusterFlags, parse_key_value};

#[derive(clap::Args)]
pub(crate) struct Node {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a simulated machine, and wait until its node can take pods
    Add(NewNodeFlags),
    /// Cut the power: the agent and the containers stop without reporting anything
    Stop(NodeSelection),
    /// Cut the network: containers keep running, requests fail and watches stall
    Partition(NodeSelection),
    /// Bring back a node that was stopped or partitioned
    Restore(NodeSelection),
    /// Stop a node and remove it from the machine inventory, so that it is deleted once it is unreachable
    Remove(NodeSelection),
}

#[derive(clap::Args)]
struct NewNodeFlags {
    /// The node's name
    name: String,
    /// Its zone [default: none]
    #[arg(long)]
    zone: Option<String>,
    /// Its labels: disk=ssd,tier=web
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_key_value)]
    label: Vec<(String, String)>,
    /// Its taints: dedicated=db:NoSchedule
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT", value_delimiter = ',')]
    taint: Vec<String>,
    /// Its resources, which replace or add to the default ones: cpu=16,example.com/gpu=2
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = parse_key_value)]
    capacity: Vec<(String, String)>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct NodeSelection {
    /// The node's name
    name: Option<String>,
    /// Every node of this zone
    #[arg(long)]
    zone: Option<String>,
}

impl NewNodeFlags {
    fn into_node(self) -> NewNode {
        let node = NewNode::named(self.name).zone(self.zone.unwrap_or_default());
        let node = self.label.into_iter().fold(node, |node, (key, value)| node.label(key, value));
        let node = self.capacity.into_iter().fold(node, |node, (name, amount)| node.capacity(name, amount));
        self.taint.into_iter().fold(node, NewNode::taint)
    }
}

impl Node {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let controls = self.cluster.controls().await?;
        Ok(match self.action {
            Action::Add(flags) => controls.add_node(flags.into_node()).await,
            Action::Stop(NodeSelection { zone: Some(zone), .. }) => controls.stop_zone(&zone).await,
            Action::Partition(NodeSelection { zone: Some(zone), .. }) => controls.partition_zone(&zone).await,
            Action::Restore(NodeSelection { zone: Some(zone), .. }) => controls.restore_zone(&zone).await,
            Action::Remove(NodeSelection { zone: Some(zone), .. }) => controls.remove_zone(&zone).await,
            Action::Stop(NodeSelection { name, .. }) => controls.stop_node(&name.unwrap_or_default()).await,
            Action::Partition(NodeSelection { name, .. }) => controls.partition_node(&name.unwrap_or_default()).await,
            Action::Restore(NodeSelection { name, .. }) => controls.restore_node(&name.unwrap_or_default()).await,
            Action::Remove(NodeSelection { name, .. }) => controls.remove_node(&name.unwrap_or_default()).await,
        }?)
    }
}
