//! The scheduler's flags.

pub(crate) const DEFAULT_NAME: &str = "default-scheduler";

/// The scheduler's settings.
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
