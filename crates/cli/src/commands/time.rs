//! `coracle clock`, which shows or advances the cluster's time, and the waits `coracle settle` and
//! `coracle wait-for-watch`.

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
        /// How long: 90s, 5m, 24h, 7d
        #[arg(value_parser = duration)]
        duration: Duration,
    },
    /// Print the time as a line of JSON whenever the clock is moved, and read a controller's timers from standard input
    Follow,
}

impl Clock {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let controls = self.cluster.controls().await?;
        match self.action {
            Some(Action::Advance { duration }) => controls.advance(duration).await?,
            Some(Action::Follow) => return super::follow_clock::run(controls).await,
            None => {}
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

#[derive(clap::Args)]
pub(crate) struct WaitForWatch {
    /// A user, or the program in a user agent; "" for anyone
    client: String,
    /// What it must watch, such as Pod or deployments.apps [default: anything]
    #[arg(value_name = "KIND", value_delimiter = ',')]
    kinds: Vec<String>,
    /// When to give up
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl WaitForWatch {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let kinds = Vec::from_iter(self.kinds.iter().map(String::as_str));
        Ok(self.cluster.controls().await?.wait_for_watch_with(&self.client, &kinds, self.timeout).await?)
    }
}
