//! Maps a Service to a program that listens on this host, or to nothing that needs calling.

use std::net::SocketAddr;
use std::str::FromStr;

use coracle_api::names;
use parking_lot::RwLock;

use super::backend::ServicePort;

/// One port of a Service, or all of them: `NAMESPACE/NAME[:PORT]`.
#[derive(Clone, Debug)]
pub struct ServicePorts {
    namespace: String,
    name: String,
    /// `None` stands for every port.
    port: Option<u16>,
}

impl FromStr for ServicePorts {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (namespace, name) = text.split_once('/')?;
            let (name, port) = match name.split_once(':') {
                Some((name, port)) => (name, Some(port.parse().ok().filter(|port| *port != 0)?)),
                None => (name, None),
            };
            let is_valid = [namespace, name].iter().all(|part| names::dns_subdomain(part).is_empty());
            is_valid.then(|| Self { namespace: namespace.into(), name: name.into(), port })
        };
        parse().ok_or("expected NAMESPACE/NAME or NAMESPACE/NAME:PORT, such as system/hook")
    }
}

impl ServicePorts {
    /// Returns whether all of `other` is among these ports.
    fn contains(&self, other: &Self) -> bool {
        self.namespace == other.namespace && self.name == other.name && (self.port.is_none() || self.port == other.port)
    }
}

/// What answers the server's calls to a Service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServiceTarget {
    /// The program at this loopback address.
    Address(SocketAddr),
    /// Each admission webhook allows every request without being called. Any other call goes to the endpoints.
    AdmitAll,
}

impl ServiceTarget {
    /// Parses `IP:PORT`. Only a loopback address is allowed, because webhooks are sent every object, including Secrets.
    pub fn parse_address(text: &str) -> Result<Self, &'static str> {
        match text.parse().ok().filter(|address: &SocketAddr| address.port() != 0) {
            None => Err("expected IP:PORT, such as 127.0.0.1:9443"),
            Some(address) if address.ip().is_loopback() => Ok(Self::Address(address)),
            Some(_) => Err("the address must be a loopback address"),
        }
    }
}

/// One mapping. Its text form is the value of `--webhook-service`.
#[derive(Clone, Debug)]
pub struct ServiceMapping {
    service: ServicePorts,
    target: ServiceTarget,
}

impl FromStr for ServiceMapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('=').and_then(|(service, address)| Some((service.parse().ok()?, address)));
        let (service, address) =
            parts.ok_or("expected NAMESPACE/NAME[:PORT]=IP:PORT, such as system/hook=127.0.0.1:9443")?;
        Ok(Self { service, target: ServiceTarget::parse_address(address)? })
    }
}

/// The mappings of one server: those of its flags, and those that a test has made since. They are not stored.
#[derive(Debug)]
pub struct ServiceMappings(RwLock<Vec<ServiceMapping>>);

impl ServiceMappings {
    pub(crate) fn new(mappings: Vec<ServiceMapping>) -> Self {
        Self(RwLock::new(mappings))
    }

    /// Adds a mapping in place of the earlier ones of these ports.
    pub fn set(&self, service: ServicePorts, target: ServiceTarget) {
        let mut mappings = self.0.write();
        mappings.retain(|mapping| !service.contains(&mapping.service));
        mappings.push(ServiceMapping { service, target });
    }

    /// Removes the mappings of these ports, and returns whether there were any.
    pub fn remove(&self, service: &ServicePorts) -> bool {
        self.0.write().extract_if(.., |mapping| service.contains(&mapping.service)).count() > 0
    }

    /// Returns what a Service's port is mapped to. A mapping of that one port comes before one of all ports, and a later
    /// mapping before an earlier one.
    pub(crate) fn find(&self, ServicePort { namespace, name, port }: &ServicePort) -> Option<ServiceTarget> {
        let mappings = self.0.read();
        let with_port = |port| {
            mappings.iter().rfind(|ServiceMapping { service, .. }| {
                service.namespace == *namespace && service.name == *name && service.port == port
            })
        };
        with_port(Some(*port)).or_else(|| with_port(None)).map(|mapping| mapping.target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_needs_a_service_and_a_loopback_address() {
        for good in ["a/b=127.0.0.1:1", "a/b:443=127.0.0.2:9443", "a/b=[::1]:9443"] {
            assert!(good.parse::<ServiceMapping>().is_ok(), "{good}");
        }
        for (bad, expected) in [
            ("", "NAMESPACE/NAME"),
            ("b=127.0.0.1:1", "NAMESPACE/NAME"),
            ("a/=127.0.0.1:1", "NAMESPACE/NAME"),
            ("a/b/c=127.0.0.1:1", "NAMESPACE/NAME"),
            ("a/b:x=127.0.0.1:1", "NAMESPACE/NAME"),
            ("a/b=localhost:1", "IP:PORT"),
            ("a/b=127.0.0.1", "IP:PORT"),
            ("a/b=192.0.2.1:443", "loopback"),
        ] {
            assert!(bad.parse::<ServiceMapping>().unwrap_err().contains(expected), "{bad}");
        }
    }

    #[test]
    fn a_mapping_of_one_port_comes_before_one_of_all_ports_until_it_is_replaced() {
        let mappings = ["a/b:8=127.0.0.1:2", "a/b=127.0.0.1:1"].map(|text| text.parse().unwrap());
        let mappings = ServiceMappings::new(mappings.into());
        let find = |name: &str, port| mappings.find(&ServicePort { namespace: "a".into(), name: name.into(), port });
        let at = |port| Some(ServiceTarget::Address(([127, 0, 0, 1], port).into()));
        assert_eq!([find("b", 8), find("b", 443), find("c", 8)], [at(2), at(1), None]);

        let service: ServicePorts = "a/b".parse().unwrap();
        mappings.set(service.clone(), ServiceTarget::AdmitAll);
        assert_eq!([find("b", 8), find("b", 443)], [Some(ServiceTarget::AdmitAll); 2]);
        assert_eq!([mappings.remove(&service), mappings.remove(&service)], [true, false]);
        assert_eq!(find("b", 8), None);
    }
}
