//! Pulling images, with the credentials in a pod's `imagePullSecrets`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bollard::auth::DockerCredentials;
use bollard::query_parameters::CreateImageOptions;
use futures::TryStreamExt;
use serde::Deserialize;

use super::data::Kind;
use super::engine::plain;
use super::manifest::Reference;
use super::tenant::Guest;

const HUB: &str = "docker.io";

/// Whether the text can stand in a path of Docker's API. Docker checks the rest of its grammar.
pub(super) fn is_name(image: &str) -> bool {
    image.chars().all(|it| it.is_ascii_alphanumeric() || "._-/:@".contains(it))
        && image.split('/').all(|part| part.starts_with(|first: char| first.is_ascii_alphanumeric()))
}

/// Asked for a name alone, Docker would pull every tag.
fn tagged(image: &str) -> String {
    let has_version = image.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
    if has_version { image.to_owned() } else { format!("{image}:latest") }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    username: Option<String>,
    password: Option<String>,
    auth: String,
}

/// The logins of a Docker configuration file that are for this image, the most specific first.
fn logins(file: &[u8], image: &str) -> Vec<DockerCredentials> {
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let mut file: serde_json::Value = serde_json::from_slice(file).unwrap_or_default();
    let entries = file.get_mut("auths").map(serde_json::Value::take).unwrap_or(file);
    let entries: BTreeMap<String, Login> = serde_json::from_value(entries).unwrap_or_default();
    let names_host = image.split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost");
    let image = if names_host { image.to_owned() } else { format!("{HUB}/{image}") };
    let covers = |place: &str| {
        let place = place.rsplit("://").next().unwrap_or(place).trim_end_matches('/');
        let place = place.trim_end_matches("/v1").trim_end_matches("/v2").replace("index.docker.io", HUB);
        let rest = image.strip_prefix(&place);
        rest.is_some_and(|rest| {
            rest.starts_with('/') || place.contains('/') && (rest.is_empty() || rest.starts_with([':', '@']))
        })
    };
    let credentials = |(_, login): (String, Login)| {
        let pair = BASE64_STANDARD.decode(login.auth).ok().and_then(|pair| String::from_utf8(pair).ok());
        let (name, word) = pair.as_ref().and_then(|pair| pair.split_once(':')).unzip();
        let (username, password) = (name.map(Into::into).or(login.username), word.map(Into::into).or(login.password));
        DockerCredentials { username, password, ..Default::default() }
    };
    entries.into_iter().rev().filter(|(place, _)| covers(place)).map(credentials).collect()
}

impl Guest {
    pub(super) async fn pull(&self, image: &str) -> anyhow::Result<()> {
        let mut all = Vec::new();
        for secret in self.manifest.image_pull_secrets.iter().filter(|secret| !secret.name.is_empty()) {
            let from = Reference { optional: true, ..secret.clone() };
            let data = Kind::Secret.read(&self.shared.client, &self.key.namespace, &from).await?.values;
            let files = [".dockerconfigjson", ".dockercfg"].into_iter().filter_map(|key| data.get(key));
            all.extend(files.flat_map(|file| logins(file, image)));
        }
        let mut all = all.into_iter();
        loop {
            let options = CreateImageOptions { from_image: Some(tagged(image)), ..Default::default() };
            let progress = self.shared.engine.api.create_image(Some(options), None, all.next());
            let pulled = progress.try_for_each(|_| std::future::ready(Ok(()))).await;
            if pulled.is_ok() || all.len() == 0 {
                return pulled.map_err(plain);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let file = br#"{"auths": {
            "https://index.docker.io/v1/": {"auth": "aHViOmE6Yg=="},
            "r.test": {"username": "host"},
            "r.test/team": {"username": "team"}
        }}"#;
        for (image, expected) in [
            ("team/web", &["hub"][..]),
            ("r.test/team/web:1", &["team", "host"]),
            ("r.test/teammate", &["host"]),
            ("r.test.other.test/web", &[]),
            ("r.test:5000/web", &[]),
        ] {
            let users: Vec<_> = logins(file, image).into_iter().filter_map(|login| login.username).collect();
            assert_eq!(users, expected, "{image}");
        }
    }

    #[test]
    fn a_name_gets_a_tag_and_cannot_leave_its_path() {
        assert_eq!(["r.test:5000/web", "web:2"].map(tagged), ["r.test:5000/web:latest", "web:2"]);
        assert!(is_name("r.test:5000/a_b/web@sha256:00"));
        assert!(!["../containers/x", "a/../b", "web?all=1", "web 2", ""].into_iter().any(is_name));
    }
}
