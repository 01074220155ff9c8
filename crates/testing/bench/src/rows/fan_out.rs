//! Measures how fast events reach many watchers of one namespace.
//!
//! Latency is the time from sending a write to the arrival of its event.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream, try_join};

use super::context::RowContext;
use crate::connection::Connection;
use crate::figures::Figures;
use crate::load::Load;
use crate::meter::Elapsed;
use crate::pods::NO_SCHEDULER;
use crate::progress::Progress;
use crate::watch::{self, Watch};

/// Writes a second. At this rate no event waits behind another.
const LOW_WRITE_RATE: u32 = 10;

pub(super) async fn measure(context: &RowContext<'_>, figures: &mut Figures) -> Result<()> {
    let burst = context.pods_divided_by(25);
    let paced = context.pods_divided_by(250);
    for numbers in context.batches(burst + paced) {
        let middle = numbers.start + burst;
        let (elapsed, mut latencies) = deliver(context, context.load().await?, numbers.start..middle).await?;
        figures.add_rate("watch", latencies.len(), elapsed);
        figures.add_latency("watch-p99", &mut latencies, 0.99);

        let writer = Load::connect(context.server, 1).await?.paced(LOW_WRITE_RATE);
        let (_, mut latencies) = deliver(context, writer, middle..numbers.end).await?;
        figures.add_latency("watch-gentle-p99", &mut latencies, 0.99);
    }
    Ok(())
}

async fn deliver(
    context: &RowContext<'_>,
    mut writers: Load,
    numbers: Range<usize>,
) -> Result<(Elapsed, Vec<Duration>)> {
    let revision = watch::revision(context.server, &context.pods.path).await?;
    let opening =
        (0..context.flags.watchers.get()).map(|_| Watch::open(context.server, &context.pods.path, "", revision));
    let mut watches: Vec<Watch> = stream::iter(opening).buffered(context.flags.connections.get()).try_collect().await?;

    let events = numbers.len() * watches.len();
    let progress = Progress::new("events delivered", events);
    let latencies = RefCell::new(Vec::with_capacity(events));
    let sent = vec![Cell::new(Instant::now()); numbers.len()];
    let write = async |connection: &mut Connection, number: usize| {
        sent[number - numbers.start].set(Instant::now());
        context.pods.create(connection, number, "a", NO_SCHEDULER).await
    };
    let arrived = |number: usize| {
        latencies.borrow_mut().push(sent[number - numbers.start].get().elapsed());
        progress.step();
    };
    let reading = try_join_all(watches.iter_mut().map(|watch| watch.wait_for_added(numbers.clone(), arrived)));
    let both = async { try_join!(writers.run("pods created", numbers.clone(), write), progress.during(reading)) };
    let (elapsed, _) = context.meter.time(both).await?;
    Ok((elapsed, latencies.take()))
}
