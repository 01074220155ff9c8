//! Events delivered to many watchers of one namespace. A delay runs from the sending of a write to its event's arrival.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream, try_join};

use super::Trial;
use crate::connection::Connection;
use crate::figures::Figures;
use crate::load::Load;
use crate::meter::Lap;
use crate::pods::UNSCHEDULED;
use crate::progress::Progress;
use crate::watch::{self, Watch};

/// Writes a second, few enough that no event waits behind another.
const GENTLE_RATE: u32 = 10;

pub(super) async fn measure(trial: &Trial<'_>, figures: &mut Figures) -> Result<()> {
    let (burst, gentle) = (trial.share_of_pods(25), trial.share_of_pods(250));
    for numbers in trial.batches(burst + gentle) {
        let middle = numbers.start + burst;
        let (lap, mut delays) = deliver(trial, trial.load().await?, numbers.start..middle).await?;
        figures.rate("watch", delays.len(), lap);
        figures.delay("watch-p99", &mut delays, 0.99);

        let writer = Load::connect(trial.server, 1).await?.paced(GENTLE_RATE);
        let (_, mut delays) = deliver(trial, writer, middle..numbers.end).await?;
        figures.delay("watch-gentle-p99", &mut delays, 0.99);
    }
    Ok(())
}

async fn deliver(trial: &Trial<'_>, mut writers: Load, numbers: Range<usize>) -> Result<(Lap, Vec<Duration>)> {
    let revision = watch::revision(trial.server, &trial.pods.path).await?;
    let opening = (0..trial.plan.watchers.get()).map(|_| Watch::open(trial.server, &trial.pods.path, "", revision));
    let mut watches: Vec<Watch> = stream::iter(opening).buffered(trial.plan.connections.get()).try_collect().await?;

    let events = numbers.len() * watches.len();
    let (progress, delays) = (Progress::new("events delivered", events), RefCell::new(Vec::with_capacity(events)));
    let sent = vec![Cell::new(Instant::now()); numbers.len()];
    let write = async |connection: &mut Connection, number: usize| {
        sent[number - numbers.start].set(Instant::now());
        trial.pods.create(connection, number, "a", UNSCHEDULED).await
    };
    let arrived = |number: usize| {
        delays.borrow_mut().push(sent[number - numbers.start].get().elapsed());
        progress.step();
    };
    let reading = try_join_all(watches.iter_mut().map(|watch| watch.arrivals(numbers.clone(), arrived)));
    let both = async { try_join!(writers.run("pods created", numbers.clone(), write), progress.during(reading)) };
    let (lap, _) = trial.meter.time(both).await?;
    Ok((lap, delays.take()))
}
