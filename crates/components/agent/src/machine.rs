//! What distinguishes one node from the others: its name, addresses, labels and capacity.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Labels, Quantity, names};
use coracle_objects::ResourceList;
use coracle_objects::node::{BETA_REGION_LABEL, BETA_ZONE_LABEL, HOSTNAME_LABEL, REGION_LABEL, Taint, ZONE_LABEL};
use serde_json::json;

use crate::simulation::Simulation;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// The flags that describe the node of a separate agent.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "This node", about = None, long_about = None)]
pub struct MachineFlags {
    /// The node's name [default: the host's name]
    #[arg(long, value_name = "NAME")]
    hostname_override: Option<String>,
    /// The node's InternalIP, or an IPv4 and an IPv6 one [default: the address of the host's name]
    #[arg(long, value_name = "IP[,IP]", value_delimiter = ',', value_parser = parse_address)]
    node_ip: Vec<IpAddr>,
    /// The node's ExternalIP [default: its InternalIP]
    #[arg(long, value_name = "IP", value_parser = parse_address)]
    node_external_ip: Option<IpAddr>,
    /// Labels for the node, if this agent creates it: disk=ssd,tier=web
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    node_labels: Vec<(String, String)>,
    /// Taints for the node, if this agent creates it: dedicated=db:NoSchedule
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT", value_delimiter = ',', value_parser = parse_taint)]
    register_with_taints: Vec<Taint>,
    /// With false, wait for an administrator to create the node
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, default_missing_value = "true")]
    register_node: std::primitive::bool,
    /// The value of the node's zone labels
    #[arg(long, value_parser = parse_label_value)]
    zone: Option<String>,
    /// The value of the node's region labels
    #[arg(long, value_parser = parse_label_value)]
    region: Option<String>,
    /// The value of the node's instance-type labels
    #[arg(long, value_name = "TYPE", value_parser = parse_label_value)]
    instance_type: Option<String>,
}

/// The computer, real or simulated, that an agent registers as a Node.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The name of the Node.
    pub name: String,
    /// The Node's InternalIP, which is also the `hostIP` of its pods.
    pub internal_ip: IpAddr,
    /// The Node's InternalIP of the other IP family, if it has both.
    pub secondary_ip: Option<IpAddr>,
    /// The Node's ExternalIP.
    pub external_ip: IpAddr,
    /// The value of the zone labels.
    pub zone: Option<String>,
    /// The value of the region labels.
    pub region: Option<String>,
    /// The value of the instance-type labels.
    pub instance_type: Option<String>,
    /// More labels. The agent sets them only if it creates the Node.
    pub labels: Labels,
    /// Taints. The agent sets them only if it creates the Node.
    pub taints: Vec<Taint>,
    /// The machine's own resources, which `--capacity` overrides.
    pub capacity: ResourceList,
    /// The handle by which a test controls the machine's simulated containers.
    pub simulation: Arc<Simulation>,
    /// If this is set, the agent opens its stream for logs and `exec` only once it is notified. That spares a cluster
    /// of thousands of nodes as many idle streams.
    pub stream_trigger: Option<Arc<tokio::sync::Notify>>,
    /// A permit that limits how many agents start at once. The agent holds it until it has listed its pods and tried to
    /// report its node's status.
    pub startup_permit: Option<Arc<tokio::sync::OwnedSemaphorePermit>>,
    /// Whether the agent creates the Node if it is missing.
    pub(crate) registers: bool,
    pub(crate) os: &'static str,
    pub(crate) os_image: String,
    pub(crate) kernel_version: String,
}

/// What the program has found out about the computer. Asking each operating system takes a library, which a cluster of
/// simulated machines should not have to compile.
pub struct SystemInfo {
    /// The total physical memory.
    pub memory_bytes: u64,
    /// The name and version of the operating system, for the Node's `nodeInfo.osImage`.
    pub os_image: String,
}

fn cpu_and_memory(cores: i64, bytes: i64) -> ResourceList {
    [("cpu".to_owned(), Quantity::from_units(cores)), ("memory".to_owned(), Quantity::from_bytes(bytes))].into()
}

impl Machine {
    /// Describes a Linux machine with 4 cores and 8 GiB of memory, whatever computer this runs on.
    pub fn simulated(name: &str, ip: IpAddr) -> Self {
        let mut capacity = cpu_and_memory(4, 8 << 30);
        capacity.insert("ephemeral-storage".to_owned(), Quantity::from_bytes(100 << 30));
        Self {
            name: name.to_owned(),
            internal_ip: ip,
            secondary_ip: None,
            external_ip: ip,
            zone: None,
            region: None,
            instance_type: Some("simulated".to_owned()),
            labels: Labels::new(),
            taints: Vec::new(),
            capacity,
            simulation: Arc::default(),
            stream_trigger: None,
            startup_permit: None,
            registers: true,
            os: "linux",
            os_image: "Coracle simulated machine".to_owned(),
            kernel_version: "6.0.0-simulated".to_owned(),
        }
    }

    /// Describes this computer, except where a flag says otherwise.
    pub async fn detect(flags: MachineFlags, system: SystemInfo) -> anyhow::Result<Self> {
        let uname = rustix::system::uname();
        let host = uname.nodename().to_string_lossy();
        let name = flags.hostname_override.as_deref().unwrap_or(&host).trim().to_ascii_lowercase();
        if let Some(problem) = names::dns_subdomain(&name).into_iter().chain(names::label_value(&name)).next() {
            anyhow::bail!("{name:?} cannot name a node: {problem}. Choose a name with --hostname-override");
        }
        let (internal_ip, secondary_ip) = match flags.node_ip[..] {
            [] => (resolve_host(&host).await.unwrap_or(Ipv4Addr::LOCALHOST.into()), None),
            [ip] => (ip, None),
            [first, second] if first.is_ipv4() != second.is_ipv4() => (first, Some(second)),
            _ => anyhow::bail!("--node-ip takes one address, or an IPv4 address and an IPv6 address"),
        };

        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut capacity = cpu_and_memory(cores.try_into()?, system.memory_bytes.try_into()?);
        if let Ok(disk) = rustix::fs::statvfs("/") {
            let bytes = disk.f_blocks.saturating_mul(disk.f_frsize).try_into().unwrap_or(i64::MAX);
            capacity.insert("ephemeral-storage".to_owned(), Quantity::from_bytes(bytes));
        }
        Ok(Self {
            name,
            internal_ip,
            secondary_ip,
            external_ip: flags.node_external_ip.unwrap_or(internal_ip),
            zone: flags.zone,
            region: flags.region,
            instance_type: flags.instance_type,
            labels: flags.node_labels.into_iter().collect(),
            taints: flags.register_with_taints,
            capacity,
            simulation: Arc::default(),
            stream_trigger: None,
            startup_permit: None,
            registers: flags.register_node,
            os: if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS },
            os_image: system.os_image,
            kernel_version: uname.release().to_string_lossy().into_owned(),
        })
    }

    /// Returns the processor's architecture under the name that Go gives it.
    pub(crate) fn architecture(&self) -> &'static str {
        match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        }
    }

    /// Returns the labels that the agent sets whenever it starts, under their current and their beta names.
    pub(crate) fn standard_labels(&self) -> Labels {
        let pairs = [
            (["kubernetes.io/os", "beta.kubernetes.io/os"], Some(self.os)),
            (["kubernetes.io/arch", "beta.kubernetes.io/arch"], Some(self.architecture())),
            ([ZONE_LABEL, BETA_ZONE_LABEL], self.zone.as_deref()),
            ([REGION_LABEL, BETA_REGION_LABEL], self.region.as_deref()),
            (["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"], self.instance_type.as_deref()),
        ];
        let mut labels = Labels::from([(HOSTNAME_LABEL.to_owned(), self.name.clone())]);
        for (keys, value) in pairs {
            if let Some(value) = keys.iter().find_map(|key| self.labels.get(*key)).map(String::as_str).or(value) {
                labels.extend(keys.map(|key| (key.to_owned(), value.to_owned())));
            }
        }
        labels
    }
}

/// Resolves a host name to an IPv4 address that other machines can reach.
async fn resolve_host(host: &str) -> Option<IpAddr> {
    let addresses = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((host, 0))).await.ok()?.ok()?;
    addresses.map(|socket| socket.ip()).find(|ip| ip.is_ipv4() && !ip.is_loopback())
}

fn parse_address(text: &str) -> Result<IpAddr, &'static str> {
    let is_usable = |ip: &IpAddr| !ip.is_unspecified() && !ip.is_multicast();
    text.parse().ok().filter(is_usable).ok_or("expected the address of one machine, such as 192.168.1.10")
}

fn validate(what: &str, text: &str, check: names::Check) -> Result<String, String> {
    check(text).first().map_or_else(|| Ok(text.to_owned()), |problem| Err(format!("the {what} is invalid: {problem}")))
}

fn parse_label_value(text: &str) -> Result<String, String> {
    validate("value", text, names::label_value)
}

/// Parses one `KEY=VALUE` of `--node-labels`.
pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected a key and a value, such as disk=ssd")?;
    Ok((validate("key", key.trim(), names::qualified_name)?, parse_label_value(value.trim())?))
}

/// Parses one `KEY[=VALUE]:EFFECT` of `--register-with-taints`.
pub fn parse_taint(text: &str) -> Result<Taint, String> {
    let (pair, effect) = text.rsplit_once(':').unwrap_or((text, ""));
    let effect = serde_json::from_value(json!(effect))
        .map_err(|_| "expected it to end in :NoSchedule, :PreferNoSchedule or :NoExecute")?;
    let (key, value) = if pair.contains('=') { parse_label(pair)? } else { parse_label(&format!("{pair}="))? };
    Ok(Taint { key, value, effect, time_added: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taints_are_written_as_kubectl_takes_them() {
        for (text, expected) in [
            ("a=b:NoExecute", Some("a b NoExecute")),
            ("x.io/a:NoSchedule", Some("x.io/a  NoSchedule")),
            ("a=b", None),
            ("a=b:Never", None),
            ("=b:NoSchedule", None),
            ("a=b c:NoSchedule", None),
        ] {
            let parsed =
                parse_taint(text).ok().map(|taint| format!("{} {} {:?}", taint.key, taint.value, taint.effect));
            assert_eq!(parsed.as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn a_zone_given_as_a_label_gets_its_other_name_too() {
        let mut machine = Machine::simulated("n", Ipv4Addr::LOCALHOST.into());
        machine.labels.insert(BETA_ZONE_LABEL.to_owned(), "a".to_owned());
        let labels = machine.standard_labels();
        assert_eq!((labels[ZONE_LABEL].as_str(), labels.get(REGION_LABEL)), ("a", None));
    }
}
