//! Parses and merges kubeconfig files, and picks out the cluster and the user of one context.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The cluster and the user that a kubeconfig's `current-context` names.
///
/// A file that they refer to is read only when it is asked for, so a missing one fails only a program that needs it.
pub struct CurrentContext {
    names: ContextEntry,
    cluster: Cluster,
    user: User,
}

/// A user's TLS credentials.
#[derive(Clone, PartialEq, Eq)]
pub struct ClientCertificate {
    /// The certificate and its intermediates, in PEM.
    pub chain: Vec<u8>,
    /// The private key, in PEM.
    pub key: Vec<u8>,
}

/// Any part may be missing from one of several files that are merged.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    current_context: String,
    contexts: Vec<Named<ContextEntry>>,
    clusters: Vec<Named<Cluster>>,
    users: Vec<Named<User>>,
}

#[derive(Deserialize)]
struct Named<T> {
    name: String,
    #[serde(default, alias = "context", alias = "cluster", alias = "user")]
    value: T,
}

/// The fields have defaults, so that an incomplete context that is not the current one does no harm.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ContextEntry {
    cluster: String,
    user: String,
    namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Cluster {
    server: String,
    tls_server_name: Option<String>,
    certificate_authority: Option<PathBuf>,
    certificate_authority_data: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct User {
    token: Option<String>,
    #[serde(rename = "tokenFile")]
    token_file: Option<PathBuf>,
    client_certificate: Option<PathBuf>,
    client_certificate_data: Option<String>,
    client_key: Option<PathBuf>,
    client_key_data: Option<String>,
    exec: Option<IgnoredAny>,
}

/// Parses the file's first YAML document. No error may quote a value, because that could put a token in a log.
fn parse_file(text: &str) -> anyhow::Result<File> {
    let documents = coracle_schema::text::documents(text);
    let documents = documents.map_err(|(line, error)| anyhow!("line {line}: {error}"))?;
    let Some(document) = documents.first() else { return Ok(File::default()) };
    let mut value = serde_json::to_value(&document.value)?;
    remove_unset_fields(&mut value);
    serde_json::from_value(value).map_err(|error| match error.to_string() {
        message if message.starts_with("missing field") => anyhow!(message),
        // serde's other messages start with the value that it found, and end with what it expected.
        message => {
            anyhow!("a field has the wrong type: expected {}", message.rsplit(", expected ").next().unwrap_or_default())
        }
    })
}

/// kubectl writes an empty list as null, and takes an empty string for a field that is not set.
fn remove_unset_fields(value: &mut serde_json::Value) {
    match value {
        serde_json::Value::Object(fields) => {
            fields.retain(|name, field| name == "name" || !(field.is_null() || field.as_str() == Some("")));
            fields.values_mut().for_each(remove_unset_fields);
        }
        serde_json::Value::Array(items) => items.iter_mut().for_each(remove_unset_fields),
        _ => {}
    }
}

impl File {
    /// Reads a file, and resolves the relative paths in it against its folder.
    fn read(path: &Path) -> anyhow::Result<Self> {
        let mut file = parse_file(&fs::read_to_string(path)?)?;
        let authorities = file.clusters.iter_mut().map(|cluster| &mut cluster.value.certificate_authority);
        let credentials = file.users.iter_mut().flat_map(|user| {
            [&mut user.value.token_file, &mut user.value.client_certificate, &mut user.value.client_key]
        });
        for named in authorities.chain(credentials).flatten() {
            *named = path.with_file_name("").join(&named);
        }
        Ok(file)
    }

    /// Adds a later file. As in kubectl, the first file that has a name or a current context wins.
    fn merge(&mut self, later: Self) {
        if self.current_context.is_empty() {
            self.current_context = later.current_context;
        }
        self.contexts.extend(later.contexts);
        self.clusters.extend(later.clusters);
        self.users.extend(later.users);
    }
}

fn cannot_use(paths: &[PathBuf]) -> String {
    let names = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
    format!("cannot use the kubeconfig {}", names.join(":"))
}

fn find<T>(entries: Vec<Named<T>>, noun: &str, name: &str) -> anyhow::Result<T> {
    let entry = entries.into_iter().find(|entry| entry.name == name);
    entry.map(|entry| entry.value).with_context(|| format!("it has no {noun} named {name:?}"))
}

impl CurrentContext {
    /// Reads a kubeconfig and passes its current context to `convert`. An error of either step names the file.
    pub fn read_with<T>(path: &Path, convert: impl FnOnce(&Self) -> anyhow::Result<T>) -> anyhow::Result<T> {
        Self::merge_with(&[path.to_owned()], None, convert)
    }

    /// Like [`Self::read_with`], for files that are merged, and for the context of this name if one is given.
    pub(crate) fn merge_with<T>(
        paths: &[PathBuf],
        context: Option<&str>,
        convert: impl FnOnce(&Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut merged = File::default();
        for path in paths {
            merged.merge(File::read(path).with_context(|| cannot_use(std::slice::from_ref(path)))?);
        }
        Self::select(merged, context).and_then(|context| convert(&context)).with_context(|| cannot_use(paths))
    }

    fn select(file: File, context: Option<&str>) -> anyhow::Result<Self> {
        let name = context.unwrap_or(&file.current_context);
        ensure!(!name.is_empty(), "it has no current-context");
        let names = find(file.contexts, "context", name)?;
        let cluster = find(file.clusters, "cluster", &names.cluster)?;
        let user = find(file.users, "user", &names.user)?;
        ensure!(!cluster.server.is_empty(), "cluster {:?} has no server", names.cluster);
        Ok(Self { names, cluster, user })
    }

    /// The API server's URL.
    pub fn server(&self) -> &str {
        &self.cluster.server
    }

    /// The name to expect in the server's certificate, if it is not the URL's host.
    pub fn tls_server_name(&self) -> Option<&str> {
        self.cluster.tls_server_name.as_deref()
    }

    /// The context's namespace, if it has one.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.names.namespace.as_str()).filter(|name| !name.is_empty())
    }

    /// Whether the user gets credentials by running a program.
    pub(crate) fn has_exec_plugin(&self) -> bool {
        self.user.exec.is_some()
    }

    /// The name of the user's entry.
    pub fn user_name(&self) -> &str {
        &self.names.user
    }

    /// Returns the cluster's certificate authority, in PEM. A cluster without one is an error.
    pub fn certificate_authority(&self) -> anyhow::Result<Vec<u8>> {
        let Cluster { certificate_authority: file, certificate_authority_data: data, .. } = &self.cluster;
        let authority = Self::data_or_file("certificate-authority", data, file)?;
        authority.with_context(|| format!("cluster {:?} has no certificate authority", self.names.cluster))
    }

    /// Returns the user's bearer token, from `token` or else from `tokenFile`.
    pub fn token(&self) -> anyhow::Result<Option<String>> {
        match (&self.user.token, &self.user.token_file) {
            (None, Some(file)) => Ok(Some(String::from_utf8_lossy(&Self::read_file(file)?).trim().to_owned())),
            (token, _) => Ok(token.clone()),
        }
    }

    /// Returns the user's client certificate, if the user has both a certificate and a key.
    pub fn client_certificate(&self) -> anyhow::Result<Option<ClientCertificate>> {
        let user = &self.user;
        let chain = Self::data_or_file("client-certificate", &user.client_certificate_data, &user.client_certificate)?;
        let key = Self::data_or_file("client-key", &user.client_key_data, &user.client_key)?;
        Ok(chain.zip(key).map(|(chain, key)| ClientCertificate { chain, key }))
    }

    /// Decodes `FIELD-data`, or else reads the file that `FIELD` names.
    fn data_or_file(field: &str, data: &Option<String>, file: &Option<PathBuf>) -> anyhow::Result<Option<Vec<u8>>> {
        match data {
            Some(data) => {
                let decoded = BASE64_STANDARD.decode(data.replace(['\r', '\n'], ""));
                decoded.map(Some).with_context(|| format!("{field}-data is not base64"))
            }
            None => file.as_deref().map(Self::read_file).transpose(),
        }
    }

    fn read_file(file: &Path) -> anyhow::Result<Vec<u8>> {
        fs::read(file).with_context(|| format!("cannot read {}", file.display()))
    }
}
