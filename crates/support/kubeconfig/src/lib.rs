//! Reads and writes kubeconfig files.
//!
//! [`Kubeconfig`] is the form that Coracle's own programs use: one server and one token. [`CurrentContext`] also gives
//! what another cluster's kubeconfig may have, such as a client certificate.
//!
//! This crate only handles the file. It opens no connection, and knows neither TLS nor command-line flags.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod current_context;

use std::path::Path;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};

pub use crate::current_context::{ClientCertificate, CurrentContext};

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

impl Kubeconfig {
    /// Reads the current context of a file. Its user must have a token.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        CurrentContext::read_with(path, |context| {
            let authority = context.certificate_authority()?;
            let user = context.user_name().to_owned();
            let token = context.token()?.with_context(|| format!("user {user:?} has no token"))?;
            Ok(Self { server: context.server().to_owned(), authority, user, token })
        })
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
    use std::fs;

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
        assert!(Kubeconfig::read(&path).unwrap() == sample());

        let read_certificate = || CurrentContext::read_with(&path, CurrentContext::client_certificate);
        assert!(format!("{:#}", read_certificate().err().unwrap()).contains("cannot read"));
        fs::write(dir.path().join("chain"), "chain").unwrap();
        let ClientCertificate { chain, key } = read_certificate().unwrap().unwrap();
        assert_eq!([chain, key], [&b"chain"[..], b"key"]);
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
