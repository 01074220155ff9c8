//! The hidden `coracle object`, through which the Python package applies, reads and waits for objects.
//!
//! People have kubectl for this, so the command is not part of the stable interface.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use coracle::manifest;
use serde_json::json;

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
    /// Print each document of these files as a line of JSON. This needs no cluster
    Documents {
        files: Vec<PathBuf>,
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
        let controls = async || self.cluster.controls().await;
        match &self.action {
            Action::Apply { paths } if paths.is_empty() => {
                controls().await?.apply_text(&io::read_to_string(io::stdin())?).await?
            }
            Action::Apply { paths } => controls().await?.apply_paths(paths).await?,
            Action::Documents { files } => {
                for file in files {
                    manifest::read_documents(file)?.iter().try_for_each(|document| print(json!(document)))?;
                }
            }
            Action::Get { reference } => print(controls().await?.get(reference).await?)?,
            Action::Delete { reference } => controls().await?.delete(reference).await?,
            Action::Watch { reference, timeout } => {
                let is_output_closed = |state: &_| print(state).is_err();
                controls().await?.wait_for(reference, is_output_closed).timeout(*timeout).await?;
            }
            Action::WaitForDeletion { reference, timeout } => {
                controls().await?.wait_for_deletion(reference).timeout(*timeout).await?;
            }
        }
        Ok(())
    }
}
