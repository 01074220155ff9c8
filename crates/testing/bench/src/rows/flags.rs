//! The flags of the `rows` subcommand.

use std::num::NonZeroUsize;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum Row {
    /// Create the pods, over all the connections
    Create,
    /// Create a fifth as many, one at a time
    CreateOne,
    /// Get pods, four times as many as there are
    Get,
    /// List the pods
    List,
    /// Change custom resources by server-side apply, half as many times as there are pods
    Apply,
    /// Create a twenty-fifth of the pods while all the watchers watch
    Watch,
    /// Create the pods and wait until a scheduler has bound them to fake nodes
    Bind,
    /// The same for half as many, with anti-affinity and topology spread
    Spread,
}

#[derive(clap::Args)]
pub(crate) struct RowFlags {
    /// What to measure; by default everything
    pub(super) rows: Vec<Row>,
    /// How many times to measure each
    #[arg(long, default_value = "3")]
    pub(super) runs: NonZeroUsize,
    /// How many pods, which also sets the length of each run
    #[arg(long, default_value = "5000")]
    pub(super) pods: NonZeroUsize,
    /// How many fake nodes to create. They send no heartbeats: give the node controller a long grace period
    #[arg(long, default_value = "1000")]
    pub(super) nodes: NonZeroUsize,
    /// How many watches to open, each on its own connection
    #[arg(long, default_value = "1000")]
    pub(super) watchers: NonZeroUsize,
    /// How many requests to keep in flight
    #[arg(long, default_value = "64")]
    pub(super) connections: NonZeroUsize,
    /// Leave the objects in the cluster
    #[arg(long)]
    pub(super) keep: bool,
}
