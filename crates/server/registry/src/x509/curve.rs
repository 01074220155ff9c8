//! NIST's curves, and verification for those pairs of a curve and a hash that ring does not have.

use p256::ecdsa::signature::hazmat::PrehashVerifier;
use x509_parser::oid_registry::{OID_EC_P256, OID_NIST_EC_P384, OID_NIST_EC_P521, Oid};

/// A NIST elliptic curve.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Curve {
    /// NIST P-256.
    P256,
    /// NIST P-384.
    P384,
    /// NIST P-521.
    P521,
}

impl Curve {
    /// Every supported curve.
    pub const ALL: [Self; 3] = [Self::P256, Self::P384, Self::P521];

    pub(super) fn oid(self) -> Oid<'static> {
        match self {
            Self::P256 => OID_EC_P256,
            Self::P384 => OID_NIST_EC_P384,
            Self::P521 => OID_NIST_EC_P521,
        }
    }

    /// Returns the size of the curve's field in bits.
    pub fn bits(self) -> usize {
        match self {
            Self::P256 => 256,
            Self::P384 => 384,
            Self::P521 => 521,
        }
    }

    /// The length of a private key, and of each coordinate.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Verifies a DER signature of `digest` with the public key `point`.
    pub(super) fn verify(self, point: &[u8], digest: &[u8], signature: &[u8]) -> bool {
        macro_rules! verify_with {
            ($curve:ident) => {
                $curve::ecdsa::VerifyingKey::from_sec1_bytes(point)
                    .and_then(|key| key.verify_prehash(digest, &$curve::ecdsa::Signature::from_der(signature)?))
                    .is_ok()
            };
        }
        match self {
            Self::P256 => verify_with!(p256),
            Self::P384 => verify_with!(p384),
            Self::P521 => verify_with!(p521),
        }
    }
}
