//! The flags that all agents of a cluster can share. Those that describe one node are in `machine`.

use std::path::PathBuf;
use std::time::Duration;

use coracle_api::{Quantity, names};
use coracle_flags::period;

use crate::runtime::LocalPrograms;

/// The values of `--runtime`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RuntimeKind {
    /// Nothing is pulled or executed: annotations say what containers do
    Simulated,
    /// Real containers, in the Docker engine that DOCKER_HOST names or else the local one
    Docker,
}

/// The flags that choose and configure the container runtime. The agent does not read them: the program does, and hands
/// the chosen runtime to [`run`](crate::run).
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
#[group(skip)]
pub struct RuntimeConfig {
    /// What runs the containers
    #[arg(long = "runtime", id = "runtime", value_name = "RUNTIME", value_enum, default_value = "simulated")]
    pub kind: RuntimeKind,
    /// Let Docker run privileged containers, and give pods host paths, host namespaces, more capabilities and
    /// unconfined profiles
    #[arg(long)]
    pub allow_privileged: bool,
    /// Sysctls that pods in Docker may set besides the safe ones: kernel.msg*,net.core.somaxconn
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub allowed_unsafe_sysctls: Vec<String>,
    /// Where the Docker runtime reads pods' Localhost seccomp profiles
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet/seccomp")]
    pub seccomp_profile_root: PathBuf,
}

/// The flags that run programs of the host as containers. The program reads them, and hands the agent
/// [`Config::programs`].
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Local programs", about = None, long_about = None)]
#[group(skip)]
pub struct ExecConfig {
    /// Run this command of the host for each container of this image, with any tag; may be repeated
    #[arg(long = "exec", id = "exec", value_name = "IMAGE=COMMAND")]
    pub mappings: Vec<String>,
    /// Give those commands the host's network, in place of one for each pod
    #[arg(long, requires = "exec")]
    pub exec_host_network: bool,
}

/// The settings of an agent.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Agent", about = None, long_about = None)]
#[group(skip)]
pub struct Config {
    #[command(flatten)]
    pub runtime: RuntimeConfig,

    /// A node's resources, in place of the machine's own: cpu=4,memory=8Gi,example.com/gpu=2
    #[arg(long, value_name = "NAME=AMOUNT", value_delimiter = ',', value_parser = parse_capacity)]
    pub capacity: Vec<(String, Quantity)>,
    /// How many pods a node can run
    #[arg(long, value_name = "PODS", default_value = "110")]
    pub max_pods: u32,
    /// How often the node's status is checked, and written if it is wrong
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    pub node_status_update_frequency: Duration,
    /// How often the node's status is written when nothing has changed
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub node_status_report_frequency: Duration,
    /// How long the node's lease lasts. The heartbeat renews it four times as often
    #[arg(long, value_name = "SECONDS", default_value = "40", value_parser = clap::value_parser!(i32).range(1..))]
    pub node_lease_duration_seconds: i32,
    /// The node controller's grace period, if it is known. Heartbeats become more frequent, so that five fit into it.
    #[arg(skip)]
    pub grace_period: Option<Duration>,

    /// The fraction of its period, from 0 to 1, by which each periodic task first runs early. Agents that start
    /// together get different values, so that their heartbeats do not all arrive at once.
    #[arg(skip)]
    pub phase_offset: f64,
    /// What runs the containers whose images are mapped to programs of the host.
    #[arg(skip)]
    pub programs: Option<LocalPrograms>,
}

impl Default for Config {
    fn default() -> Self {
        coracle_flags::defaults()
    }
}

impl Config {
    /// Returns the time between two renewals of the Lease.
    pub(crate) fn heartbeat_period(&self) -> Duration {
        let period = Duration::from_secs(self.node_lease_duration_seconds.max(1).unsigned_abs().into()) / 4;
        let period = period.min(self.node_status_update_frequency);
        self.grace_period.map_or(period, |grace| period.min(grace / 5))
    }
}

/// Parses one `NAME=AMOUNT` of `--capacity`.
pub fn parse_capacity(text: &str) -> Result<(String, Quantity), String> {
    let (name, amount) = text.split_once('=').ok_or("expected a name and an amount, such as cpu=4")?;
    let is_standard = ["cpu", "memory", "pods", "ephemeral-storage"].contains(&name) || name.starts_with("hugepages-");
    if !(is_standard || name.contains('/')) || !names::qualified_name(name).is_empty() {
        return Err("expected cpu, memory, pods, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME".to_owned());
    }
    let amount = amount.parse::<Quantity>().map_err(|error| error.to_string())?;
    if amount.is_negative() { Err("the amount cannot be negative".to_owned()) } else { Ok((name.to_owned(), amount)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heartbeats_become_more_frequent_to_fit_a_short_grace_period() {
        for (grace, millis) in [(None, 10_000), (Some(600), 10_000), (Some(2), 400)] {
            let config = Config { grace_period: grace.map(Duration::from_secs), ..Config::default() };
            assert_eq!(config.heartbeat_period(), Duration::from_millis(millis));
        }
    }

    #[test]
    fn a_capacity_needs_a_known_name_and_a_sensible_amount() {
        assert_eq!(parse_capacity("example.com/gpu=2"), Ok(("example.com/gpu".to_owned(), Quantity::from_units(2))));
        for text in ["cpu", "cpus=4", "cpu=-1", "memory=8GB", "a/b/c=1"] {
            assert!(parse_capacity(text).is_err(), "{text}");
        }
    }
}
