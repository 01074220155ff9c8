//! The settings of an API server that shares its cluster with others.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::ensure;
use coracle_api::Result;
use coracle_store::SharedStorage;
use http::uri::Authority;

/// Where the shared cluster is stored, and where the other servers reach this one.
#[derive(Clone, Debug)]
pub struct ReplicationConfig {
    /// The back end that all of the servers use.
    pub storage: Arc<dyn SharedStorage>,
    /// The value of `--advertise-address`. The default is the address that the server listens on.
    pub advertise_address: Option<AdvertiseAddress>,
}

impl ReplicationConfig {
    /// Returns the host for this server's certificate, and the `HOST:PORT` that the other servers connect to.
    pub(crate) fn advertised(&self, listening: SocketAddr) -> anyhow::Result<(String, String)> {
        let Some(AdvertiseAddress(given)) = &self.advertise_address else {
            let ip = listening.ip();
            ensure!(!ip.is_unspecified(), "with --bind-address {ip}, the other servers need --advertise-address");
            return Ok((ip.to_string(), listening.to_string()));
        };
        let host = given.host();
        let port = given.port_u16().unwrap_or(listening.port());
        Ok((host.trim_matches(['[', ']']).to_owned(), format!("{host}:{port}")))
    }
}

/// A host name or an IP address, with an optional port.
#[derive(Clone, Debug)]
pub struct AdvertiseAddress(Authority);

impl FromStr for AdvertiseAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bracketed = if let Ok(IpAddr::V6(ip)) = text.parse() { format!("[{ip}]") } else { text.to_owned() };
        // `Authority` also accepts a user name and a port that is out of range, which this comparison rules out.
        let is_host_and_port = |parsed: &Authority| match parsed.port_u16() {
            Some(port) => port != 0 && bracketed == format!("{}:{port}", parsed.host()),
            None => bracketed == parsed.host(),
        };
        match bracketed.parse::<Authority>() {
            Ok(parsed) if !parsed.host().is_empty() && is_host_and_port(&parsed) => Ok(Self(parsed)),
            _ => Err("expected a host name or an IP address, and perhaps a port"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_with_an_optional_port() {
        for (text, expected) in
            [("api1", "api1"), ("10.0.0.1:443", "10.0.0.1:443"), ("::1", "[::1]"), ("[::1]:1", "[::1]:1")]
        {
            assert_eq!(text.parse::<AdvertiseAddress>().unwrap().0, expected);
        }
        for text in ["", ":1", "https://api1", "api1:0", "api1:99999", "me@api1", "api1/"] {
            assert!(text.parse::<AdvertiseAddress>().is_err(), "{text}");
        }
    }
}
