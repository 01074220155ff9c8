//! Checks that a TLS Secret holds a certificate and the matching private key.
//!
//! It parses the key's DER itself, because `ring` rejects keys that Go accepts, such as P-521 and short RSA keys.

use ring::signature::{Ed25519KeyPair, KeyPair};
use x509_parser::der_parser::asn1_rs::{Any, FromDer, Tag};
use x509_parser::pem::Pem;
use x509_parser::public_key::PublicKey;

/// Checks a PEM certificate against a PEM key. The error never quotes either, because it is sent to the client.
pub(super) fn check(certificate: &[u8], key: &[u8]) -> Result<(), &'static str> {
    let block =
        |pem, label: fn(&str) -> bool| Pem::iter_from_buffer(pem).map_while(Result::ok).find(|it| label(&it.label));
    let certificate = block(certificate, |label| label == "CERTIFICATE").ok_or("tls.crt has no PEM certificate")?;
    let key = block(key, |label| label.ends_with("PRIVATE KEY")).ok_or("tls.key has no PEM private key")?;
    let certificate = certificate.parse_x509().map_err(|_| "the certificate in tls.crt cannot be read")?;
    let certified = certificate.public_key();
    let expected = match certified.parsed() {
        Ok(PublicKey::RSA(rsa)) => rsa.modulus,
        _ => &certified.subject_public_key.data,
    };
    match public_part(&key.contents, true).ok_or("the private key in tls.key cannot be read")? {
        PublicPart::Known(found) if found != expected => Err("private key does not match public key"),
        _ => Ok(()),
    }
}

enum PublicPart {
    /// An RSA modulus, or a point on an elliptic curve.
    Known(Vec<u8>),
    /// The key is an elliptic curve key that omits its public point.
    Omitted,
}

/// Extracts the public key from PKCS #1, SEC 1 or an Ed25519 seed. With `may_wrap`, it also accepts PKCS #8 around one
/// of those.
fn public_part(der: &[u8], may_wrap: bool) -> Option<PublicPart> {
    let (_, outer) = Any::from_der(der).ok()?;
    if outer.tag() == Tag::OctetString {
        let pair = Ed25519KeyPair::from_seed_unchecked(outer.data).ok()?;
        return Some(PublicPart::Known(pair.public_key().as_ref().to_vec()));
    }
    match &members(outer.data)[..] {
        [_, modulus, ..] if modulus.tag() == Tag::Integer => Some(PublicPart::Known(modulus.data.to_vec())),
        [_, algorithm, inner, ..] if algorithm.tag() == Tag::Sequence && may_wrap => public_part(inner.data, false),
        [_, scalar, optional @ ..] if scalar.tag() == Tag::OctetString => {
            let Some(point) = optional.iter().find(|member| member.tag() == Tag(1)) else {
                return Some(PublicPart::Omitted);
            };
            // A DER bit string starts with the number of its unused bits.
            Some(PublicPart::Known(members(point.data).first()?.data.get(1..)?.to_vec()))
        }
        _ => None,
    }
}

/// Returns the first four values of a DER sequence.
fn members(mut der: &[u8]) -> Vec<Any<'_>> {
    let next = || {
        let member;
        (der, member) = Any::from_der(der).ok()?;
        Some(member)
    };
    std::iter::from_fn(next).take(4).collect()
}
