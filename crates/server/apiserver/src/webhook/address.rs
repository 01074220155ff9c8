//! Resolves a webhook's `clientConfig` to a URL and a Service.

use std::time::Duration;

use coracle_api::Result;
use coracle_json::Value;
use http::Uri;

use crate::dialer::{Backend, ServicePort};

pub(super) const HTTPS_PORT: u16 = 443;

/// Where the requests for a Service's name go at present.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ServiceRoute {
    pub(super) service: ServicePort,
    pub(super) backend: Backend,
}

/// Returns the URL to post to. If the `clientConfig` names a Service, it also returns that Service.
pub(super) fn locate(config: &Value, timeout: Duration) -> Result<(Option<ServicePort>, String), String> {
    let (service, authority, path) = match (config["url"].as_str(), &config["service"]) {
        (Some(url), _) => {
            let (authority, path) = split_https_url(url).ok_or_else(|| format!("{url:?} is not an https URL"))?;
            (None, authority, path)
        }
        (None, Value::Null) => return Err("the clientConfig has neither a url nor a service".into()),
        (None, reference) => {
            let [namespace, name, path] =
                ["namespace", "name", "path"].map(|key| reference[key].as_str().unwrap_or_default().to_owned());
            let port = reference["port"].as_u64().and_then(|port| port.try_into().ok()).unwrap_or(HTTPS_PORT);
            let service = ServicePort { namespace, name, port };
            let authority = format!("{}:{port}", service.host());
            (Some(service), authority, path)
        }
    };
    Ok((service, format!("https://{authority}{}?timeout={}s", collapse_slashes(&path), timeout.as_secs())))
}

/// Splits an HTTPS URL into its authority and its path.
fn split_https_url(url: &str) -> Option<(String, String)> {
    let url: Uri = url.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("https"))?;
    Some((url.authority()?.to_string(), url.path().into()))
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
    fn a_client_config_gives_a_service_and_a_clean_url() {
        let service = |port| json!({"service": {"namespace": "a", "name": "b", "port": port}});
        for (config, port, url) in [
            (json!({"url": "https://[::1]:9//x//y/"}), None, "https://[::1]:9/x/y/?timeout=3s"),
            (json!({"url": "https://localhost"}), None, "https://localhost/?timeout=3s"),
            (service(443), Some(443), "https://b.a.svc:443/?timeout=3s"),
            (service(8), Some(8), "https://b.a.svc:8/?timeout=3s"),
        ] {
            let (service, found) = locate(&config, Duration::from_secs(3)).unwrap();
            assert_eq!((service.map(|service| service.port), &*found), (port, url));
        }
    }
}
