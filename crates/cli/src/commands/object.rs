//! What the Python package runs for objects. People have kubectl for this, so it is hidden and not promised.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::{Target, print};

#[derive(clap::Args)]
pub(crate) struct Object {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Apply files and folders, or else standard input
    Apply {
        paths: Vec<PathBuf>,
    },
    Get {
        reference: String,
    },
    Delete {
        reference: String,
    },
    /// Print each state on a line, and fail as a wait does once the time is up
    Watch {
        reference: String,
        #[arg(value_parser = coracle_flags::duration)]
        timeout: Duration,
    },
    WaitForDeletion {
        reference: String,
        #[arg(value_parser = coracle_flags::duration)]
        timeout: Duration,
    },
}

impl Object {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let controls = self.target.controls().await?;
        match self.action {
            Action::Apply { paths } if paths.is_empty() => {
                controls.apply_text(&io::read_to_string(io::stdin())?).await?
            }
            Action::Apply { paths } => controls.apply_paths(&paths).await?,
            Action::Get { reference } => print(controls.get(&reference).await?)?,
            Action::Delete { reference } => controls.delete(&reference).await?,
            Action::Watch { reference, timeout } => {
                let nobody_reads = |state: &_| print(state).is_err();
                controls.wait_for(&reference, nobody_reads).timeout(timeout).await?;
            }
            Action::WaitForDeletion { reference, timeout } => {
                controls.wait_for_deletion(&reference).timeout(timeout).await?;
            }
        }
        Ok(())
    }
}
