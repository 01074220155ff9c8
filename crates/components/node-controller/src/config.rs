//! The node controller's flags.

use std::path::PathBuf;
use std::time::Duration;

use coracle_flags::period;
use coracle_objects::IpRanges;
use ipnet::IpNet;

/// The node controller's settings.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Node controller", about = None, long_about = None)]
#[group(skip)]
pub struct Config {
    /// How often the health of nodes is judged. At most a fifth of the grace period is used
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = period)]
    pub node_monitor_period: Duration,
    /// How long a node may send no heartbeat before its Ready condition becomes Unknown
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = period)]
    pub node_monitor_grace_period: Duration,
    /// The same, for a node that has never reported its status
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = period)]
    pub node_startup_grace_period: Duration,
    /// How many unhealthy nodes a second, in each zone, get the taint that evicts their pods
    #[arg(long, value_name = "RATE", default_value = "0.1", value_parser = parse_rate)]
    pub node_eviction_rate: f64,
    /// The same, in a large zone that is unhealthy. In a small one, eviction stops
    #[arg(long, value_name = "RATE", default_value = "0.01", value_parser = parse_rate)]
    pub secondary_node_eviction_rate: f64,
    /// A zone with more nodes than this is large
    #[arg(long, value_name = "NODES", default_value = "50")]
    pub large_cluster_size_threshold: usize,
    /// A zone is unhealthy when this share of its nodes, and at least three, are not ready
    #[arg(long, value_name = "FRACTION", default_value = "0.55", value_parser = parse_fraction)]
    pub unhealthy_zone_threshold: f64,
    /// The range from which each node gets a subnet for its pods. For dual stack, give an IPv4 and an IPv6 range
    #[arg(long, value_name = "CIDR[,CIDR]", default_value = "10.128.0.0/9")]
    pub cluster_cidr: IpRanges,
    /// The prefix length of each node's subnet, in a cluster of one IP family [default: 24 for IPv4, 64 for IPv6]
    #[arg(long, value_name = "BITS", conflicts_with_all = ["node_cidr_mask_size_ipv4", "node_cidr_mask_size_ipv6"])]
    pub node_cidr_mask_size: Option<u8>,
    /// The prefix length of each node's IPv4 subnet
    #[arg(long, value_name = "BITS", default_value = "24")]
    pub node_cidr_mask_size_ipv4: u8,
    /// The prefix length of each node's IPv6 subnet
    #[arg(long, value_name = "BITS", default_value = "64")]
    pub node_cidr_mask_size_ipv6: u8,
    /// A file with the name of each machine on a line. An unhealthy node whose name has left it is deleted
    #[arg(long, value_name = "FILE")]
    pub machine_inventory_file: Option<PathBuf>,
    /// The machines are Docker's containers with the label coracle.dev/machine=CLUSTER/NODE, running or not
    #[arg(long, value_name = "CLUSTER", value_parser = parse_cluster_name, conflicts_with = "machine_inventory_file")]
    pub machine_inventory_docker: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        coracle_flags::defaults()
    }
}

impl Config {
    /// Checks the flags against each other.
    pub fn validate(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.node_cidr_mask_size.is_none() || self.cluster_cidr.secondary().is_none(),
            "with two ranges in --cluster-cidr, give --node-cidr-mask-size-ipv4 or -ipv6 and not --node-cidr-mask-size"
        );
        for range in self.cluster_cidr.iter() {
            let (flag, size) = self.mask_size(range);
            let longest = range.max_prefix_len() - 2;
            anyhow::ensure!(
                (range.prefix_len().max(1)..=longest).contains(&size),
                "{flag} {size} must be between the prefix length of --cluster-cidr {range} and {longest}"
            );
        }
        anyhow::ensure!(
            self.node_monitor_grace_period >= Duration::from_millis(100),
            "--node-monitor-grace-period must be at least 100ms"
        );
        Ok(())
    }

    /// Returns the prefix length of the nodes' subnets in one of the ranges, after the flag that sets it.
    pub fn mask_size(&self, range: IpNet) -> (&'static str, u8) {
        match (self.node_cidr_mask_size, range) {
            (Some(size), _) => ("--node-cidr-mask-size", size),
            (None, IpNet::V4(_)) => ("--node-cidr-mask-size-ipv4", self.node_cidr_mask_size_ipv4),
            (None, IpNet::V6(_)) => ("--node-cidr-mask-size-ipv6", self.node_cidr_mask_size_ipv6),
        }
    }

    /// Returns the time between health checks. There must be several within one grace period, or the monitor could not
    /// tell a silent node from an unreachable API server.
    pub(crate) fn monitor_period(&self) -> Duration {
        self.node_monitor_period.min(self.node_monitor_grace_period / 5)
    }
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.0..f64::INFINITY).contains(rate)).ok_or("expected a number, zero or more")
}

fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("expected a number from 0 to 1")
}

fn parse_cluster_name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && !text.contains(|c: char| c == '/' || c.is_whitespace());
    is_name.then(|| text.to_owned()).ok_or("expected a name without slashes or spaces")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_rates_and_fractions_are_rejected() {
        for text in ["NaN", "inf", "-1", "fast"] {
            assert!(parse_rate(text).is_err() && parse_fraction(text).is_err(), "{text}");
        }
        assert_eq!((parse_rate("55"), parse_fraction("55").is_err()), (Ok(55.0), true));
    }

    #[test]
    fn a_subnet_cannot_be_larger_than_the_range() {
        assert!(Config::default().validate().is_ok());
        let error = Config { node_cidr_mask_size: Some(8), ..Config::default() }.validate().unwrap_err();
        assert!(error.to_string().contains("--cluster-cidr 10.128.0.0/9"));
    }
}
