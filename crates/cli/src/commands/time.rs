//! `coracle clock` and `coracle settle`.

use std::time::Duration;

use coracle_flags::duration;
use serde_json::json;

use super::Target;

#[derive(clap::Args)]
pub(crate) struct Clock {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print the time as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Let time pass, from one timer to the next
    Advance {
        /// How long: 90s, 5m, 24h
        #[arg(value_parser = duration)]
        duration: Duration,
    },
}

impl Clock {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let controls = self.target.controls().await?;
        if let Some(Action::Advance { duration }) = self.action {
            controls.advance(duration).await?;
        }
        let time = jiff::Timestamp::try_from(controls.now().await?)?;
        if self.json { super::print(json!({"time": format!("{time:.6}")})) } else { super::print(format!("{time:.0}")) }
    }
}

#[derive(clap::Args)]
pub(crate) struct Settle {
    /// How long nobody may have written
    #[arg(long, default_value = "250ms", value_name = "DURATION", value_parser = duration)]
    quiet: Duration,
    /// When to give up
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    target: Target,
}

impl Settle {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        Ok(self.target.controls().await?.settle_with(self.quiet, self.timeout).await?)
    }
}
