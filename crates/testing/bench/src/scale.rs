//! The `scale` subcommand, which takes one step of a scale run.
//!
//! The pods are numbered, so that each step can be told which there are.

mod population;
mod probe;

use std::num::NonZeroU32;
use std::ops::{ControlFlow, Range};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use self::population::Population;
use crate::connection::Connection;
use crate::figures::Figures;
use crate::meter::Meter;
use crate::nodes::{List, NODES, Node};
use crate::server::Server;
use crate::watch::{self, Watch};

/// Each step fails if a node is not ready at any time.
#[derive(clap::Subcommand)]
pub(crate) enum Step {
    /// Create these pods, and wait until they are Running
    Grow(PodRange),
    /// Time single requests among these pods, and lists of one node's pods
    Probe {
        #[command(flatten)]
        pods: PodRange,
        /// For how long
        #[arg(long, default_value = "10")]
        seconds: NonZeroU32,
    },
    /// Replace the oldest of these pods with new ones, at a steady rate
    Churn {
        #[command(flatten)]
        pods: PodRange,
        /// For how long
        #[arg(long, default_value = "60")]
        seconds: NonZeroU32,
        /// Pods a second
        #[arg(long, default_value = "100")]
        rate: NonZeroU32,
    },
}

#[derive(clap::Args)]
pub(crate) struct PodRange {
    /// The first pod's number
    #[arg(long, default_value_t = 0)]
    from: usize,
    /// The number after the last pod's
    #[arg(long)]
    to: usize,
}

impl PodRange {
    fn range(&self) -> Result<Range<usize>> {
        ensure!(self.from < self.to, "--to must be more than --from");
        Ok(self.from..self.to)
    }
}

#[derive(Deserialize)]
struct NodeEvent {
    object: Node,
}

fn check_ready(node: &Node) -> Result<ControlFlow<()>> {
    ensure!(node.is_ready(), "the node {} is not ready", node.metadata.name);
    Ok(ControlFlow::Continue(()))
}

pub(crate) async fn run(server: &Server, meter: &Meter, step: &Step) -> Result<Figures> {
    let mut changes = Watch::open(server, NODES, "", watch::revision(server, NODES).await?).await?;
    let List { items: nodes } = Connection::open(server).await?.get_json(NODES).await?;
    nodes.iter().try_for_each(|node| check_ready(node).map(drop))?;
    let first_node = nodes.first().context("the cluster has no nodes")?.metadata.name.clone();

    let population = Population::new(server, meter, first_node);
    let mut figures = Figures::default();
    figures.add("nodes", "", nodes.len() as f64);
    let work = async {
        match step {
            Step::Grow(pods) => population.grow(pods.range()?, &mut figures).await,
            Step::Probe { pods, seconds } => probe::run(&population, pods.range()?, seconds.get(), &mut figures).await,
            Step::Churn { pods, seconds, rate } => {
                population.churn(pods.range()?, seconds.get(), rate.get(), &mut figures).await
            }
        }
    };
    tokio::select! {
        done = work => done?,
        ended = changes.follow(|_, line| check_ready(&serde_json::from_slice::<NodeEvent>(line)?.object)) => {
            ended?;
            bail!("the watch of the nodes ended");
        }
    }
    Ok(figures)
}
