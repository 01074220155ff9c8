//! Where a `clientConfig` points.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use coracle_json::Value;
use http::Uri;

const HTTPS_PORT: u16 = 443;

/// One `--webhook-service`: the loopback address that stands for a Service.
#[derive(Clone, Debug)]
pub struct ServiceMapping {
    namespace: String,
    name: String,
    /// Without one, it stands for every port.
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

/// Whom to dial, and the name that their certificate must bear.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Peer {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) tls_name: String,
}

/// The peer, and the URL to ask it for.
pub(super) fn locate(config: &Value, services: &[ServiceMapping], timeout: Duration) -> Result<(Peer, String), String> {
    let (peer, authority, path) = match (config["url"].as_str(), &config["service"]) {
        (Some(url), _) => by_url(url).ok_or_else(|| format!("{url:?} is not an https URL"))?,
        (None, Value::Null) => return Err("the clientConfig has neither a url nor a service".into()),
        (None, service) => by_service(service, services)?,
    };
    Ok((peer, format!("https://{authority}{}?timeout={}s", clean(&path), timeout.as_secs())))
}

fn by_url(url: &str) -> Option<(Peer, String, String)> {
    let url: Uri = url.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("https"))?;
    let host = url.host()?.trim_matches(['[', ']']);
    let peer = Peer { host: host.into(), port: url.port_u16().unwrap_or(HTTPS_PORT), tls_name: host.into() };
    Some((peer, url.authority()?.to_string(), url.path().into()))
}

fn by_service(service: &Value, services: &[ServiceMapping]) -> Result<(Peer, String, String), String> {
    let [namespace, name, path] = ["namespace", "name", "path"].map(|key| service[key].as_str().unwrap_or_default());
    let port = service["port"].as_u64().and_then(|port| port.try_into().ok()).unwrap_or(HTTPS_PORT);
    let find = |port| services.iter().rfind(|to| to.namespace == namespace && to.name == name && to.port == port);
    let Some(ServiceMapping { address, .. }) = find(Some(port)).or_else(|| find(None)) else {
        return Err(format!(
            "service {name:?} has no address that Coracle can reach; run the webhook on this host and start the \
             server with --webhook-service {namespace}/{name}:{port}=127.0.0.1:PORT"
        ));
    };
    let tls_name = format!("{name}.{namespace}.svc");
    let authority = format!("{tls_name}:{port}");
    Ok((Peer { host: address.ip().to_string(), port: address.port(), tls_name }, authority, path.into()))
}

/// Without doubled slashes, which envtest writes. A last slash stays.
fn clean(path: &str) -> String {
    let mut cleaned = String::from("/");
    for character in path.chars() {
        if character != '/' || !cleaned.ends_with('/') {
            cleaned.push(character);
        }
    }
    cleaned
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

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
    fn a_client_config_gives_a_peer_and_a_clean_url() {
        let services = ["a/b:8=127.0.0.1:2", "a/b=127.0.0.1:1"].map(|text| text.parse().unwrap());
        let locate = |config| locate(&config, &services, Duration::from_secs(3));
        let service = |port| json!({"service": {"namespace": "a", "name": "b", "port": port}});
        for (config, dialled, url) in [
            (json!({"url": "https://[::1]:9//x//y/"}), ("::1", 9), "https://[::1]:9/x/y/?timeout=3s"),
            (json!({"url": "https://localhost"}), ("localhost", 443), "https://localhost/?timeout=3s"),
            (service(443), ("127.0.0.1", 1), "https://b.a.svc:443/?timeout=3s"),
            (service(8), ("127.0.0.1", 2), "https://b.a.svc:8/?timeout=3s"),
        ] {
            let (peer, found) = locate(config).unwrap();
            assert_eq!(((&*peer.host, peer.port), &*found), (dialled, url));
        }
        let unmapped = locate(json!({"service": {"namespace": "a", "name": "c"}})).unwrap_err();
        assert!(unmapped.contains("--webhook-service a/c:443="), "{unmapped}");
    }
}
