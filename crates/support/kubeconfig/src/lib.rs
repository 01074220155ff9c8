//! Reads and writes kubeconfig files.
//!
//! [`Kubeconfig`] is the form that Coracle's own programs use: one server and one user. [`CurrentContext`] gives
//! the parts of a file one by one.
//!
//! This crate only handles the file. It opens no connection, and knows neither TLS nor command-line flags.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod current_context;
mod lookup;
mod temporary;

use std::path::Path;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};

pub use crate::current_context::{ClientCertificate, CurrentContext};
pub use crate::temporary::write_kubeconfig;

/// How to reach one server as one user.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Kubeconfig {
    /// The API server's URL, such as `https://127.0.0.1:6443`.
    pub server: String,
    /// The certificate authority, in PEM.
    pub authority: Vec<u8>,
    /// The name of the user's entry in the file.
    pub user: String,
    /// The user's bearer token. It is empty if the user has only a certificate.
    pub token: String,
    /// The user's TLS credentials.
    pub client_certificate: Option<ClientCertificate>,
    /// The name to ask the server for and to expect in its certificate, if it is not the URL's host.
    pub tls_server_name: Option<String>,
    /// The context's namespace.
    pub namespace: Option<String>,
}

impl Kubeconfig {
    /// Reads the current context of a file. Its user must have a token or a client certificate.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        CurrentContext::read_with(path, Self::from_context)
    }

    /// Reads the kubeconfig that a command should use, given its `--kubeconfig` and `--context`.
    ///
    /// Without a `path` that is the files of `KUBECONFIG`, or else `.coracle/kubeconfig`, or else `~/.kube/config`.
    pub fn find(path: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let context = context.filter(|name| !name.is_empty());
        let files = lookup::Files::find(path, std::env::var_os("KUBECONFIG"), std::env::home_dir())?;
        CurrentContext::merge_with(&files.paths, context, |selected| {
            if context.is_none() {
                files.check_implicit_server(selected.server())?;
            }
            Self::from_context(selected)
        })
    }

    fn from_context(context: &CurrentContext) -> anyhow::Result<Self> {
        let user = context.user_name().to_owned();
        let token = context.token()?.unwrap_or_default();
        let client_certificate = context.client_certificate()?;
        let advice = if context.has_exec_plugin() { ", and Coracle runs no exec plugin" } else { "" };
        ensure!(
            !token.is_empty() || client_certificate.is_some(),
            "user {user:?} has no token and no client certificate with a key{advice}"
        );
        Ok(Self {
            server: context.server().to_owned(),
            authority: context.certificate_authority()?,
            user,
            token,
            client_certificate,
            tls_server_name: context.tls_server_name().map(str::to_owned),
            namespace: context.namespace().map(str::to_owned),
        })
    }

    /// Returns a kubeconfig for the same server and another user.
    pub fn with_token(&self, user: String, token: String) -> Self {
        Self { user, token, client_certificate: None, ..self.clone() }
    }

    /// Returns the text of a kubeconfig file with this as its only context.
    pub fn to_yaml(&self) -> String {
        let [server, user] = [&self.server, &self.user].map(|text| serde_json::Value::from(&**text));
        let authority = BASE64_STANDARD.encode(&self.authority);
        let line = |field: &str, value: Option<&str>| {
            value.map(|value| format!("    {field}: {}\n", serde_json::Value::from(value))).unwrap_or_default()
        };
        let server_name = line("tls-server-name", self.tls_server_name.as_deref());
        let namespace = line("namespace", self.namespace.as_deref());
        let mut credentials = line("token", Some(self.token.as_str()).filter(|token| !token.is_empty()));
        if let Some(ClientCertificate { chain, key }) = &self.client_certificate {
            credentials += &line("client-certificate-data", Some(&BASE64_STANDARD.encode(chain)));
            credentials += &line("client-key-data", Some(&BASE64_STANDARD.encode(key)));
        }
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
{server_name}users:
- name: {user}
  user:
{credentials}contexts:
- name: coracle
  context:
    cluster: coracle
    user: {user}
{namespace}"
        )
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn sample() -> Kubeconfig {
        Kubeconfig {
            server: "https://127.0.0.1:1".into(),
            authority: b"pem".to_vec(),
            user: "system:a".into(),
            token: "secret".into(),
            ..Default::default()
        }
    }

    fn read(text: &str) -> anyhow::Result<Kubeconfig> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, text)?;
        Kubeconfig::read(file.path())
    }

    #[test]
    fn line_ends_a_byte_order_mark_and_comments_do_not_matter() {
        let clean = sample().to_yaml();
        for text in [clean.clone(), clean.replace('\n', "\r\n"), format!("\u{feff}# mine\n---\n{clean}")] {
            assert!(read(&text).unwrap() == sample());
        }
    }

    #[test]
    fn credentials_may_be_in_files_beside_the_kubeconfig() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("config");
        let user = "tokenFile: token\n    client-certificate: chain\n    client-key-data: a2V5";
        fs::write(&path, sample().to_yaml().replace(r#"token: "secret""#, user)).unwrap();
        fs::write(dir.path().join("token"), "secret\n").unwrap();
        assert!(format!("{:#}", Kubeconfig::read(&path).err().unwrap()).contains("cannot read"));

        fs::write(dir.path().join("chain"), "chain").unwrap();
        let client_certificate = Some(ClientCertificate { chain: b"chain".to_vec(), key: b"key".to_vec() });
        assert!(Kubeconfig::read(&path).unwrap() == Kubeconfig { client_certificate, ..sample() });
    }

    #[test]
    fn every_field_survives_being_written() {
        let full = Kubeconfig {
            token: String::new(),
            client_certificate: Some(ClientCertificate { chain: b"chain".to_vec(), key: b"key".to_vec() }),
            tls_server_name: Some("a: b".into()),
            namespace: Some("no".into()),
            ..sample()
        };
        assert!(read(&full.to_yaml()).unwrap() == full);
    }

    #[test]
    fn an_error_names_the_cause_and_never_the_token() {
        let error = |text: String| format!("{:#}", read(&text).err().unwrap());
        assert!(
            error(sample().to_yaml().replace("current-context: coracle", "current-context: x"))
                .contains("no context named \"x\"")
        );
        assert!(!error(sample().to_yaml().replace("contexts:", "  }")).contains("secret"));
        let wrong_type = error(sample().to_yaml().replace("    token: ", "    "));
        assert!(wrong_type.contains("wrong type") && !wrong_type.contains("secret"), "{wrong_type}");
    }
}
