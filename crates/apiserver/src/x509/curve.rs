//! The two things that ring does not do on NIST's curves: verify with P-521 or SHA-512, and find a private key's point.
//!
//! The crates that do them would add some twenty others to every user's test build. This arithmetic does not run in
//! constant time, so nothing is ever signed with it.

use x509_parser::num_bigint::{BigInt, Sign};
use x509_parser::oid_registry::{OID_EC_P256, OID_NIST_EC_P384, OID_NIST_EC_P521, Oid};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Curve {
    P256,
    P384,
    P521,
}

/// The prime, `b`, the generator's x and y, and the order. From FIPS 186-4, appendix D.
const P256: [&str; 5] = [
    "ffffffff00000001000000000000000000000000ffffffffffffffffffffffff",
    "5ac635d8aa3a93e7b3ebbd55769886bc651d06b0cc53b0f63bce3c3e27d2604b",
    "6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296",
    "4fe342e2fe1a7f9b8ee7eb4a7c0f9e162bce33576b315ececbb6406837bf51f5",
    "ffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551",
];
const P384: [&str; 5] = [
    "fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffeffffffff0000000000000000ffffffff",
    "b3312fa7e23ee7e4988e056be3f82d19181d9c6efe8141120314088f5013875ac656398d8a2ed19d2a85c8edd3ec2aef",
    "aa87ca22be8b05378eb1c71ef320ad746e1d3b628ba79b9859f741e082542a385502f25dbf55296c3a545e3872760ab7",
    "3617de4a96262c6f5d9e98bf9292dc29f8f41dbd289a147ce9da3113b5f0b8c00a60b1ce1d7e819d7a431d7c90ea0e5f",
    "ffffffffffffffffffffffffffffffffffffffffffffffffc7634d81f4372ddf581a0db248b0a77aecec196accc52973",
];
const P521: [&str; 5] = [
    "01ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff\
     ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff",
    "0051953eb9618e1c9a1f929a21a0b68540eea2da725b99b315f3b8b489918ef109\
     e156193951ec7e937b1652c0bd3bb1bf073573df883d2c34f1ef451fd46b503f00",
    "00c6858e06b70404e9cd9e3ecb662395b4429c648139053fb521f828af606b4d3d\
     baa14b5e77efe75928fe1dc127a2ffa8de3348b3c1856a429bf97e7e31c2e5bd66",
    "011839296a789a3bc0045c8a5fb42c7d1bd998f54449579b446817afbd17273e66\
     2c97ee72995ef42640c550b9013fad0761353c7086a272c24088be94769fd16650",
    "01ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff\
     fa51868783bf2f966b7fcc0148f709a5d03bb5c9b8899c47aebb6fb71e91386409",
];

/// In projective coordinates.
type Point = [BigInt; 3];

/// The curve y² = x³ - 3x + b, modulo `prime`.
struct Group {
    prime: BigInt,
    b: BigInt,
    generator: Point,
    order: BigInt,
}

fn integer(bytes: &[u8]) -> BigInt {
    BigInt::from_bytes_be(Sign::Plus, bytes)
}

impl Curve {
    pub(crate) const ALL: [Self; 3] = [Self::P256, Self::P384, Self::P521];

    pub(super) fn oid(self) -> Oid<'static> {
        match self {
            Self::P256 => OID_EC_P256,
            Self::P384 => OID_NIST_EC_P384,
            Self::P521 => OID_NIST_EC_P521,
        }
    }

    pub(crate) fn bits(self) -> usize {
        match self {
            Self::P256 => 256,
            Self::P384 => 384,
            Self::P521 => 521,
        }
    }

    /// The length of a private key, and of each coordinate.
    pub(crate) fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    fn group(self) -> Group {
        let constants = match self {
            Self::P256 => P256,
            Self::P384 => P384,
            Self::P521 => P521,
        };
        let [prime, b, x, y, order] = constants.map(|hex| BigInt::parse_bytes(hex.as_bytes(), 16).unwrap_or_default());
        Group { prime, b, generator: [x, y, 1.into()], order }
    }

    /// The uncompressed public point of a private key.
    pub(crate) fn public_point(self, private_key: &[u8]) -> Option<Vec<u8>> {
        let group = self.group();
        let mut point = vec![4];
        for coordinate in group.sum_of_products(&[(integer(private_key), &group.generator)])? {
            let (_, bytes) = coordinate.to_bytes_be();
            point.extend(std::iter::repeat_n(0, self.bytes() - bytes.len()).chain(bytes));
        }
        Some(point)
    }

    /// ECDSA, as in FIPS 186-4, section 6.4.2. The signature is in DER.
    pub(super) fn verify(self, point: &[u8], digest: &[u8], signature: &[u8]) -> bool {
        let group = self.group();
        let Group { prime, b, generator, order } = &group;
        let check = || {
            let coordinates = point.strip_prefix(&[4]).filter(|both| both.len() == 2 * self.bytes())?;
            let [x, y] = [&coordinates[..self.bytes()], &coordinates[self.bytes()..]].map(integer);
            let is_on_curve = (x.pow(3) - 3 * &x + b - y.pow(2)) % prime == BigInt::ZERO;
            let integers =
                yasna::parse_der(signature, |reader| reader.collect_sequence_of(|each| each.read_bigint_bytes()));
            let [(r, true), (s, true)] = &integers.ok()?[..] else { return None };
            let [r, s] = [r, s].map(|bytes| integer(bytes));
            let are_in_range = [&r, &s].iter().all(|each| BigInt::ZERO < **each && *each < order);
            let inverse = s.modinv(order).filter(|_| is_on_curve && are_in_range)?;
            let truncated = integer(digest) >> (8 * digest.len()).saturating_sub(self.bits());
            let key = [x, y, 1.into()];
            let [x, _] =
                group.sum_of_products(&[(truncated * &inverse % order, generator), (&r * &inverse % order, &key)])?;
            Some(x % order == r)
        };
        check().unwrap_or(false)
    }
}

impl Group {
    /// The affine coordinates of the sum. `None` for the point at infinity.
    fn sum_of_products(&self, terms: &[(BigInt, &Point)]) -> Option<[BigInt; 2]> {
        let mut sum = [0, 1, 0].map(BigInt::from);
        for bit in (0..self.order.bits()).rev() {
            sum = self.add(&sum, &sum);
            for (_, point) in terms.iter().filter(|(factor, _)| factor.bit(bit)) {
                sum = self.add(&sum, point);
            }
        }
        // `%` keeps the sign of a negative number.
        let [x, y, z] = sum.map(|coordinate| coordinate + &self.prime);
        let inverse = z.modinv(&self.prime)?;
        Some([x, y].map(|coordinate| coordinate * &inverse % &self.prime))
    }

    /// The complete addition law of Renes, Costello and Batina, which has no special cases.
    fn add(&self, [x1, y1, z1]: &Point, [x2, y2, z2]: &Point) -> Point {
        let [xx, yy, zz] = [x1 * x2, y1 * y2, z1 * z2];
        let [xy, yz, xz] = [x1 * y2 + x2 * y1, y1 * z2 + y2 * z1, x1 * z2 + x2 * z1];
        let u: BigInt = 3 * (&self.b * &zz - &xz) % &self.prime;
        let v: BigInt = 3 * (&self.b * &xz - &xx - 3 * &zz) % &self.prime;
        let w: BigInt = 3 * (xx - zz);
        let [plus, minus] = [&yy + &u, yy - u];
        [&xy * &minus - &yz * &v, &w * v + &plus * minus, yz * plus + xy * w].map(|sum| sum % &self.prime)
    }
}

#[cfg(test)]
mod tests {
    use ring::digest::{SHA256, SHA384, digest};
    use ring::rand::SystemRandom;
    use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, ECDSA_P384_SHA384_ASN1_SIGNING, EcdsaKeyPair};

    use super::*;

    #[test]
    fn the_arithmetic_agrees_with_ring_where_both_apply() {
        for (curve, algorithm, hash) in [
            (Curve::P256, &ECDSA_P256_SHA256_ASN1_SIGNING, &SHA256),
            (Curve::P384, &ECDSA_P384_SHA384_ASN1_SIGNING, &SHA384),
        ] {
            let random = SystemRandom::new();
            let private_key = vec![7; curve.bytes()];
            let mut point = curve.public_point(&private_key).unwrap();
            let pair = EcdsaKeyPair::from_private_key_and_public_key(algorithm, &private_key, &point, &random).unwrap();
            let signature = pair.sign(&random, b"signed").unwrap();
            let holds =
                |point: &[u8], message: &[u8]| curve.verify(point, digest(hash, message).as_ref(), signature.as_ref());
            assert!(holds(&point, b"signed") && !holds(&point, b"other"));
            point[1] ^= 1;
            assert!(!holds(&point, b"signed"));
        }
    }

    #[test]
    fn a_signature_of_zeros_holds_for_nothing() {
        let point = Curve::P521.public_point(&[7]).unwrap();
        assert!(!Curve::P521.verify(&point, &[0; 64], &crate::x509::integers_to_der([&[0], &[0]])));
    }
}
