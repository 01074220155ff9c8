//! The keys that sign and verify service-account tokens, which are JSON Web Tokens.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use coracle_json::{Value, json};
use ring::digest::{SHA256, digest};
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair, KeyPair, RSA_PKCS1_SHA256,
    RsaKeyPair,
};
use serde::{Deserialize, Serialize};
use x509_parser::der_parser::parse_der;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use super::token;
use crate::authn::AuthenticationConfig;
use crate::x509::{self, Curve, Hash, PublicKey, Scheme};

/// The default signing key is the HMAC of this text under the cluster's secret. The text has no dot, so it differs from
/// the signed part of every token, and no token's signature can reveal the key.
const DERIVATION_LABEL: &[u8] = b"service-account signing key 1";

/// The signing key and the verification keys of service account tokens.
pub(super) struct Keys {
    cluster_secret: hmac::Key,
    /// Without `--service-account-signing-key-file`, the signer is derived on first use, which keeps start-up fast.
    signer: OnceLock<Option<Signer>>,
    signs_with_own_key: bool,
    from_files: Vec<Verifier>,
}

struct Signer {
    private_key: PrivateKey,
    verifier: Verifier,
}

enum PrivateKey {
    Rsa(RsaKeyPair),
    Ecdsa(EcdsaKeyPair),
}

struct Verifier {
    /// The key ID. It is computed as in Kubernetes, so that each can verify the other's tokens.
    id: String,
    key: PublicKey,
}

#[derive(Serialize, Deserialize)]
struct Header {
    alg: String,
    #[serde(default)]
    kid: String,
}

impl Keys {
    pub(super) fn new(config: &AuthenticationConfig, cluster_secret: hmac::Key) -> anyhow::Result<Self> {
        let mut from_files = Vec::new();
        for path in &config.service_account_key_file {
            let keys = read_pem(path, "--service-account-key-file", |der| public_key(der).map(Verifier::new))?;
            from_files.extend(keys);
        }
        let signer = match &config.service_account_signing_key_file {
            Some(path) => read_pem(path, "--service-account-signing-key-file", Signer::parse)?.into_iter().next(),
            None => None,
        };
        let signs_with_own_key = signer.is_none();
        let signer = if signs_with_own_key { OnceLock::new() } else { signer.into() };
        Ok(Self { cluster_secret, signer, signs_with_own_key, from_files })
    }

    fn signer(&self) -> Option<&Signer> {
        let derive = || {
            // About one value in 2^32 is too large to be a P-256 key, so a few are tried.
            (0..4).find_map(|attempt| {
                let private_key = hmac::sign(&self.cluster_secret, &[DERIVATION_LABEL, &[attempt]].concat());
                let point = p256::SecretKey::from_slice(private_key.as_ref()).ok()?.public_key().to_sec1_bytes();
                Signer::ecdsa(Curve::P256, private_key.as_ref(), &point).ok()
            })
        };
        self.signer.get_or_init(derive).as_ref()
    }

    fn verifiers(&self) -> impl Iterator<Item = &Verifier> {
        let own = self.signs_with_own_key.then(|| self.signer()).flatten();
        own.map(|signer| &signer.verifier).into_iter().chain(&self.from_files)
    }

    /// Returns a signed token with these claims, or `None` if signing fails.
    pub(super) fn sign(&self, claims: &impl Serialize) -> Option<String> {
        let Signer { private_key, verifier } = self.signer()?;
        let header = Header { alg: verifier.algorithm(), kid: verifier.id.clone() };
        let signed = [json!(header), json!(claims)].map(|part| BASE64.encode(part.to_string())).join(".");
        let random = SystemRandom::new();
        let signature = match private_key {
            PrivateKey::Ecdsa(pair) => pair.sign(&random, signed.as_bytes()).ok()?.as_ref().to_vec(),
            PrivateKey::Rsa(pair) => {
                let mut signature = vec![0; pair.public().modulus_len()];
                pair.sign(&RSA_PKCS1_SHA256, &random, signed.as_bytes(), &mut signature).ok()?;
                signature
            }
        };
        Some(format!("{signed}.{}", BASE64.encode(signature)))
    }

    /// Returns the claims of a token, if one of the keys has signed it.
    pub(super) fn verify(&self, token: &str) -> Option<Value> {
        if token.starts_with(token::HS256) {
            return token::verify(&self.cluster_secret, token::HS256, token);
        }
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let Header { alg, kid } = serde_json::from_slice(&BASE64.decode(header).ok()?).ok()?;
        let signature = BASE64.decode(signature).ok()?;
        let mut candidates =
            self.verifiers().filter(|each| each.algorithm() == alg && (kid.is_empty() || each.id == kid));
        candidates.find(|each| each.verify(signed.as_bytes(), &signature))?;
        serde_json::from_slice(&BASE64.decode(claims).ok()?).ok()
    }

    /// Each public key as a JSON Web Key.
    pub(super) fn to_jwks(&self) -> Vec<Value> {
        self.verifiers().map(Verifier::to_jwk).collect()
    }
}

/// Parses each block of a PEM file, and skips the blocks that `parse` rejects. It fails if no block can be parsed.
fn read_pem<T>(path: &Path, flag: &str, parse: impl Fn(&[u8]) -> anyhow::Result<T>) -> anyhow::Result<Vec<T>> {
    let read = || {
        let blocks = pem::parse_many(std::fs::read(path)?)?;
        let keys: Vec<T> = blocks.iter().flat_map(|block| parse(block.contents())).collect();
        if keys.is_empty() {
            parse(blocks.last().context("it holds nothing in PEM")?.contents())?;
        }
        anyhow::Ok(keys)
    };
    read().with_context(|| format!("cannot use {flag} {}", path.display()))
}

/// Reads a public key from a certificate, a SubjectPublicKeyInfo or a private key.
fn public_key(der: &[u8]) -> anyhow::Result<PublicKey> {
    let key = if let Ok(certificate) = x509::parse(der) {
        PublicKey::from_info(certificate.public_key())?
    } else if let Ok((_, info)) = SubjectPublicKeyInfo::from_der(der) {
        PublicKey::from_info(&info)?
    } else {
        Signer::parse(der)?.verifier.key
    };
    ensure!(!matches!(key, PublicKey::Ed25519(_)), "the key must be RSA or ECDSA");
    Ok(key)
}

/// Returns the private scalar of an ECDSA key in SEC 1 or PKCS #8 form.
fn ecdsa_secret(der: &[u8]) -> Option<&[u8]> {
    let (_, key) = parse_der(der).ok()?;
    let fields = key.as_sequence().ok()?;
    fields.get(1)?.as_slice().ok().or_else(|| ecdsa_secret(fields.get(2)?.as_slice().ok()?))
}

impl Signer {
    fn parse(der: &[u8]) -> anyhow::Result<Self> {
        if let Ok(pair) = RsaKeyPair::from_der(der).or_else(|_| RsaKeyPair::from_pkcs8(der)) {
            let verifier = Verifier::new(PublicKey::from_pkcs1(pair.public_key().as_ref())?);
            return Ok(Self { private_key: PrivateKey::Rsa(pair), verifier });
        }
        let ecdsa = ecdsa_secret(der).and_then(|secret| {
            let curve = Curve::ALL.into_iter().find(|curve| curve.bytes() == secret.len())?;
            // Both forms end with the public point. ring checks that it belongs to the secret.
            Self::ecdsa(curve, secret, der.get(der.len().checked_sub(1 + 2 * curve.bytes())?..)?).ok()
        });
        ecdsa.context("a private key must be unencrypted, and RSA of 2048 to 4096 bits or ECDSA on P-256 or P-384")
    }

    fn ecdsa(curve: Curve, secret: &[u8], point: &[u8]) -> anyhow::Result<Self> {
        let algorithm = match curve {
            Curve::P256 => &ECDSA_P256_SHA256_FIXED_SIGNING,
            Curve::P384 => &ECDSA_P384_SHA384_FIXED_SIGNING,
            Curve::P521 => bail!("ring cannot sign with P-521"),
        };
        let pair = EcdsaKeyPair::from_private_key_and_public_key(algorithm, secret, point, &SystemRandom::new());
        let private_key = PrivateKey::Ecdsa(pair.map_err(anyhow::Error::msg)?);
        Ok(Self { private_key, verifier: Verifier::new(PublicKey::Ecdsa { curve, point: point.to_vec() }) })
    }
}

impl Verifier {
    fn new(key: PublicKey) -> Self {
        Self { id: BASE64.encode(digest(&SHA256, &key.to_info())), key }
    }

    fn algorithm(&self) -> String {
        self.algorithm_and_scheme().0.to_owned()
    }

    fn algorithm_and_scheme(&self) -> (&'static str, Scheme) {
        match self.key {
            PublicKey::Ecdsa { curve: Curve::P256, .. } => ("ES256", Scheme::Ecdsa(Hash::Sha256)),
            PublicKey::Ecdsa { curve: Curve::P384, .. } => ("ES384", Scheme::Ecdsa(Hash::Sha384)),
            PublicKey::Ecdsa { curve: Curve::P521, .. } => ("ES512", Scheme::Ecdsa(Hash::Sha512)),
            PublicKey::Rsa { .. } | PublicKey::Ed25519(_) => ("RS256", Scheme::Pkcs1(Hash::Sha256)),
        }
    }

    fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        let (_, scheme) = self.algorithm_and_scheme();
        let PublicKey::Ecdsa { curve, .. } = self.key else {
            return x509::verify_signature(&self.key, scheme, message, signature).is_ok();
        };
        // A JWT signature is the two integers concatenated, whereas verification expects them in DER.
        let halves = signature.split_at_checked(curve.bytes()).filter(|(r, s)| r.len() == s.len());
        halves.is_some_and(|(r, s)| {
            x509::verify_signature(&self.key, scheme, message, &x509::integers_to_der([r, s])).is_ok()
        })
    }

    fn to_jwk(&self) -> Value {
        let mut jwk = match &self.key {
            PublicKey::Rsa { modulus, exponent } => {
                json!({"kty": "RSA", "n": BASE64.encode(modulus), "e": BASE64.encode(exponent)})
            }
            PublicKey::Ecdsa { curve, point } => {
                let mut coordinates =
                    point.get(1..).unwrap_or_default().chunks(curve.bytes()).map(|each| BASE64.encode(each));
                json!({"kty": "EC", "crv": format!("P-{}", curve.bits()), "x": coordinates.next(), "y": coordinates.next()})
            }
            PublicKey::Ed25519(_) => json!({}),
        };
        jwk["use"] = "sig".into();
        jwk["kid"] = self.id.as_str().into();
        jwk["alg"] = self.algorithm().into();
        jwk
    }
}
