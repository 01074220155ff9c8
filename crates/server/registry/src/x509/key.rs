//! Public keys, and their form in DER: a SubjectPublicKeyInfo.

use anyhow::{Context, bail};
use x509_parser::num_bigint::BigUint;
use x509_parser::oid_registry::{OID_KEY_TYPE_EC_PUBLIC_KEY, OID_PKCS1_RSAENCRYPTION, OID_SIG_ED25519};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};
use x509_parser::public_key::RSAPublicKey;
use yasna::models::ObjectIdentifier;

use super::Curve;

/// A public key of one of the types that Go accepts in a certificate.
#[derive(Clone, PartialEq, Eq)]
pub enum PublicKey {
    /// An RSA key. Both integers are big-endian, without leading zeros.
    Rsa { modulus: Vec<u8>, exponent: Vec<u8> },
    /// An ECDSA key. The point is uncompressed: the byte 4, followed by both coordinates.
    Ecdsa { curve: Curve, point: Vec<u8> },
    /// An Ed25519 key.
    Ed25519(Vec<u8>),
}

impl PublicKey {
    /// Reads the key from a SubjectPublicKeyInfo.
    pub fn from_info(info: &SubjectPublicKeyInfo) -> anyhow::Result<Self> {
        let algorithm = &info.algorithm.algorithm;
        let bytes = &*info.subject_public_key.data;
        if *algorithm == OID_PKCS1_RSAENCRYPTION {
            Self::from_pkcs1(bytes)
        } else if *algorithm == OID_KEY_TYPE_EC_PUBLIC_KEY {
            let named = info.algorithm.parameters.as_ref().and_then(|parameters| parameters.as_oid().ok());
            let curve = Curve::ALL.into_iter().find(|curve| named.as_ref() == Some(&curve.oid()));
            Ok(Self::Ecdsa {
                curve: curve.context("the key's curve is not P-256, P-384 or P-521")?,
                point: bytes.into(),
            })
        } else if *algorithm == OID_SIG_ED25519 {
            Ok(Self::Ed25519(bytes.into()))
        } else {
            bail!("the key's algorithm, {algorithm}, is not RSA, ECDSA or Ed25519")
        }
    }

    /// Reads an RSA key in PKCS #1 form.
    pub fn from_pkcs1(der: &[u8]) -> anyhow::Result<Self> {
        let (_, key) = RSAPublicKey::from_der(der).ok().context("the RSA key is malformed")?;
        let trimmed = |bytes| BigUint::from_bytes_be(bytes).to_bytes_be();
        Ok(Self::Rsa { modulus: trimmed(key.modulus), exponent: trimmed(key.exponent) })
    }

    /// Encodes the key as a SubjectPublicKeyInfo in DER.
    pub fn to_info(&self) -> Vec<u8> {
        let (algorithm, bytes) = match self {
            Self::Rsa { modulus, exponent } => (OID_PKCS1_RSAENCRYPTION, &integers_to_der([modulus, exponent])),
            Self::Ecdsa { point, .. } => (OID_KEY_TYPE_EC_PUBLIC_KEY, point),
            Self::Ed25519(bytes) => (OID_SIG_ED25519, bytes),
        };
        let arcs =
            |oid: x509_parser::oid_registry::Oid| ObjectIdentifier::new(oid.iter().into_iter().flatten().collect());
        yasna::construct_der(|info| {
            info.write_sequence(|info| {
                info.next().write_sequence(|identifier| {
                    identifier.next().write_oid(&arcs(algorithm));
                    match self {
                        Self::Rsa { .. } => identifier.next().write_null(),
                        Self::Ecdsa { curve, .. } => identifier.next().write_oid(&arcs(curve.oid())),
                        Self::Ed25519(_) => {}
                    }
                });
                info.next().write_bitvec_bytes(bytes, bytes.len() * 8);
            });
        })
    }
}

/// A sequence of two unsigned integers, which is the form of both an RSA key and an ECDSA signature.
pub fn integers_to_der(integers: [&[u8]; 2]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer
            .write_sequence(|sequence| integers.iter().for_each(|each| sequence.next().write_bigint_bytes(each, true)));
    })
}
