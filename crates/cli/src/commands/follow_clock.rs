//! `coracle clock follow`, which relays the call `FollowClock` as lines of JSON, for a kit that has no gRPC.

use std::io;

use anyhow::{Context, bail};
use coracle::Controls;
use coracle_proto::v1::{FollowClockRequest, FollowClockResponse};
use futures::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::output::print;

/// A line of input.
#[derive(Deserialize)]
struct Report {
    seen: u64,
    next_micros: Option<i64>,
    #[serde(default)]
    busy: bool,
    #[serde(default)]
    working: bool,
}

pub(super) async fn run(controls: Controls) -> anyhow::Result<()> {
    let (sender, mut reports) = mpsc::unbounded_channel();
    // The call stays open when the input ends, so that the end of `times` always means that the cluster has gone.
    let _kept_open = sender.clone();
    let mut times =
        controls.follow_clock(futures::stream::poll_fn(move |context| reports.poll_recv(context)).boxed()).await?;
    let mut print_next_time = async || {
        let Ok(Some(FollowClockResponse { sequence, time_micros, offset_micros })) = times.message().await else {
            bail!("the cluster has stopped");
        };
        print(json!({"sequence": sequence, "time_micros": time_micros, "offset_micros": offset_micros}))
    };
    print_next_time().await?;

    let relay = move |line: io::Result<String>| {
        let line = line?;
        if !line.trim().is_empty() {
            let Report { seen, next_micros, busy, working } =
                serde_json::from_str(&line).context("cannot read a line of input")?;
            let report = FollowClockRequest { seen, next_micros, busy, working };
            sender.send(report).ok().context("the cluster has stopped")?;
        }
        anyhow::Ok(())
    };
    let (done, mut input_ended) = oneshot::channel();
    // A plain thread, because at exit the runtime would wait for a `spawn_blocking` task that is reading input.
    std::thread::spawn(move || done.send(io::stdin().lines().try_for_each(relay)));
    loop {
        tokio::select! {
            outcome = &mut input_ended => return outcome?,
            printed = print_next_time() => printed?,
        }
    }
}
