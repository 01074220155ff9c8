//! Maps a Service to a program that listens on this host.

use std::net::SocketAddr;
use std::str::FromStr;

use super::backend::ServicePort;

/// The value of one `--webhook-service` flag, which maps a Service to a loopback address.
#[derive(Clone, Debug)]
pub struct ServiceMapping {
    namespace: String,
    name: String,
    /// The Service port that is mapped. `None` maps every port.
    port: Option<u16>,
    address: SocketAddr,
}

impl FromStr for ServiceMapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (service, address) = text.split_once('=')?;
            let (namespace, name) = service.split_once('/')?;
            let (name, port) = match name.split_once(':') {
                Some((name, port)) => (name, Some(port.parse().ok()?)),
                None => (name, None),
            };
            let mapping = Self { namespace: namespace.into(), name: name.into(), port, address: address.parse().ok()? };
            Some(mapping).filter(|mapping| !namespace.is_empty() && !name.is_empty() && mapping.address.port() != 0)
        };
        let mapping = parse().ok_or("expected NAMESPACE/NAME[:PORT]=IP:PORT, such as system/hook=127.0.0.1:9443")?;
        if mapping.address.ip().is_loopback() { Ok(mapping) } else { Err("the address must be a loopback address") }
    }
}

/// Returns the address that a Service's port is mapped to. A mapping of that one port comes before one of all ports,
/// and a later mapping before an earlier one.
pub(super) fn find(mappings: &[ServiceMapping], service: &ServicePort) -> Option<SocketAddr> {
    let of_service = |mapping: &&ServiceMapping| mapping.namespace == service.namespace && mapping.name == service.name;
    let with_port = |port| mappings.iter().filter(of_service).rfind(|mapping| mapping.port == port);
    with_port(Some(service.port)).or_else(|| with_port(None)).map(|mapping| mapping.address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_needs_a_service_and_a_loopback_address() {
        for good in ["a/b=127.0.0.1:1", "a/b:443=127.0.0.2:9443", "a/b=[::1]:9443"] {
            assert!(good.parse::<ServiceMapping>().is_ok(), "{good}");
        }
        for bad in ["", "b=127.0.0.1:1", "a/=127.0.0.1:1", "a/b:x=127.0.0.1:1", "a/b=localhost:1", "a/b=127.0.0.1"] {
            assert!(bad.parse::<ServiceMapping>().unwrap_err().contains("NAMESPACE/NAME"), "{bad}");
        }
        assert!("a/b=192.0.2.1:443".parse::<ServiceMapping>().unwrap_err().contains("loopback"));
    }

    #[test]
    fn a_mapping_of_one_port_comes_before_one_of_all_ports() {
        let mappings = ["a/b:8=127.0.0.1:2", "a/b=127.0.0.1:1"].map(|text| text.parse().unwrap());
        let mapped_port = |name: &str, port| {
            find(&mappings, &ServicePort { namespace: "a".into(), name: name.into(), port }).map(|found| found.port())
        };
        assert_eq!([mapped_port("b", 8), mapped_port("b", 443), mapped_port("c", 8)], [Some(2), Some(1), None]);
    }
}
