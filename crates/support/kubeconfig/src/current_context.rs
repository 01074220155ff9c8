//! Parses a kubeconfig file, and picks out the cluster and the user of its current context.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

/// The cluster and the user that a kubeconfig's `current-context` names.
///
/// A file that they refer to is read only when it is asked for, so a missing one fails only a program that needs it.
pub struct CurrentContext {
    /// The kubeconfig's folder, against which relative paths are resolved.
    dir: PathBuf,
    names: ContextEntry,
    cluster: Cluster,
    user: User,
}

/// A user's TLS credentials.
pub struct ClientCertificate {
    /// The certificate and its intermediates, in PEM.
    pub chain: Vec<u8>,
    /// The private key, in PEM.
    pub key: Vec<u8>,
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

/// The fields have defaults, so that an incomplete context that is not the current one does no harm.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ContextEntry {
    cluster: String,
    user: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    server: String,
    tls_server_name: Option<String>,
    certificate_authority: Option<PathBuf>,
    certificate_authority_data: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct User {
    token: Option<String>,
    #[serde(rename = "tokenFile")]
    token_file: Option<PathBuf>,
    client_certificate: Option<PathBuf>,
    client_certificate_data: Option<String>,
    client_key: Option<PathBuf>,
    client_key_data: Option<String>,
}

/// Parses the file's first YAML document. No error may quote a value, because that could put a token in a log.
fn parse_file(text: &str) -> anyhow::Result<File> {
    let documents = coracle_schema::text::documents(text.trim_start_matches('\u{feff}'));
    let documents = documents.map_err(|(line, error)| anyhow!("line {line}: {error}"))?;
    let value = serde_json::to_value(&documents.first().context("it is empty")?.value)?;
    serde_json::from_value(value).map_err(|error| match error.to_string() {
        message if message.starts_with("missing field") => anyhow!(message),
        // serde's other messages start with the value that it found, and end with what it expected.
        message => {
            anyhow!("a field has the wrong type: expected {}", message.rsplit(", expected ").next().unwrap_or_default())
        }
    })
}

fn find<T>(entries: Vec<Named<T>>, noun: &str, name: &str) -> anyhow::Result<T> {
    let entry = entries.into_iter().find(|entry| entry.name == name);
    entry.map(|entry| entry.value).with_context(|| format!("it has no {noun} named {name:?}"))
}

impl CurrentContext {
    /// Reads a kubeconfig and passes its current context to `convert`. An error of either step names the file.
    pub fn read_with<T>(path: &Path, convert: impl FnOnce(&Self) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let converted = Self::parse(path).and_then(|context| convert(&context));
        converted.with_context(|| format!("cannot use the kubeconfig {}", path.display()))
    }

    fn parse(path: &Path) -> anyhow::Result<Self> {
        let file = parse_file(&fs::read_to_string(path)?)?;
        let names = find(file.contexts, "context", &file.current_context)?;
        let cluster = find(file.clusters, "cluster", &names.cluster)?;
        let user = find(file.users, "user", &names.user)?;
        Ok(Self { dir: path.with_file_name(""), names, cluster, user })
    }

    /// The API server's URL.
    pub fn server(&self) -> &str {
        &self.cluster.server
    }

    /// The name to expect in the server's certificate, if it is not the URL's host.
    pub fn tls_server_name(&self) -> Option<&str> {
        self.cluster.tls_server_name.as_deref()
    }

    /// The name of the user's entry.
    pub fn user_name(&self) -> &str {
        &self.names.user
    }

    /// Returns the cluster's certificate authority, in PEM. A cluster without one is an error.
    pub fn certificate_authority(&self) -> anyhow::Result<Vec<u8>> {
        let Cluster { certificate_authority: file, certificate_authority_data: data, .. } = &self.cluster;
        let authority = self.data_or_file("certificate-authority", data, file)?;
        authority.with_context(|| format!("cluster {:?} has no certificate authority", self.names.cluster))
    }

    /// Returns the user's bearer token, from `token` or else from `tokenFile`.
    pub fn token(&self) -> anyhow::Result<Option<String>> {
        match (&self.user.token, &self.user.token_file) {
            (None, Some(file)) => Ok(Some(String::from_utf8_lossy(&self.read_file(file)?).trim().to_owned())),
            (token, _) => Ok(token.clone()),
        }
    }

    /// Returns the user's client certificate, if the user has both a certificate and a key.
    pub fn client_certificate(&self) -> anyhow::Result<Option<ClientCertificate>> {
        let user = &self.user;
        let chain = self.data_or_file("client-certificate", &user.client_certificate_data, &user.client_certificate)?;
        let key = self.data_or_file("client-key", &user.client_key_data, &user.client_key)?;
        Ok(chain.zip(key).map(|(chain, key)| ClientCertificate { chain, key }))
    }

    /// Decodes `FIELD-data`, or else reads the file that `FIELD` names.
    fn data_or_file(
        &self,
        field: &str,
        data: &Option<String>,
        file: &Option<PathBuf>,
    ) -> anyhow::Result<Option<Vec<u8>>> {
        match data {
            Some(data) => BASE64_STANDARD.decode(data).map(Some).with_context(|| format!("{field}-data is not base64")),
            None => file.as_deref().map(|file| self.read_file(file)).transpose(),
        }
    }

    fn read_file(&self, file: &Path) -> anyhow::Result<Vec<u8>> {
        let file = self.dir.join(file);
        fs::read(&file).with_context(|| format!("cannot read {}", file.display()))
    }
}
