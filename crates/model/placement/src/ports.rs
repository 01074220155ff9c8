//! Detects conflicts between the host ports of pods.

use coracle_objects::pod::PodSpec;

/// The host ports of one pod, or of several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostPorts(Vec<HostPort>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct HostPort {
    number: i32,
    protocol: String,
    /// The host IP, or `None` if the port is opened on every address.
    address: Option<String>,
}

impl HostPorts {
    pub(crate) fn of(pod: &PodSpec) -> Self {
        let long_running = pod.init_containers.iter().filter(|each| each.is_sidecar()).chain(&pod.containers);
        let ports = long_running.flat_map(|each| &each.ports).filter(|port| port.host_port > 0).map(|port| HostPort {
            number: port.host_port,
            protocol: if port.protocol.is_empty() { "TCP".to_owned() } else { port.protocol.clone() },
            address: Some(port.host_ip.clone()).filter(|address| !matches!(address.as_str(), "" | "0.0.0.0")),
        });
        Self(ports.collect())
    }

    /// Returns whether both use the same port and protocol on overlapping addresses.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let conflicts = |a: &HostPort, b: &HostPort| {
            (a.number, &a.protocol) == (b.number, &b.protocol)
                && (a.address.is_none() || b.address.is_none() || a.address == b.address)
        };
        other.0.iter().any(|theirs| self.0.iter().any(|ours| conflicts(ours, theirs)))
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    pub(crate) fn remove(&mut self, other: &Self) {
        for port in &other.0 {
            if let Some(at) = self.0.iter().position(|each| each == port) {
                self.0.swap_remove(at);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    #[test]
    fn ports_conflict_on_one_protocol_and_an_overlapping_address() {
        let pod = |(port, protocol, address): (i32, &str, &str)| {
            let ports = json!([{"hostPort": port, "protocol": protocol, "hostIP": address}]);
            HostPorts::of(&parse(json!({"containers": [{"ports": ports}]})))
        };
        for (a, b, conflict) in [
            ((80, "TCP", ""), (80, "", "10.0.0.1"), true),
            ((80, "TCP", "10.0.0.1"), (80, "TCP", "0.0.0.0"), true),
            ((80, "TCP", "10.0.0.1"), (80, "TCP", "10.0.0.2"), false),
            ((80, "TCP", ""), (80, "UDP", ""), false),
            ((80, "TCP", ""), (81, "TCP", ""), false),
            ((0, "TCP", ""), (0, "TCP", ""), false),
        ] {
            assert_eq!(pod(a).conflicts_with(&pod(b)), conflict, "{a:?} {b:?}");
        }
    }
}
