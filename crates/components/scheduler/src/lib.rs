//! Chooses a node for each pod. Internal: see `docs/stability.md`.
//!
//! The `planner` holds all state and decides without I/O: it takes a pod from the `backlog`, asks the `rules`
//! about the `cluster`, and returns a write. The `shell` feeds it changes and carries out its `writes`.
#![doc(hidden)]

mod backlog;
mod choice;
mod cluster;
mod explanation;
mod meters;
mod planner;
mod preemption;
mod rules;
#[cfg(test)]
mod scene;
mod shell;
mod writes;

pub use explanation::{Explanation, Verdict, explain};
pub use shell::run;

const DEFAULT_NAME: &str = "default-scheduler";

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Scheduler", about = None, long_about = None)]
#[group(id = "scheduler")]
pub struct Config {
    /// Place only the pods whose spec.schedulerName is this
    #[arg(long, default_value = DEFAULT_NAME, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub scheduler_name: String,
}

impl Default for Config {
    fn default() -> Self {
        Self { scheduler_name: DEFAULT_NAME.to_owned() }
    }
}
