//! The `rows` subcommand. A row is one measurement, and one row of the table that compares Coracle with Kubernetes.

mod apply;
mod context;
mod fake_nodes;
mod fan_out;
mod flags;
mod requests;
mod scheduling;

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::context::RowContext;
use self::flags::Row;
pub(crate) use self::flags::RowFlags;
use crate::figures::Figures;
use crate::meter::Meter;
use crate::pods::{self, PodNamespace};
use crate::server::Server;

pub(crate) async fn run(server: &Server, meter: &Meter, flags: &RowFlags) -> Result<Figures> {
    let mut figures = Figures::default();
    for &row in if flags.rows.is_empty() { Row::value_variants() } else { &flags.rows } {
        let name = row.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        eprintln!("{name}");
        let context =
            RowContext { server, meter, flags, pods: PodNamespace::of(format!("bench-{:08x}", fastrand::u32(..))) };
        let measured = measure(&context, row, &mut figures).await.context(name);
        let cleared = if flags.keep { Ok(()) } else { clean_up(&context, row).await.context("cannot clean up") };
        measured.and(cleared)?;
    }
    Ok(figures)
}

async fn measure(context: &RowContext<'_>, row: Row, figures: &mut Figures) -> Result<()> {
    context.pods.prepare(&mut context.connection().await?).await?;
    match row {
        Row::Create => requests::create(context, figures).await,
        Row::CreateOne => requests::create_one(context, figures).await,
        Row::Get => requests::get(context, figures).await,
        Row::List => requests::list(context, figures).await,
        Row::Apply => apply::measure(context, figures).await,
        Row::Watch => fan_out::measure(context, figures).await,
        Row::Bind => scheduling::bind(context, figures).await,
        Row::Spread => scheduling::spread(context, figures).await,
    }
}

async fn clean_up(context: &RowContext<'_>, row: Row) -> Result<()> {
    let mut connection = context.connection().await?;
    let left: pods::List = connection.get_json(&context.pods.path).await?;
    let numbers = left.items.iter().filter_map(|pod| pods::number(&pod.metadata.name));
    if let Some((first, last)) = numbers.clone().min().zip(numbers.max()) {
        context.pods.delete_all(&mut context.load().await?, first..last + 1).await?;
    }
    match row {
        Row::Apply => apply::clean_up(context).await?,
        Row::Bind | Row::Spread => fake_nodes::clean_up(context).await?,
        _ => {}
    }
    context.connection().await?.delete(&format!("/api/v1/namespaces/{}", context.pods.namespace)).await.map(drop)
}
