//! Resolves a webhook's `clientConfig` to a URL and an address.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use coracle_api::Result;
use coracle_json::Value;
use http::Uri;

pub(super) const HTTPS_PORT: u16 = 443;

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

/// The address to dial for a Service's host and port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ServiceRoute {
    /// The Service's DNS name, `NAME.NAMESPACE.svc`.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) address: SocketAddr,
}

/// Returns the URL to post to. If the `clientConfig` names a Service, it also returns the route to that Service.
pub(super) fn locate(
    config: &Value,
    services: &[ServiceMapping],
    timeout: Duration,
) -> Result<(Option<ServiceRoute>, String), String> {
    let (route, authority, path) = match (config["url"].as_str(), &config["service"]) {
        (Some(url), _) => {
            let (authority, path) = split_https_url(url).ok_or_else(|| format!("{url:?} is not an https URL"))?;
            (None, authority, path)
        }
        (None, Value::Null) => return Err("the clientConfig has neither a url nor a service".into()),
        (None, service) => {
            let route = service_route(service, services)?;
            let authority = format!("{}:{}", route.host, route.port);
            (Some(route), authority, service["path"].as_str().unwrap_or_default().to_owned())
        }
    };
    Ok((route, format!("https://{authority}{}?timeout={}s", collapse_slashes(&path), timeout.as_secs())))
}

/// Splits an HTTPS URL into its authority and its path.
fn split_https_url(url: &str) -> Option<(String, String)> {
    let url: Uri = url.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("https"))?;
    Some((url.authority()?.to_string(), url.path().into()))
}

fn service_route(service: &Value, services: &[ServiceMapping]) -> Result<ServiceRoute, String> {
    let [namespace, name] = ["namespace", "name"].map(|key| service[key].as_str().unwrap_or_default());
    let port = service["port"].as_u64().and_then(|port| port.try_into().ok()).unwrap_or(HTTPS_PORT);
    let find = |port| {
        services.iter().rfind(|mapping| mapping.namespace == namespace && mapping.name == name && mapping.port == port)
    };
    let Some(ServiceMapping { address, .. }) = find(Some(port)).or_else(|| find(None)) else {
        return Err(format!(
            "service {name:?} has no address that Coracle can reach; run the webhook on this host and start the \
             server with --webhook-service {namespace}/{name}:{port}=127.0.0.1:PORT"
        ));
    };
    Ok(ServiceRoute { host: format!("{name}.{namespace}.svc"), port, address: *address })
}

/// Resolves a `Location` header against `base`, as RFC 3986 specifies. Returns `None` unless the result is an HTTP or
/// HTTPS URL.
pub(super) fn resolve(base: &Uri, location: &str) -> Option<Uri> {
    let scheme = base.scheme_str()?;
    let origin = format!("{scheme}://{}", base.authority()?);
    let location = location.split('#').next()?;
    let has_scheme = location.split(['/', '?']).next()?.contains(':');
    let absolute = match location.as_bytes() {
        _ if has_scheme => location.to_owned(),
        [b'/', b'/', ..] => format!("{scheme}:{location}"),
        [b'/', ..] => format!("{origin}{location}"),
        [] | [b'?', ..] => format!("{origin}{}{location}", base.path()),
        _ => format!("{origin}{}/{location}", base.path().rsplit_once('/')?.0),
    };
    let url: Uri = absolute.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")))?;
    let mut segments = Vec::new();
    for segment in url.path().split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("{}://{}/{}{query}", url.scheme_str()?, url.authority()?, segments.join("/")).parse().ok()
}

/// Collapses repeated slashes, which envtest puts in its webhook paths. A trailing slash is kept.
fn collapse_slashes(path: &str) -> String {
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
    fn a_location_is_resolved_against_the_url_that_gave_it() {
        let base = Uri::from_static("https://a:1/b/c?timeout=3s");
        for (location, resolved) in [
            ("/d?e=http://f", Some("https://a:1/d?e=http://f")),
            ("d/", Some("https://a:1/b/d/")),
            ("../../d#e", Some("https://a:1/d")),
            ("?d", Some("https://a:1/b/c?d")),
            ("//d", Some("https://d/")),
            ("http://[::1]:2/d", Some("http://[::1]:2/d")),
            ("ftp://d/", None),
            ("d:1", None),
        ] {
            assert_eq!(resolve(&base, location).map(|url| url.to_string()).as_deref(), resolved, "{location}");
        }
    }

    #[test]
    fn a_client_config_gives_a_route_and_a_clean_url() {
        let services = ["a/b:8=127.0.0.1:2", "a/b=127.0.0.1:1"].map(|text| text.parse().unwrap());
        let locate = |config| locate(&config, &services, Duration::from_secs(3));
        let service = |port| json!({"service": {"namespace": "a", "name": "b", "port": port}});
        for (config, dialled, url) in [
            (json!({"url": "https://[::1]:9//x//y/"}), None, "https://[::1]:9/x/y/?timeout=3s"),
            (json!({"url": "https://localhost"}), None, "https://localhost/?timeout=3s"),
            (service(443), Some(1), "https://b.a.svc:443/?timeout=3s"),
            (service(8), Some(2), "https://b.a.svc:8/?timeout=3s"),
        ] {
            let (route, found) = locate(config).unwrap();
            assert_eq!((route.map(|route| route.address.port()), &*found), (dialled, url));
        }
        let unmapped = locate(json!({"service": {"namespace": "a", "name": "c"}})).unwrap_err();
        assert!(unmapped.contains("--webhook-service a/c:443="), "{unmapped}");
    }
}
