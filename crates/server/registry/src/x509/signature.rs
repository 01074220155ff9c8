//! Verifies the signatures of certificates, TLS handshakes and tokens, for every type of key that Go accepts.

use anyhow::{Context, bail, ensure};
use coracle_api::Result;
use ring::digest::{self, Digest};
use ring::signature::{self as algorithms, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::{CertificateError, DigitallySignedStruct, PeerMisbehaved, ProtocolVersion, SignatureScheme};
use x509_parser::num_bigint::BigUint;
use x509_parser::oid_registry as oids;
use x509_parser::prelude::AlgorithmIdentifier;
use x509_parser::signature_algorithm::RsaSsaPssParams;

use super::{Curve, PublicKey};

/// The sizes of RSA modulus for which PSS is verified here. Go accepts keys from 1024 bits, but ring verifies PSS only
/// from 2048.
const SMALL_RSA_BYTES: std::ops::Range<usize> = 128..256;

/// The hash function of a signature scheme.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hash {
    /// SHA-256.
    Sha256,
    /// SHA-384.
    Sha384,
    /// SHA-512.
    Sha512,
}

impl Hash {
    fn of(self, message: &[u8]) -> Digest {
        let algorithm = match self {
            Self::Sha256 => &digest::SHA256,
            Self::Sha384 => &digest::SHA384,
            Self::Sha512 => &digest::SHA512,
        };
        digest::digest(algorithm, message)
    }
}

/// A signature algorithm with its hash function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    /// RSA with PKCS #1 v1.5 padding.
    Pkcs1(Hash),
    /// RSA with PSS padding.
    Pss(Hash),
    /// ECDSA, with the signature in DER.
    Ecdsa(Hash),
    /// Ed25519, which has a fixed hash function.
    Ed25519,
}

/// The supported TLS signature schemes, in order of preference.
const HANDSHAKE_SCHEMES: [(SignatureScheme, Scheme); 10] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, Scheme::Ecdsa(Hash::Sha256)),
    (SignatureScheme::ECDSA_NISTP384_SHA384, Scheme::Ecdsa(Hash::Sha384)),
    (SignatureScheme::ECDSA_NISTP521_SHA512, Scheme::Ecdsa(Hash::Sha512)),
    (SignatureScheme::ED25519, Scheme::Ed25519),
    (SignatureScheme::RSA_PSS_SHA256, Scheme::Pss(Hash::Sha256)),
    (SignatureScheme::RSA_PSS_SHA384, Scheme::Pss(Hash::Sha384)),
    (SignatureScheme::RSA_PSS_SHA512, Scheme::Pss(Hash::Sha512)),
    (SignatureScheme::RSA_PKCS1_SHA256, Scheme::Pkcs1(Hash::Sha256)),
    (SignatureScheme::RSA_PKCS1_SHA384, Scheme::Pkcs1(Hash::Sha384)),
    (SignatureScheme::RSA_PKCS1_SHA512, Scheme::Pkcs1(Hash::Sha512)),
];

impl Scheme {
    pub(crate) fn from_certificate_algorithm(identifier: &AlgorithmIdentifier) -> anyhow::Result<Self> {
        let known = [
            (oids::OID_PKCS1_SHA256WITHRSA, Self::Pkcs1(Hash::Sha256)),
            (oids::OID_PKCS1_SHA384WITHRSA, Self::Pkcs1(Hash::Sha384)),
            (oids::OID_PKCS1_SHA512WITHRSA, Self::Pkcs1(Hash::Sha512)),
            (oids::OID_NIST_HASH_SHA256, Self::Pss(Hash::Sha256)),
            (oids::OID_NIST_HASH_SHA384, Self::Pss(Hash::Sha384)),
            (oids::OID_NIST_HASH_SHA512, Self::Pss(Hash::Sha512)),
            (oids::OID_SIG_ECDSA_WITH_SHA256, Self::Ecdsa(Hash::Sha256)),
            (oids::OID_SIG_ECDSA_WITH_SHA384, Self::Ecdsa(Hash::Sha384)),
            (oids::OID_SIG_ECDSA_WITH_SHA512, Self::Ecdsa(Hash::Sha512)),
            (oids::OID_SIG_ED25519, Self::Ed25519),
        ];
        // PSS has one identifier, and names its hash in the parameters.
        let pss = identifier.parameters.as_ref().filter(|_| identifier.algorithm == oids::OID_PKCS1_RSASSAPSS);
        let pss = pss.and_then(|parameters| RsaSsaPssParams::try_from(parameters).ok());
        let name = pss.as_ref().map_or(&identifier.algorithm, RsaSsaPssParams::hash_algorithm_oid);
        let found = known.into_iter().find(|(oid, _)| oid == name).map(|(_, scheme)| scheme);
        found.with_context(|| format!("cannot verify signature: insecure algorithm or unknown one, {name}"))
    }
}

/// Checks that `signature` was made over `message` by the private half of `key`.
pub(crate) fn verify_signature(
    key: &PublicKey,
    scheme: Scheme,
    message: &[u8],
    signature: &[u8],
) -> anyhow::Result<()> {
    use Hash::{Sha256, Sha384, Sha512};
    let verify_with_ring = |algorithm: &'static dyn VerificationAlgorithm, key: &[u8]| {
        UnparsedPublicKey::new(algorithm, key).verify(message, signature).is_ok()
    };
    let is_valid = match (key, scheme) {
        (PublicKey::Rsa { modulus, exponent }, Scheme::Pss(hash)) if SMALL_RSA_BYTES.contains(&modulus.len()) => {
            verify_pss(modulus, exponent, hash, message, signature) == Some(hash.of(&[]).as_ref().len())
        }
        (PublicKey::Rsa { modulus, exponent }, _) => {
            let algorithm = match scheme {
                Scheme::Pkcs1(Sha256) => &algorithms::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY,
                Scheme::Pkcs1(Sha384) => &algorithms::RSA_PKCS1_2048_8192_SHA384,
                Scheme::Pkcs1(Sha512) => &algorithms::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY,
                Scheme::Pss(Sha256) => &algorithms::RSA_PSS_2048_8192_SHA256,
                Scheme::Pss(Sha384) => &algorithms::RSA_PSS_2048_8192_SHA384,
                Scheme::Pss(Sha512) => &algorithms::RSA_PSS_2048_8192_SHA512,
                Scheme::Ecdsa(_) | Scheme::Ed25519 => bail!("the signature is not of an RSA key"),
            };
            RsaPublicKeyComponents { n: modulus, e: exponent }.verify(algorithm, message, signature).is_ok()
        }
        (PublicKey::Ecdsa { curve, point }, Scheme::Ecdsa(hash)) => match (curve, hash) {
            (Curve::P256, Sha256) => verify_with_ring(&algorithms::ECDSA_P256_SHA256_ASN1, point),
            (Curve::P256, Sha384) => verify_with_ring(&algorithms::ECDSA_P256_SHA384_ASN1, point),
            (Curve::P384, Sha256) => verify_with_ring(&algorithms::ECDSA_P384_SHA256_ASN1, point),
            (Curve::P384, Sha384) => verify_with_ring(&algorithms::ECDSA_P384_SHA384_ASN1, point),
            (Curve::P521, _) | (_, Sha512) => curve.verify(point, hash.of(message).as_ref(), signature),
        },
        (PublicKey::Ed25519(key), Scheme::Ed25519) => verify_with_ring(&algorithms::ED25519, key),
        _ => false,
    };
    ensure!(is_valid, "the signature does not match the key");
    Ok(())
}

/// Verifies an RSA-PSS signature whatever the length of its salt. Go makes the salt as long as it can by default.
pub(crate) fn verify_pss_with_any_salt(
    modulus: &[u8],
    exponent: &[u8],
    hash: Hash,
    message: &[u8],
    signature: &[u8],
) -> bool {
    verify_pss(modulus, exponent, hash, message, signature).is_some()
}

/// Verifies an RSA-PSS signature as in RFC 8017, section 8.1.2, and returns the length of its salt.
fn verify_pss(modulus: &[u8], exponent: &[u8], hash: Hash, message: &[u8], signature: &[u8]) -> Option<usize> {
    let [modulus, exponent, signature] = [modulus, exponent, signature].map(BigUint::from_bytes_be);
    let is_in_range = signature < modulus && (2..=32).contains(&exponent.bits());
    let encoded = is_in_range.then(|| signature.modpow(&exponent, &modulus))?;
    let bits = modulus.bits() - 1;
    let digest = hash.of(message);
    let digest = digest.as_ref();
    let bytes = encoded.to_bytes_be();
    let mut padded = vec![0; (bits.div_ceil(8) as usize).checked_sub(bytes.len())?];
    padded.extend(bytes);
    let rest = padded.strip_suffix(&[0xbc])?;
    let (masked, seed) = rest.split_at(rest.len() - digest.len());
    let mask = (0_u32..).flat_map(|counter| hash.of(&[seed, &counter.to_be_bytes()].concat()).as_ref().to_vec());
    let mut block: Vec<u8> = masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect();
    block[0] &= 0xff >> (bits.next_multiple_of(8) - bits);
    let salt = block[block.iter().position(|byte| *byte != 0)?..].strip_prefix(&[1])?;
    (encoded.bits() <= bits && hash.of(&[&[0; 8], digest, salt].concat()).as_ref() == seed).then_some(salt.len())
}

/// Returns the signature schemes that [`verify_handshake`] supports, in order of preference.
pub fn handshake_schemes() -> Vec<SignatureScheme> {
    HANDSHAKE_SCHEMES.iter().map(|(name, _)| *name).collect()
}

/// Checks that the peer of a TLS handshake holds the key of its certificate.
pub fn verify_handshake(
    version: ProtocolVersion,
    message: &[u8],
    leaf: &[u8],
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, rustls::Error> {
    let scheme = HANDSHAKE_SCHEMES.iter().find(|(name, _)| *name == signed.scheme).map(|(_, scheme)| *scheme);
    let scheme = scheme.filter(|scheme| version == ProtocolVersion::TLSv1_2 || !matches!(scheme, Scheme::Pkcs1(_)));
    let scheme = scheme.ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
    let key = super::parse(leaf).and_then(|leaf| PublicKey::from_info(leaf.public_key()));
    let key = key.map_err(|_| CertificateError::BadEncoding)?;
    verify_signature(&key, scheme, message, signed.signature()).map_err(|_| CertificateError::BadSignature)?;
    Ok(HandshakeSignatureValid::assertion())
}
