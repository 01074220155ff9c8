//! `coracle node`.

use coracle::NewNode;

use super::{Target, pair};

#[derive(clap::Args)]
pub(crate) struct Node {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a simulated machine, and wait until its node can take pods
    Add(Description),
    /// Cut the power: the agent and the containers end without a word
    Stop(Which),
    /// Cut the network: containers run on, calls fail and watches stall
    Partition(Which),
    /// Bring back what was stopped or partitioned
    Restore(Which),
    /// Stop for good and leave the inventory: the node is deleted once it has been declared lost
    Remove(Which),
}

#[derive(clap::Args)]
struct Description {
    /// The node's name
    name: String,
    /// Its zone [default: none]
    #[arg(long)]
    zone: Option<String>,
    /// Its labels: disk=ssd,tier=web
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    label: Vec<(String, String)>,
    /// Its taints: dedicated=db:NoSchedule
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT", value_delimiter = ',')]
    taint: Vec<String>,
    /// Its resources, in place of the usual ones or beside them: cpu=16,example.com/gpu=2
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = pair)]
    capacity: Vec<(String, String)>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// The node's name
    name: Option<String>,
    /// Every node of this zone
    #[arg(long)]
    zone: Option<String>,
}

impl Description {
    fn node(self) -> NewNode {
        let node = NewNode::named(self.name).zone(self.zone.unwrap_or_default());
        let node = self.label.into_iter().fold(node, |node, (key, value)| node.label(key, value));
        let node = self.capacity.into_iter().fold(node, |node, (name, amount)| node.capacity(name, amount));
        self.taint.into_iter().fold(node, NewNode::taint)
    }
}

impl Node {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let controls = self.target.controls().await?;
        Ok(match self.action {
            Action::Add(description) => controls.add_node(description.node()).await,
            Action::Stop(Which { zone: Some(zone), .. }) => controls.stop_zone(&zone).await,
            Action::Partition(Which { zone: Some(zone), .. }) => controls.partition_zone(&zone).await,
            Action::Restore(Which { zone: Some(zone), .. }) => controls.restore_zone(&zone).await,
            Action::Remove(Which { zone: Some(zone), .. }) => controls.remove_zone(&zone).await,
            Action::Stop(Which { name, .. }) => controls.stop_node(&name.unwrap_or_default()).await,
            Action::Partition(Which { name, .. }) => controls.partition_node(&name.unwrap_or_default()).await,
            Action::Restore(Which { name, .. }) => controls.restore_node(&name.unwrap_or_default()).await,
            Action::Remove(Which { name, .. }) => controls.remove_node(&name.unwrap_or_default()).await,
        }?)
    }
}
