//! The API server's flags.

mod authentication;
mod profile;
mod replication;

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use coracle_api::{Profile, Result};
use coracle_objects::IpRanges;
use coracle_registry::RegistryConfig;
use coracle_registry::admission::{AdmissionConfig, plugin_names};
use coracle_store::LocalStorage;

pub use self::authentication::AuthenticationFlags;
pub use self::profile::{ProfileFlags, check_for_components};
pub use self::replication::{AdvertiseAddress, ReplicationConfig};
use crate::dialer::ServiceMapping;

/// The settings of an API server. The doc comments of the fields that are flags are their `--help` texts.
#[derive(Clone, Debug, Parser)]
#[command(next_help_heading = "API server", about = None, long_about = None)]
#[group(id = "apiserver")]
pub struct Config {
    /// The folder for the cluster's data, its credentials and its kubeconfig
    #[arg(long, default_value = ".coracle")]
    pub dir: PathBuf,
    /// Keep objects and credentials in memory only: each start is a new cluster
    #[arg(long)]
    pub memory: bool,
    /// The back end that keeps the objects in `dir`. The program sets it, and a server in memory needs none.
    #[arg(skip)]
    pub local_storage: Option<Arc<dyn LocalStorage>>,
    /// If the program sets this, the server shares its cluster with others and keeps no objects in `dir`.
    #[arg(skip)]
    pub replication: Option<ReplicationConfig>,
    /// The TLS port for REST and gRPC; 0 picks a free one
    #[arg(long, default_value_t = 6443)]
    pub port: u16,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1", value_name = "IP")]
    pub bind_address: IpAddr,
    /// Extra host names or IP addresses to put in the server's certificate
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    pub tls_san: Vec<String>,
    /// Serve with the certificate chain in this PEM file. Kubeconfigs still name the cluster's own authority
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file", hide = true)]
    pub tls_cert_file: Option<PathBuf>,
    /// The key of --tls-cert-file, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert_file", hide = true)]
    pub tls_private_key_file: Option<PathBuf>,
    /// Accept client certificates signed by the authorities in this PEM file: CN is the user, and O the groups
    #[arg(long, value_name = "FILE")]
    pub client_ca_file: Option<PathBuf>,
    /// The range of Services' cluster IPs. For dual stack, give an IPv4 and an IPv6 range, with the primary one first
    #[arg(long, default_value = "10.96.0.0/16", value_name = "CIDR[,CIDR]", value_parser = parse_service_range)]
    pub service_cluster_ip_range: IpRanges,
    /// With none, the kubernetes Service gets no Endpoints and no EndpointSlice
    #[arg(long, default_value = "lease", value_name = "TYPE", value_parser = ["lease", "master-count", "none"], hide = true)]
    pub endpoint_reconciler_type: String,
    /// The address to publish as the endpoint of the `kubernetes` Service, in place of `bind_address`.
    #[arg(skip)]
    pub endpoint_address: Option<IpAddr>,
    /// The texts for the OpenAPI documents, as [`coracle_openapi::add_descriptions`] takes them. Only the programs have
    /// them, so that the Rust kit's build does not grow.
    #[arg(skip)]
    pub descriptions: Option<fn() -> &'static str>,
    /// The range of Services' node ports
    #[arg(long, default_value = "30000-32767", value_name = "FIRST-LAST", value_parser = parse_port_range)]
    pub service_node_port_range: RangeInclusive<u16>,
    /// How long a pod stays on a node that is not ready, unless the pod has its own toleration
    #[arg(long, default_value_t = 300, value_name = "SECONDS")]
    pub default_not_ready_toleration_seconds: u32,
    /// How long a pod stays on a node that is unreachable, unless the pod has its own toleration
    #[arg(long, default_value_t = 300, value_name = "SECONDS")]
    pub default_unreachable_toleration_seconds: u32,
    /// How long an event is kept after its last write
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = coracle_flags::period)]
    pub event_ttl: Duration,
    /// Answer 429 while this many requests are in flight, not counting watches, leases and components; 0 is no limit
    #[arg(long, default_value_t = 10_000, value_name = "N")]
    pub max_requests_inflight: usize,
    /// Delay each client write by this long, to imitate Kubernetes' storage latency; the envtest stand-in uses 3ms
    #[arg(long, env = "CORACLE_WRITE_DELAY", default_value = "0", value_name = "DURATION")]
    #[arg(value_parser = coracle_flags::duration)]
    pub write_delay: Duration,
    /// How long a request's body may take to arrive
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = coracle_flags::period, hide = true)]
    pub body_timeout: Duration,
    /// How long a connection may stay idle or leave a response unread before the server closes it
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = coracle_flags::period, hide = true)]
    pub idle_timeout: Duration,
    /// The range of pod IPs, in which no webhook is ever called. Each program sets it from its `--cluster-cidr`.
    #[arg(skip)]
    pub pod_range: Option<IpRanges>,
    /// Whether the ClusterRole aggregation controller will run. If so, a new in-memory store may start with the
    /// aggregated rules already filled in.
    #[arg(skip)]
    pub aggregates_roles: bool,
    /// Whether an in-memory server generates its own certificate authority. By default, the in-memory servers of one
    /// process share one.
    #[arg(skip)]
    pub needs_own_authority: bool,
    /// The reason why the server cannot run as it was configured. If this is set, every client request for objects
    /// fails with this message.
    #[arg(skip)]
    pub refusal: Option<String>,
    /// Admission plugins to enable in addition to the default ones
    #[arg(long, value_delimiter = ',', value_name = "NAME", value_parser = PossibleValuesParser::new(plugin_names()))]
    pub enable_admission_plugins: Vec<String>,
    /// Admission plugins to disable
    #[arg(long, value_delimiter = ',', value_name = "NAME", value_parser = PossibleValuesParser::new(plugin_names()))]
    pub disable_admission_plugins: Vec<String>,
    /// Call the webhooks behind a Service at this loopback address; may be repeated
    #[arg(long, value_name = "NAMESPACE/NAME[:PORT]=IP:PORT")]
    pub webhook_service: Vec<ServiceMapping>,
    /// Let administrators inject faults, read the journal, and take and restore snapshots; `coracle up` always does
    #[arg(long)]
    pub enable_controls: bool,
    #[command(flatten)]
    pub profile: ProfileFlags,
    #[command(flatten)]
    pub authentication: AuthenticationFlags,
}

impl Config {
    /// Returns the default settings, except that the server keeps its data in memory and listens on a free port.
    pub fn ephemeral() -> Self {
        Self::parse_from(["", "--memory", "--port=0"])
    }

    /// Extracts the settings of the registry. The caller adds the certificate authorities.
    pub(crate) fn registry(&self, profile: Profile) -> anyhow::Result<RegistryConfig> {
        let has_mode = |wanted: &str| self.authentication.authorization_mode.iter().any(|mode| mode == wanted);
        anyhow::ensure!(has_mode("RBAC"), "--authorization-mode needs RBAC");
        Ok(RegistryConfig {
            profile,
            authentication: self.authentication.clone().into(),
            authorizes_nodes: has_mode("Node"),
            admission: AdmissionConfig {
                enabled_plugins: self.enable_admission_plugins.clone(),
                disabled_plugins: self.disable_admission_plugins.clone(),
                default_not_ready_toleration_seconds: self.default_not_ready_toleration_seconds,
                default_unreachable_toleration_seconds: self.default_unreachable_toleration_seconds,
            },
            service_cluster_ip_range: self.service_cluster_ip_range,
            port: self.port,
            service_node_port_range: self.service_node_port_range.clone(),
            event_ttl: self.event_ttl,
            write_delay: self.write_delay,
            client_ca_file: self.client_ca_file.clone(),
            cluster_ca: String::new(),
            front_proxy_ca: String::new(),
            is_ephemeral: self.memory,
            aggregates_roles: self.aggregates_roles,
            refusal: self.refusal.clone(),
        })
    }
}

fn parse_service_range(text: &str) -> Result<IpRanges, String> {
    let ranges: IpRanges = text.parse()?;
    match ranges.iter().find(|range| range.max_prefix_len() - range.prefix_len() < 3) {
        Some(range) => Err(format!("{range} is too small: expected a range of at least 8 addresses")),
        None => Ok(ranges),
    }
}

fn parse_port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let range = text.split_once('-').and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?));
    range.filter(|range| !range.is_empty() && *range.start() > 0).ok_or("expected ports such as 30000-32767")
}
