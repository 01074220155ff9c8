//! The cluster's secrets, made at its first start.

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

pub(crate) const FILE: &str = "credentials.json";
const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Credentials {
    format: u32,
    authority_certificate: String,
    authority_key: String,
    /// Signs bearer tokens.
    token_secret: String,
}

fn new_secret() -> anyhow::Result<String> {
    let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    let random = random.ok().context("the system gave no random bytes")?.expose();
    Ok(random.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The default curve, P-384, takes milliseconds for each signature.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

impl Credentials {
    pub(crate) fn generate() -> anyhow::Result<Self> {
        let key = new_key()?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "coracle-ca");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(Self {
            format: FORMAT,
            authority_certificate: params.self_signed(&key)?.pem(),
            authority_key: key.serialize_pem(),
            token_secret: new_secret()?,
        })
    }

    /// For a server in memory. Those of one process share an authority, which is slow to make, but never a token.
    pub(crate) fn ephemeral() -> anyhow::Result<Self> {
        static FIRST: OnceLock<Credentials> = OnceLock::new();
        let first = FIRST.get().cloned().map_or_else(Self::generate, Ok)?;
        Ok(Self { token_secret: new_secret()?, ..FIRST.get_or_init(|| first).clone() })
    }

    /// Reads the folder's credentials, or makes and saves them.
    pub(crate) fn open(dir: &Path) -> anyhow::Result<Self> {
        let path = dir.join(FILE);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let made = Self::generate()?;
                write_private(&path, &made.to_bytes()?, Fsync::Yes)?;
                Ok(made)
            }
            read => read
                .map_err(Into::into)
                .and_then(|bytes| Self::parse(&bytes))
                .with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub(crate) fn to_bytes(&self) -> anyhow::Result<Vec<u8>> {
        Ok(serde_json::to_vec_pretty(self)?)
    }

    pub(crate) fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Stamp {
            format: u32,
        }
        let Stamp { format } = serde_json::from_slice(bytes)?;
        anyhow::ensure!(
            format <= FORMAT,
            "it has format {format}, from a newer Coracle; this one reads up to {FORMAT}"
        );
        Ok(serde_json::from_slice(bytes)?)
    }

    pub(crate) fn save(&self, dir: &Path) -> anyhow::Result<()> {
        write_private(&dir.join(FILE), &self.to_bytes()?, Fsync::Yes)
    }

    pub(crate) fn authority(&self) -> &str {
        &self.authority_certificate
    }

    pub(crate) fn token_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.token_secret.as_bytes())
    }

    /// A new server certificate for these host names and addresses.
    pub(crate) fn issue(
        &self,
        names: Vec<String>,
    ) -> anyhow::Result<(CertificateDer<'static>, PrivateKeyDer<'static>)> {
        let issuer = Issuer::from_ca_cert_pem(&self.authority_certificate, KeyPair::from_pem(&self.authority_key)?)?;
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
    fn credentials_are_made_once_and_kept_private() {
        let dir = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| Credentials::open(dir.path()).unwrap());
        assert_eq!((first.authority(), &first.token_secret), (second.authority(), &second.token_secret));
        assert_eq!(fs::metadata(dir.path().join(FILE)).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_newer_format_is_refused_and_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE), r#"{"format": 99}"#).unwrap();
        assert!(
            format!("{:#}", Credentials::open(dir.path()).err().unwrap()).contains("format 99, from a newer Coracle")
        );
        assert_eq!(fs::read_to_string(dir.path().join(FILE)).unwrap(), r#"{"format": 99}"#);
    }
}
