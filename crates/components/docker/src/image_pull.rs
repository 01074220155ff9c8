//! Pulls images, with the credentials in a pod's `imagePullSecrets`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bollard::auth::DockerCredentials;
use bollard::query_parameters::CreateImageOptions;
use futures::TryStreamExt;
use serde::Deserialize;

use crate::config_data::ConfigKind;
use crate::engine::error_message;
use crate::pod_sandbox::PodSandbox;
use crate::pod_spec::ConfigReference;

const DOCKER_HUB: &str = "docker.io";

/// Returns whether the image's name is safe in a URL path of Docker's API. Docker checks the rest of its grammar.
pub(crate) fn is_valid_name(image: &str) -> bool {
    image.chars().all(|character| character.is_ascii_alphanumeric() || "._-/:@".contains(character))
        && image.split('/').all(|part| part.starts_with(|first: char| first.is_ascii_alphanumeric()))
}

/// Adds `:latest` to a name without a tag or a digest. Docker would otherwise pull every tag.
fn with_default_tag(image: &str) -> String {
    let has_version = image.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
    if has_version { image.to_owned() } else { format!("{image}:latest") }
}

/// One entry of a Docker configuration file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AuthEntry {
    username: Option<String>,
    password: Option<String>,
    auth: String,
}

/// Returns the credentials in a Docker configuration file that apply to this image, the most specific first.
fn matching_credentials(file: &[u8], image: &str) -> Vec<DockerCredentials> {
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let mut file: serde_json::Value = serde_json::from_slice(file).unwrap_or_default();
    let entries = file.get_mut("auths").map(serde_json::Value::take).unwrap_or(file);
    let entries: BTreeMap<String, AuthEntry> = serde_json::from_value(entries).unwrap_or_default();
    let first = image.split_once('/').map(|(first, _)| first);
    let names_host = first.is_some_and(|host| host.contains(['.', ':']) || host == "localhost");
    let image = if names_host { image.to_owned() } else { format!("{DOCKER_HUB}/{image}") };
    let credentials = |(_, entry): (_, AuthEntry)| {
        let pair = BASE64_STANDARD.decode(entry.auth).ok().and_then(|pair| String::from_utf8(pair).ok());
        let (name, secret) = pair.as_ref().and_then(|pair| pair.split_once(':')).unzip();
        let username = name.map(Into::into).or(entry.username);
        let password = secret.map(Into::into).or(entry.password);
        DockerCredentials { username, password, ..Default::default() }
    };
    let entries = entries.into_iter().map(|(key, entry)| (location(&key), entry));
    let mut matching: Vec<_> = entries.filter(|(key, _)| key_matches(key, &location(&image))).collect();
    matching.sort_by(|(first, _), (second, _)| second.cmp(first));
    matching.into_iter().map(credentials).collect()
}

/// Returns the host and the path of an image, or of a key in a Docker configuration file.
fn location(text: &str) -> (String, String) {
    let text = text.rsplit("://").next().unwrap_or(text);
    let (host, path) = text.split_once('/').unwrap_or((text, ""));
    let host = if host == "index.docker.io" { DOCKER_HUB } else { host };
    (host.to_owned(), path.to_owned())
}

/// Returns whether a key of the file applies to an image. As in the kubelet, a `*` stands for any text within one label
/// of the host, and the key's path is a prefix.
fn key_matches((pattern, prefix): &(String, String), (host, path): &(String, String)) -> bool {
    let (pattern, wanted_port) = pattern.split_once(':').unwrap_or((pattern, ""));
    let (host, port) = host.split_once(':').unwrap_or((host, ""));
    let prefix = match prefix.split_once('/').unwrap_or((prefix, "")) {
        ("v1" | "v2", rest) => rest,
        _ => prefix,
    };
    wanted_port == port
        && path.starts_with(prefix)
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(|(pattern, label)| matches_glob(pattern, label))
}

fn matches_glob(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between.is_some_and(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1)).is_some())
}

/// Pulls the image with each matching credential in turn, or anonymously if there is none.
pub(crate) async fn pull(sandbox: &PodSandbox, image: &str) -> anyhow::Result<()> {
    let mut credentials = Vec::new();
    for secret in sandbox.pod_spec.image_pull_secrets.iter().filter(|secret| !secret.name.is_empty()) {
        let reference = ConfigReference { optional: true, ..secret.clone() };
        let data =
            ConfigKind::Secret.read(&sandbox.node_state.client, &sandbox.key.namespace, &reference).await?.values;
        let files = [".dockerconfigjson", ".dockercfg"].into_iter().filter_map(|key| data.get(key));
        credentials.extend(files.flat_map(|file| matching_credentials(file, image)));
    }
    let mut credentials = credentials.into_iter();
    loop {
        let options = CreateImageOptions { from_image: Some(with_default_tag(image)), ..Default::default() };
        let progress = sandbox.node_state.engine.api.create_image(Some(options), None, credentials.next());
        let pulled = progress.try_for_each(|_| std::future::ready(Ok(()))).await;
        if pulled.is_ok() || credentials.len() == 0 {
            return pulled.map_err(error_message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_goes_only_to_its_own_registry() {
        let file = br#"{"auths": {
            "https://index.docker.io/v1/": {"auth": "aHViOmE6Yg=="},
            "r.test": {"username": "host"},
            "r.test/team": {"username": "team"},
            "https://*.w.test/v2/": {"username": "any"},
            "eu-*.w.test": {"username": "eu"},
            "*.*.test:5000": {"username": "port"}
        }}"#;
        for (image, expected) in [
            ("team/web", &["hub"][..]),
            ("r.test/team/web:1", &["team", "host"]),
            ("r.test/teammate", &["team", "host"]),
            ("r.test/other", &["host"]),
            ("index.docker.io/team/web", &["hub"]),
            ("eu-1.w.test/web", &["eu", "any"]),
            ("us-1.w.test/web", &["any"]),
            ("us-1.w.test:5000/web", &["port"]),
            ("w.test/web", &[]),
            ("a.b.w.test/web", &[]),
            ("a.w.test.other.test/web", &[]),
            ("r.test.other.test/web", &[]),
            ("r.test:5000/web", &[]),
        ] {
            let users: Vec<_> =
                matching_credentials(file, image).into_iter().filter_map(|entry| entry.username).collect();
            assert_eq!(users, expected, "{image}");
        }
    }

    #[test]
    fn a_name_gets_a_tag_and_cannot_leave_its_path() {
        assert_eq!(["r.test:5000/web", "web:2"].map(with_default_tag), ["r.test:5000/web:latest", "web:2"]);
        assert!(is_valid_name("r.test:5000/a_b/web@sha256:00"));
        assert!(!["../containers/x", "a/../b", "web?all=1", "web 2", ""].into_iter().any(is_valid_name));
    }
}
