//! The `rows` subcommand. A row is one measurement, and one row of the table that compares Coracle with Kubernetes.

mod apply;
mod fake_nodes;
mod fan_out;
mod requests;
mod scheduling;

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::connection::Connection;
use crate::figures::Figures;
use crate::load::Load;
use crate::meter::Meter;
use crate::pods::{self, PodNamespace};
use crate::server::Server;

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
    /// Create the pods and wait until a scheduler has bound them to fake nodes
    Bind,
    /// The same for half as many, with anti-affinity and topology spread
    Spread,
}

#[derive(clap::Args)]
pub(crate) struct RowFlags {
    /// What to measure; by default everything
    rows: Vec<Row>,
    /// How many times to measure each
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
    /// How many pods, which also sets the length of each run
    #[arg(long, default_value = "5000")]
    pods: NonZeroUsize,
    /// How many fake nodes to create. They send no heartbeats: give the node controller a long grace period
    #[arg(long, default_value = "1000")]
    nodes: NonZeroUsize,
    /// How many watches to open, each on its own connection
    #[arg(long, default_value = "1000")]
    watchers: NonZeroUsize,
    /// How many requests to keep in flight
    #[arg(long, default_value = "64")]
    connections: NonZeroUsize,
    /// Leave the objects in the cluster
    #[arg(long)]
    keep: bool,
}

/// What the measurement of one row works with.
struct RowContext<'a> {
    server: &'a Server,
    meter: &'a Meter,
    flags: &'a RowFlags,
    /// The row's own namespace. Its name also labels the row's nodes and names its API group.
    pods: PodNamespace,
}

impl RowContext<'_> {
    async fn connection(&self) -> Result<Connection> {
        Connection::open(self.server).await
    }

    async fn load(&self) -> Result<Load> {
        Load::connect(self.server, self.flags.connections.get()).await
    }

    fn pods_divided_by(&self, divisor: usize) -> usize {
        self.flags.pods.get().div_ceil(divisor)
    }

    /// Gives each run its own range of `count` numbers, so that no two runs use the same names.
    fn batches(&self, count: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
        (0..self.flags.runs.get()).map(move |run| run * count..(run + 1) * count)
    }

    async fn measure(&self, row: Row, figures: &mut Figures) -> Result<()> {
        self.pods.prepare(&mut self.connection().await?).await?;
        match row {
            Row::Create => requests::create(self, figures).await,
            Row::CreateOne => requests::create_one(self, figures).await,
            Row::Get => requests::get(self, figures).await,
            Row::List => requests::list(self, figures).await,
            Row::Apply => apply::measure(self, figures).await,
            Row::Watch => fan_out::measure(self, figures).await,
            Row::Bind => scheduling::bind(self, figures).await,
            Row::Spread => scheduling::spread(self, figures).await,
        }
    }

    async fn clean_up(&self, row: Row) -> Result<()> {
        let mut connection = self.connection().await?;
        let left: pods::List = connection.get_json(&self.pods.path).await?;
        let numbers = left.items.iter().filter_map(|pod| pods::number(&pod.metadata.name));
        if let Some((first, last)) = numbers.clone().min().zip(numbers.max()) {
            self.pods.delete_all(&mut self.load().await?, first..last + 1).await?;
        }
        match row {
            Row::Apply => apply::clean_up(self).await?,
            Row::Bind | Row::Spread => fake_nodes::clean_up(self).await?,
            _ => {}
        }
        self.connection().await?.delete(&format!("/api/v1/namespaces/{}", self.pods.namespace)).await.map(drop)
    }
}

pub(crate) async fn run(server: &Server, meter: &Meter, flags: &RowFlags) -> Result<Figures> {
    let mut figures = Figures::default();
    for &row in if flags.rows.is_empty() { Row::value_variants() } else { &flags.rows } {
        let name = row.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        eprintln!("{name}");
        let context =
            RowContext { server, meter, flags, pods: PodNamespace::of(format!("bench-{:08x}", fastrand::u32(..))) };
        let measured = context.measure(row, &mut figures).await.context(name);
        let cleared = if flags.keep { Ok(()) } else { context.clean_up(row).await.context("cannot clean up") };
        measured.and(cleared)?;
    }
    Ok(figures)
}
