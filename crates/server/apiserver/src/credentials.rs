//! The cluster's certificate authority and token secret, which are generated when the cluster first starts.

use std::path::Path;
use std::sync::OnceLock;
use std::{fs, io};

use anyhow::Context;
use coracle_api::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use ring::hmac;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

pub(crate) use coracle_private_files::{Fsync, create_private_dir, write_private};

/// The name of the credentials file in the server's folder.
pub(crate) const FILE: &str = "credentials.json";
/// The version of the file's format. A file with a higher version is rejected.
const FORMAT_VERSION: u32 = 1;

/// The contents of `credentials.json`. The field names are part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Credentials {
    format: u32,
    authority_certificate: String,
    authority_key: String,
    /// The HMAC secret that signs bearer tokens.
    token_secret: String,
}

fn new_secret() -> anyhow::Result<String> {
    let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    let random = random.ok().context("the system gave no random bytes")?.expose();
    Ok(random.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Generates a P-256 key. The default curve, P-384, takes milliseconds for each signature.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

impl Credentials {
    /// Generates a new certificate authority and a new token secret.
    pub(crate) fn generate() -> anyhow::Result<Self> {
        let key = new_key()?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "coracle-ca");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(Self {
            format: FORMAT_VERSION,
            authority_certificate: params.self_signed(&key)?.pem(),
            authority_key: key.serialize_pem(),
            token_secret: new_secret()?,
        })
    }

    /// Returns credentials for an in-memory server. The servers of one process share a certificate authority, because
    /// it is slow to generate, but each gets its own token secret.
    pub(crate) fn ephemeral() -> anyhow::Result<Self> {
        static SHARED: OnceLock<Credentials> = OnceLock::new();
        let first = SHARED.get().cloned().map_or_else(Self::generate, Ok)?;
        Ok(Self { token_secret: new_secret()?, ..SHARED.get_or_init(|| first).clone() })
    }

    /// Reads the credentials in `dir`, if it has any.
    pub(crate) fn read(dir: &Path) -> anyhow::Result<Option<Self>> {
        let path = dir.join(FILE);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read
                .map_err(Into::into)
                .and_then(|bytes| Self::parse(&bytes).map(Some))
                .with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// Serializes the credentials in the stored format.
    pub(crate) fn to_bytes(&self) -> anyhow::Result<Vec<u8>> {
        Ok(serde_json::to_vec_pretty(self)?)
    }

    /// Parses the stored format. It checks the version first, so that a newer file gets a clear error.
    pub(crate) fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct FormatHeader {
            format: u32,
        }
        let FormatHeader { format } = serde_json::from_slice(bytes)?;
        anyhow::ensure!(
            format <= FORMAT_VERSION,
            "it has format {format}, from a newer Coracle; this one reads up to {FORMAT_VERSION}"
        );
        Ok(serde_json::from_slice(bytes)?)
    }

    /// Writes the credentials into `dir`, readable only by their owner.
    pub(crate) fn save(&self, dir: &Path) -> anyhow::Result<()> {
        write_private(&dir.join(FILE), &self.to_bytes()?, Fsync::Yes)
    }

    /// Returns the certificate of the certificate authority, in PEM.
    pub(crate) fn authority(&self) -> &str {
        &self.authority_certificate
    }

    /// Returns the private key of the certificate authority.
    pub(crate) fn authority_key(&self) -> anyhow::Result<KeyPair> {
        Ok(KeyPair::from_pem(&self.authority_key)?)
    }

    /// Returns the key that signs and verifies bearer tokens.
    pub(crate) fn token_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.token_secret.as_bytes())
    }

    /// Returns 32 secret bytes that are always the same for this certificate authority and this purpose.
    pub(crate) fn derive_secret(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.authority_key.as_bytes()), purpose.as_bytes())
    }

    /// Issues a server certificate for these host names and addresses, and returns it with its private key.
    pub(crate) fn issue(
        &self,
        names: Vec<String>,
    ) -> anyhow::Result<(CertificateDer<'static>, PrivateKeyDer<'static>)> {
        let issuer = Issuer::from_ca_cert_pem(&self.authority_certificate, self.authority_key()?)?;
        let key = new_key()?;
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, "coracle-apiserver");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok((params.signed_by(&key, &issuer)?.into(), PrivateKeyDer::Pkcs8(key.serialize_der().into())))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn saved_credentials_are_read_back_and_kept_private() {
        let dir = tempfile::tempdir().unwrap();
        assert!(Credentials::read(dir.path()).unwrap().is_none());
        let first = Credentials::generate().unwrap();
        first.save(dir.path()).unwrap();
        let second = Credentials::read(dir.path()).unwrap().unwrap();
        assert_eq!((first.authority(), &first.token_secret), (second.authority(), &second.token_secret));
        assert_eq!(fs::metadata(dir.path().join(FILE)).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_newer_format_is_refused_and_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE), r#"{"format": 99}"#).unwrap();
        assert!(
            format!("{:#}", Credentials::read(dir.path()).err().unwrap()).contains("format 99, from a newer Coracle")
        );
        assert_eq!(fs::read_to_string(dir.path().join(FILE)).unwrap(), r#"{"format": 99}"#);
    }
}
