//! The hidden `coracle object`, through which the Python package applies, reads and waits for objects.
//!
//! People have kubectl for this, so the command is not part of the stable interface.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::flags::ClusterFlags;
use super::output::print;

#[derive(clap::Args)]
pub(crate) struct Object {
    #[command(flatten)]
    cluster: ClusterFlags,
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
    /// Print each state on a line, and fail with a wait's report when the timeout expires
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
        let controls = self.cluster.controls().await?;
        match self.action {
            Action::Apply { paths } if paths.is_empty() => {
                controls.apply_text(&io::read_to_string(io::stdin())?).await?
            }
            Action::Apply { paths } => controls.apply_paths(&paths).await?,
            Action::Get { reference } => print(controls.get(&reference).await?)?,
            Action::Delete { reference } => controls.delete(&reference).await?,
            Action::Watch { reference, timeout } => {
                let is_output_closed = |state: &_| print(state).is_err();
                controls.wait_for(&reference, is_output_closed).timeout(timeout).await?;
            }
            Action::WaitForDeletion { reference, timeout } => {
                controls.wait_for_deletion(&reference).timeout(timeout).await?;
            }
        }
        Ok(())
    }
}
