//! The measures that are compared with Kubernetes.

mod apply;
mod calls;
mod fan_out;
mod fleet;
mod scheduling;

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::connection::Connection;
use crate::figures::Figures;
use crate::kubeconfig::Server;
use crate::load::Load;
use crate::meter::Meter;
use crate::pods::Pods;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Row {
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
    /// Create the pods and wait until a scheduler has bound them to made-up nodes
    Bind,
    /// The same for half as many, with anti-affinity and topology spread
    Spread,
}

#[derive(clap::Args)]
pub(crate) struct Plan {
    /// What to measure; by default everything
    rows: Vec<Row>,
    /// How many times to measure each
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
    /// How many pods, which also sets the length of each run
    #[arg(long, default_value = "5000")]
    pods: NonZeroUsize,
    /// How many nodes to make up. They send no heartbeats: give the node controller a long grace period
    #[arg(long, default_value = "1000")]
    nodes: NonZeroUsize,
    /// How many watches to open, each on its own connection
    #[arg(long, default_value = "1000")]
    watchers: NonZeroUsize,
    /// How many calls to keep under way
    #[arg(long, default_value = "64")]
    connections: NonZeroUsize,
    /// Leave the objects in the cluster
    #[arg(long)]
    keep: bool,
}

/// One row's surroundings.
struct Trial<'a> {
    server: &'a Server,
    meter: &'a Meter,
    plan: &'a Plan,
    /// In a namespace of the row's own, whose name also marks its other objects.
    pods: Pods,
}

impl Trial<'_> {
    async fn connection(&self) -> Result<Connection> {
        Connection::open(self.server).await
    }

    async fn load(&self) -> Result<Load> {
        Load::connect(self.server, self.plan.connections.get()).await
    }

    fn share_of_pods(&self, divisor: usize) -> usize {
        self.plan.pods.get().div_ceil(divisor)
    }

    /// A range of `count` new numbers for each run.
    fn batches(&self, count: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
        (0..self.plan.runs.get()).map(move |run| run * count..(run + 1) * count)
    }

    async fn measure(&self, row: Row, figures: &mut Figures) -> Result<()> {
        self.pods.prepare(&mut self.connection().await?).await?;
        match row {
            Row::Create => calls::create(self, figures).await,
            Row::CreateOne => calls::create_one(self, figures).await,
            Row::Get => calls::get(self, figures).await,
            Row::List => calls::list(self, figures).await,
            Row::Apply => apply::measure(self, figures).await,
            Row::Watch => fan_out::measure(self, figures).await,
            Row::Bind => scheduling::bind(self, figures).await,
            Row::Spread => scheduling::spread(self, figures).await,
        }
    }

    async fn clear(&self, row: Row) -> Result<()> {
        let mut connection = self.connection().await?;
        let left: crate::pods::List = connection.read(&self.pods.path).await?;
        let numbers = left.items.iter().filter_map(|pod| pod.metadata.name.strip_prefix("p-")?.parse::<usize>().ok());
        if let Some((first, last)) = numbers.clone().min().zip(numbers.max()) {
            self.pods.remove(&mut self.load().await?, first..last + 1).await?;
        }
        match row {
            Row::Apply => apply::clear(self).await?,
            Row::Bind | Row::Spread => fleet::clear(self).await?,
            _ => {}
        }
        self.connection().await?.delete(&format!("/api/v1/namespaces/{}", self.pods.namespace)).await.map(drop)
    }
}

pub(crate) async fn run(server: &Server, meter: &Meter, plan: &Plan) -> Result<Figures> {
    let mut figures = Figures::default();
    for &row in if plan.rows.is_empty() { Row::value_variants() } else { &plan.rows } {
        let name = row.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        eprintln!("{name}");
        let trial = Trial { server, meter, plan, pods: Pods::of(format!("bench-{:08x}", fastrand::u32(..))) };
        let measured = trial.measure(row, &mut figures).await.context(name);
        let cleared = if plan.keep { Ok(()) } else { trial.clear(row).await.context("cannot clean up") };
        measured.and(cleared)?;
    }
    Ok(figures)
}
