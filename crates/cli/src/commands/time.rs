//! `coracle clock`, which shows or advances the cluster's time, and `coracle settle`, which waits until it is idle.

use std::time::Duration;

use coracle_flags::duration;
use serde_json::json;

use super::flags::ClusterFlags;
use super::output::print;

#[derive(clap::Args)]
pub(crate) struct Clock {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print the time as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Move the clock forward, firing each timer in turn
    Advance {
        /// How long: 90s, 5m, 24h
        #[arg(value_parser = duration)]
        duration: Duration,
    },
}

impl Clock {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let controls = self.cluster.controls().await?;
        if let Some(Action::Advance { duration }) = self.action {
            controls.advance(duration).await?;
        }
        let time = jiff::Timestamp::try_from(controls.now().await?)?;
        if self.json { print(json!({"time": format!("{time:.6}")})) } else { print(format!("{time:.0}")) }
    }
}

#[derive(clap::Args)]
pub(crate) struct Settle {
    /// How long the cluster must go without a write
    #[arg(long, default_value = "250ms", value_name = "DURATION", value_parser = duration)]
    quiet: Duration,
    /// When to give up
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Settle {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        Ok(self.cluster.controls().await?.settle_with(self.quiet, self.timeout).await?)
    }
}
