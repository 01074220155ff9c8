//! Generates a pod's private key, and the two forms in which a request proves that the node holds it.

use anyhow::{Context, bail};
use p256::ecdsa::signature::hazmat::PrehashSigner;
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{Ed25519KeyPair, KeyPair, RSA_PKCS1_SHA256, RSA_PSS_SHA256, RsaEncoding, RsaKeyPair};
use yasna::models::ObjectIdentifier;
use yasna::{Tag, construct_der};

use super::rsa;

const ED25519: &[u64] = &[1, 3, 101, 112];
const EC_PUBLIC_KEY: &[u64] = &[1, 2, 840, 10045, 2, 1];
const P256: &[u64] = &[1, 2, 840, 10045, 3, 1, 7];
const P384: &[u64] = &[1, 3, 132, 0, 34];
const P521: &[u64] = &[1, 3, 132, 0, 35];
const ECDSA_WITH_SHA256: &[u64] = &[1, 2, 840, 10045, 4, 3, 2];
const RSA_ENCRYPTION: &[u64] = &[1, 2, 840, 113549, 1, 1, 1];
const RSA_WITH_SHA256: &[u64] = &[1, 2, 840, 113549, 1, 1, 11];
const NULL: &[u8] = &[5, 0];

/// A new key of one of the types that a projection can name.
pub(super) struct PrivateKey {
    /// The key as a PrivateKeyInfo in DER.
    pub(super) pkcs8: Vec<u8>,
    /// Its public half as a SubjectPublicKeyInfo in DER.
    pub(super) public_key_info: Vec<u8>,
    signer: Signer,
}

/// Takes a digest, and returns its signature in DER.
type SignDigest = Box<dyn Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync>;

enum Signer {
    Ed25519(Ed25519KeyPair),
    Ecdsa(SignDigest),
    Rsa(RsaKeyPair),
}

/// Generates a key with the crate of one curve. `$top_bits` masks the first byte of a scalar of `$bytes` bytes.
macro_rules! generate_ecdsa {
    ($curve:ident, $oid:expr, $bytes:expr, $top_bits:expr) => {{
        let (scalar, key) = loop {
            let mut scalar = random_bytes($bytes)?;
            scalar[0] &= $top_bits;
            // This fails for the rare number that is not below the curve's order.
            if let Ok(key) = $curve::ecdsa::SigningKey::from_slice(&scalar) {
                break (scalar, key);
            }
        };
        let point = key.verifying_key().to_sec1_point(false);
        let sign = move |digest: &[u8]| {
            let signature: $curve::ecdsa::Signature = key.sign_prehash(digest).ok()?;
            Some(signature.to_der().as_bytes().to_vec())
        };
        PrivateKey::ecdsa($oid, &scalar, point.as_bytes(), Box::new(sign))
    }};
}

impl PrivateKey {
    /// Generates a key of a projection's `keyType`. An RSA key can take seconds.
    pub(super) fn generate(key_type: &str) -> anyhow::Result<Self> {
        Ok(match key_type {
            "ED25519" => Self::ed25519()?,
            "ECDSAP256" => generate_ecdsa!(p256, P256, 32, 0xff),
            "ECDSAP384" => generate_ecdsa!(p384, P384, 48, 0xff),
            "ECDSAP521" => generate_ecdsa!(p521, P521, 66, 0x01),
            "RSA3072" => Self::rsa(3072)?,
            "RSA4096" => Self::rsa(4096)?,
            _ => bail!("unknown key type {key_type:?}"),
        })
    }

    fn new(algorithm: &[u8], private: &[u8], public: &[u8], signer: Signer) -> Self {
        Self {
            pkcs8: sequence(&[&integer(0), algorithm, &octets(private)]),
            public_key_info: sequence(&[algorithm, &bits(public)]),
            signer,
        }
    }

    fn ed25519() -> anyhow::Result<Self> {
        let seed = random_bytes(32)?;
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).ok().context("cannot make an Ed25519 key")?;
        let public = *pair.public_key();
        Ok(Self::new(&sequence(&[&oid(ED25519)]), &octets(&seed), public.as_ref(), Signer::Ed25519(pair)))
    }

    fn ecdsa(curve: &[u64], scalar: &[u8], point: &[u8], sign: SignDigest) -> Self {
        let public =
            construct_der(|writer| writer.write_tagged(Tag::context(1), |inner| inner.write_der(&bits(point))));
        let private = sequence(&[&integer(1), &octets(scalar), &public]);
        Self::new(&sequence(&[&oid(EC_PUBLIC_KEY), &oid(curve)]), &private, point, Signer::Ecdsa(sign))
    }

    fn rsa(modulus_bits: u32) -> anyhow::Result<Self> {
        let private = rsa::generate(modulus_bits, &random_bytes)?;
        let pair = RsaKeyPair::from_der(&private).ok().context("cannot make an RSA key")?;
        let public = pair.public_key().as_ref().to_vec();
        Ok(Self::new(&sequence(&[&oid(RSA_ENCRYPTION), NULL]), &private, &public, Signer::Rsa(pair)))
    }

    /// Returns the `proofOfPossession` for a pod.
    pub(super) fn prove_possession(&self, pod_uid: &str) -> anyhow::Result<Vec<u8>> {
        self.sign(pod_uid.as_bytes(), &RSA_PSS_SHA256)
    }

    /// Returns a PKCS #10 request in DER that has no subject and no attributes.
    pub(super) fn stub_request(&self) -> anyhow::Result<Vec<u8>> {
        let attributes =
            construct_der(|writer| writer.write_tagged_implicit(Tag::context(0), |inner| inner.write_set(|_| {})));
        let contents = sequence(&[&integer(0), &sequence(&[]), &self.public_key_info, &attributes]);
        let algorithm = match self.signer {
            Signer::Ed25519(_) => sequence(&[&oid(ED25519)]),
            Signer::Ecdsa(_) => sequence(&[&oid(ECDSA_WITH_SHA256)]),
            Signer::Rsa(_) => sequence(&[&oid(RSA_WITH_SHA256), NULL]),
        };
        Ok(sequence(&[&contents, &algorithm, &bits(&self.sign(&contents, &RSA_PKCS1_SHA256)?)]))
    }

    fn sign(&self, message: &[u8], rsa_padding: &'static dyn RsaEncoding) -> anyhow::Result<Vec<u8>> {
        let signature = match &self.signer {
            Signer::Ed25519(pair) => Some(pair.sign(message).as_ref().to_vec()),
            Signer::Ecdsa(sign) => sign(digest(&SHA256, message).as_ref()),
            Signer::Rsa(pair) => {
                let mut signature = vec![0; pair.public().modulus_len()];
                pair.sign(rsa_padding, &SystemRandom::new(), message, &mut signature).ok().map(|()| signature)
            }
        };
        signature.context("cannot sign with the new key")
    }
}

fn random_bytes(count: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    SystemRandom::new().fill(&mut bytes).ok().context("no random bytes")?;
    Ok(bytes)
}

/// Encodes a sequence of values that are in DER already.
fn sequence(items: &[&[u8]]) -> Vec<u8> {
    construct_der(|writer| writer.write_sequence(|all| items.iter().for_each(|item| all.next().write_der(item))))
}

fn oid(arcs: &[u64]) -> Vec<u8> {
    construct_der(|writer| writer.write_oid(&ObjectIdentifier::from_slice(arcs)))
}

fn integer(value: u8) -> Vec<u8> {
    construct_der(|writer| writer.write_u8(value))
}

fn octets(bytes: &[u8]) -> Vec<u8> {
    construct_der(|writer| writer.write_bytes(bytes))
}

fn bits(bytes: &[u8]) -> Vec<u8> {
    construct_der(|writer| writer.write_bitvec_bytes(bytes, bytes.len() * 8))
}
