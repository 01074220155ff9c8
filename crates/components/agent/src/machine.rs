//! What sets one node apart from the others.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Labels, Quantity, names};
use coracle_objects::ResourceList;
use coracle_objects::node::{BETA_REGION_LABEL, BETA_ZONE_LABEL, HOSTNAME_LABEL, REGION_LABEL, Taint, ZONE_LABEL};
use serde_json::json;

use crate::Simulation;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "This node", about = None, long_about = None)]
pub struct MachineFlags {
    /// The node's name [default: the host's name]
    #[arg(long, value_name = "NAME")]
    hostname_override: Option<String>,
    /// The node's InternalIP [default: the address of the host's name]
    #[arg(long, value_name = "IP", value_parser = address)]
    node_ip: Option<IpAddr>,
    /// The node's ExternalIP [default: its InternalIP]
    #[arg(long, value_name = "IP", value_parser = address)]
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
    #[arg(long, value_parser = label_value)]
    zone: Option<String>,
    /// The value of the node's region labels
    #[arg(long, value_parser = label_value)]
    region: Option<String>,
    /// The value of the node's instance-type labels
    #[arg(long, value_name = "TYPE", value_parser = label_value)]
    instance_type: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub internal_ip: IpAddr,
    pub external_ip: IpAddr,
    pub zone: Option<String>,
    pub region: Option<String>,
    pub instance_type: Option<String>,
    /// Like `taints`, these apply only when the agent creates the node.
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub capacity: ResourceList,
    pub simulation: Arc<Simulation>,
    /// With this, the agent dials its stream for logs only once it is told to.
    pub summons: Option<Arc<tokio::sync::Notify>>,
    /// Held until the agent has listed its pods and tried to report its node.
    pub turn: Option<Arc<tokio::sync::OwnedSemaphorePermit>>,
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

fn capacity(cores: i64, bytes: i64) -> ResourceList {
    [("cpu".to_owned(), Quantity::from_units(cores)), ("memory".to_owned(), Quantity::from_bytes(bytes))].into()
}

impl Machine {
    /// A Linux machine with 4 cores and 8 GiB, whatever the host is.
    pub fn simulated(name: &str, ip: IpAddr) -> Self {
        let mut capacity = capacity(4, 8 << 30);
        capacity.insert("ephemeral-storage".to_owned(), Quantity::from_bytes(100 << 30));
        Self {
            name: name.to_owned(),
            internal_ip: ip,
            external_ip: ip,
            zone: None,
            region: None,
            instance_type: Some("simulated".to_owned()),
            labels: Labels::new(),
            taints: Vec::new(),
            capacity,
            simulation: Arc::default(),
            summons: None,
            turn: None,
            registers: true,
            os: "linux",
            os_image: "Coracle simulated machine".to_owned(),
            kernel_version: "6.0.0-simulated".to_owned(),
        }
    }

    /// The host, except where a flag says otherwise.
    pub async fn detect(flags: MachineFlags, system: SystemInfo) -> anyhow::Result<Self> {
        let uname = rustix::system::uname();
        let host = uname.nodename().to_string_lossy();
        let name = flags.hostname_override.as_deref().unwrap_or(&host).trim().to_ascii_lowercase();
        if let Some(why) = names::dns_subdomain(&name).into_iter().chain(names::label_value(&name)).next() {
            anyhow::bail!("{name:?} cannot name a node: {why}. Choose a name with --hostname-override");
        }
        let internal_ip = match flags.node_ip {
            Some(ip) => ip,
            None => address_of(&host).await.unwrap_or(Ipv4Addr::LOCALHOST.into()),
        };

        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut capacity = capacity(cores.try_into()?, system.memory_bytes.try_into()?);
        if let Ok(disk) = rustix::fs::statvfs("/") {
            let bytes = disk.f_blocks.saturating_mul(disk.f_frsize).try_into().unwrap_or(i64::MAX);
            capacity.insert("ephemeral-storage".to_owned(), Quantity::from_bytes(bytes));
        }
        Ok(Self {
            name,
            internal_ip,
            external_ip: flags.node_external_ip.unwrap_or(internal_ip),
            zone: flags.zone,
            region: flags.region,
            instance_type: flags.instance_type,
            labels: flags.node_labels.into_iter().collect(),
            taints: flags.register_with_taints,
            capacity,
            simulation: Arc::default(),
            summons: None,
            turn: None,
            registers: flags.register_node,
            os: if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS },
            os_image: system.os_image,
            kernel_version: uname.release().to_string_lossy().into_owned(),
        })
    }

    pub(crate) fn architecture(&self) -> &'static str {
        match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        }
    }

    /// The labels that the agent sets whenever it starts, under their current and their beta names.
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

async fn address_of(host: &str) -> Option<IpAddr> {
    let found = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((host, 0))).await.ok()?.ok()?;
    found.map(|socket| socket.ip()).find(|ip| ip.is_ipv4() && !ip.is_loopback())
}

fn address(text: &str) -> Result<IpAddr, &'static str> {
    let usable = |ip: &IpAddr| !ip.is_unspecified() && !ip.is_multicast();
    text.parse().ok().filter(usable).ok_or("expected the address of one machine, such as 192.168.1.10")
}

fn checked(what: &str, text: &str, check: names::Check) -> Result<String, String> {
    check(text).first().map_or_else(|| Ok(text.to_owned()), |why| Err(format!("the {what} is invalid: {why}")))
}

fn label_value(text: &str) -> Result<String, String> {
    checked("value", text, names::label_value)
}

/// Reads `KEY=VALUE`.
pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected a key and a value, such as disk=ssd")?;
    Ok((checked("key", key.trim(), names::qualified_name)?, label_value(value.trim())?))
}

/// Reads `KEY[=VALUE]:EFFECT`.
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
            let parsed = parse_taint(text).ok().map(|it| format!("{} {} {:?}", it.key, it.value, it.effect));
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
