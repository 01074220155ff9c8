//! Reads and writes kubeconfig files. The entry point is [`Kubeconfig`].
//!
//! This crate only handles the file. It opens no connection, and knows neither TLS nor command-line flags.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

/// How to reach one server as one user.
#[derive(Clone, PartialEq, Eq)]
pub struct Kubeconfig {
    /// The API server's URL, such as `https://127.0.0.1:6443`.
    pub server: String,
    /// The certificate authority, in PEM.
    pub authority: Vec<u8>,
    /// The name of the user's entry in the file.
    pub user: String,
    /// The user's bearer token.
    pub token: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    current_context: String,
    contexts: Vec<Named<ContextEntry>>,
    clusters: Vec<Named<Cluster>>,
    users: Vec<Named<User>>,
}

#[derive(Deserialize)]
struct Named<T> {
    name: String,
    #[serde(alias = "context", alias = "cluster", alias = "user")]
    value: T,
}

#[derive(Deserialize)]
struct ContextEntry {
    cluster: String,
    user: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    server: String,
    certificate_authority: Option<PathBuf>,
    certificate_authority_data: Option<String>,
}

#[derive(Deserialize)]
struct User {
    token: Option<String>,
}

fn find<T>(entries: Vec<Named<T>>, what: &str, name: &str) -> anyhow::Result<T> {
    let entry = entries.into_iter().find(|entry| entry.name == name);
    entry.map(|entry| entry.value).with_context(|| format!("it has no {what} named {name:?}"))
}

impl Kubeconfig {
    /// Reads the current context of a file.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::current_context(path).with_context(|| format!("cannot use the kubeconfig {}", path.display()))
    }

    fn current_context(path: &Path) -> anyhow::Result<Self> {
        // Parse errors must not quote the file, because that could put a token in a log.
        let options = serde_saphyr::options! { with_snippet: false };
        let file: File = serde_saphyr::from_slice_with_options(&fs::read(path)?, options)?;
        let context = find(file.contexts, "context", &file.current_context)?;
        let cluster = find(file.clusters, "cluster", &context.cluster)?;
        let authority = match (cluster.certificate_authority_data, cluster.certificate_authority) {
            (Some(data), _) => BASE64_STANDARD.decode(data).context("certificate-authority-data is not base64")?,
            (None, Some(file)) => {
                let file = path.with_file_name("").join(file);
                fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?
            }
            (None, None) => anyhow::bail!("cluster {:?} has no certificate authority", context.cluster),
        };
        let token = find(file.users, "user", &context.user)?.token;
        let token = token.with_context(|| format!("user {:?} has no token", context.user))?;
        Ok(Self { server: cluster.server, authority, user: context.user, token })
    }

    /// Returns the text of a kubeconfig file with this as its only context.
    pub fn to_yaml(&self) -> String {
        let [server, user, token] =
            [&self.server, &self.user, &self.token].map(|text| serde_json::Value::from(&**text));
        let authority = BASE64_STANDARD.encode(&self.authority);
        format!(
            "\
apiVersion: v1
kind: Config
current-context: coracle
clusters:
- name: coracle
  cluster:
    server: {server}
    certificate-authority-data: {authority}
users:
- name: {user}
  user:
    token: {token}
contexts:
- name: coracle
  context:
    cluster: coracle
    user: {user}
"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Kubeconfig {
        Kubeconfig {
            server: "https://127.0.0.1:1".into(),
            authority: b"pem".to_vec(),
            user: "system:a".into(),
            token: "secret".into(),
        }
    }

    fn read(text: &str) -> anyhow::Result<Kubeconfig> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, text)?;
        Kubeconfig::read(file.path())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = sample().to_yaml();
        for text in [clean.clone(), clean.replace('\n', "\r\n"), format!("\u{feff}# mine\n---\n{clean}")] {
            assert!(read(&text).unwrap() == sample());
        }
    }

    #[test]
    fn an_error_names_the_cause_and_never_the_token() {
        let error = |text: String| format!("{:#}", read(&text).err().unwrap());
        assert!(
            error(sample().to_yaml().replace("current-context: coracle", "current-context: x"))
                .contains("no context named \"x\"")
        );
        assert!(!error(sample().to_yaml().replace("contexts:", "  }")).contains("secret"));
    }
}
