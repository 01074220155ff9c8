//! Issues the certificates that CertificateSigningRequests ask for, under the cluster's own authority.
//!
//! rcgen cannot build them: its subject holds one value for each attribute, and each of a user's groups is an
//! organization.

use anyhow::Context;
use coracle_api::Time;
use coracle_objects::certificate::{RequestSpec, alternative_names};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::SigningKey;
use ring::hmac;
use x509_parser::prelude::{
    FromDer, GeneralName, ParsedExtension, X509Certificate, X509CertificationRequest, X509Name,
};
use yasna::models::{ObjectIdentifier, TaggedDerValue};
use yasna::tags::{TAG_GENERALIZEDTIME, TAG_PRINTABLESTRING, TAG_UTCTIME, TAG_UTF8STRING};
use yasna::{DERWriter, Tag};

use crate::credentials::Credentials;

/// A certificate is valid from this long before it was issued, for hosts whose clocks are behind.
const BACKDATE_SECONDS: i64 = 5 * 60;
/// A certificate with a shorter lifetime does not have the backdating taken out of it.
const SHORT_LIFETIME_SECONDS: i64 = 8 * 3600;

const ECDSA_WITH_SHA256: &[u64] = &[1, 2, 840, 10045, 4, 3, 2];
const COMMON_NAME: u64 = 3;
const SUBJECT_SERIAL_NUMBER: u64 = 5;
/// The attributes under 2.5.4 that Kubernetes copies from a request, in the order in which it writes them: country,
/// province, locality, street, postal code, organization, unit, common name and serial number.
const SUBJECT_ATTRIBUTES: [u64; 9] = [6, 8, 7, 9, 17, 10, 11, COMMON_NAME, SUBJECT_SERIAL_NUMBER];

const SERIAL_NUMBER_BYTES: usize = 16;
const RANDOM_BYTES: usize = 8;

/// Returns a certificate in PEM. `request` is the DER of a PKCS #10 request that the signer's rules allow.
pub(crate) fn issue(
    credentials: &Credentials,
    request: &[u8],
    spec: &RequestSpec,
    max_lifetime_seconds: i64,
    now: Time,
) -> anyhow::Result<String> {
    let (_, request) = X509CertificationRequest::from_der(request)?;
    let info = &request.certification_request_info;
    let authority = pem::parse(credentials.authority())?;
    let authority = coracle_registry::x509::parse(authority.contents())?;
    let random = ring::rand::generate::<[u8; RANDOM_BYTES]>(&ring::rand::SystemRandom::new());
    let serial_number = serial_number(&credentials.token_key(), random.ok().context("no random bytes")?.expose());

    let lifetime = spec.expiration_seconds.map_or(max_lifetime_seconds, |asked| asked.min(max_lifetime_seconds));
    let lifetime = if lifetime < SHORT_LIFETIME_SECONDS { lifetime } else { lifetime - BACKDATE_SECONDS };
    let lifetime = lifetime.min(authority.validity().not_after.timestamp() - now.unix_seconds());

    let subject = subject(&info.subject);
    let has_empty_subject = subject == [0x30, 0];
    let extensions = extensions(&request, &spec.usages, &authority, has_empty_subject);
    let contents = sequence(&[
        yasna::construct_der(|writer| writer.write_tagged(Tag::context(0), |version| version.write_u8(2))),
        yasna::construct_der(|writer| writer.write_bigint_bytes(&serial_number, true)),
        sequence(&[oid(ECDSA_WITH_SHA256)]),
        authority.subject().as_raw().to_vec(),
        sequence(&[time(now.plus_seconds(-BACKDATE_SECONDS)), time(now.plus_seconds(lifetime))]),
        subject,
        info.subject_pki.raw.to_vec(),
        yasna::construct_der(|writer| writer.write_tagged(Tag::context(3), |all| all.write_der(&extensions))),
    ]);
    let signature = credentials.authority_key()?.sign(&contents)?;
    let signature = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
    let certificate = Pem::new("CERTIFICATE", sequence(&[contents, sequence(&[oid(ECDSA_WITH_SHA256)]), signature]));
    Ok(pem::encode_config(&certificate, EncodeConfig::new().set_line_ending(LineEnding::LF)))
}

/// Returns whether this cluster gave a certificate its serial number. It says nothing about the signature.
///
/// The in-memory clusters of one process share an authority. Without this check, each would accept the others' users.
pub(crate) fn has_own_serial_number(token_key: &hmac::Key, certificate: &[u8]) -> bool {
    coracle_registry::x509::parse(certificate).is_ok_and(|certificate| {
        let found = certificate.raw_serial();
        found.first_chunk().is_some_and(|random| found == serial_number(token_key, *random))
    })
}

/// Returns the random bytes, followed by a part of their HMAC under the cluster's secret.
fn serial_number(token_key: &hmac::Key, mut random: [u8; RANDOM_BYTES]) -> Vec<u8> {
    // DER would add or drop a byte if the first were too large, or zero.
    random[0] = (random[0] & 0x3f) | 0x40;
    let tag = hmac::sign(token_key, &[b"certificate serial number ", &random[..]].concat());
    random.iter().chain(tag.as_ref()).take(SERIAL_NUMBER_BYTES).copied().collect()
}

/// Encodes a sequence of values that are in DER already.
fn sequence(items: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| writer.write_sequence(|all| items.iter().for_each(|item| all.next().write_der(item))))
}

fn oid(arcs: &[u64]) -> Vec<u8> {
    yasna::construct_der(|writer| writer.write_oid(&ObjectIdentifier::from_slice(arcs)))
}

fn primitive(tag: Tag, bytes: &[u8]) -> Vec<u8> {
    yasna::construct_der(|writer| writer.write_tagged_der(&TaggedDerValue::from_tag_and_bytes(tag, bytes.to_vec())))
}

/// X.509 writes a year with two digits until 2049, and with four from then on.
fn time(time: Time) -> Vec<u8> {
    let digits = time.to_string().replace(['-', 'T', ':'], "");
    match digits.as_str() {
        early if early < "2050" => primitive(TAG_UTCTIME, &early.as_bytes()[2..]),
        late => primitive(TAG_GENERALIZEDTIME, late.as_bytes()),
    }
}

/// Encodes the subject as Go does. The values of one attribute form a set, so DER sorts a user's groups.
fn subject(requested: &X509Name) -> Vec<u8> {
    let sets = SUBJECT_ATTRIBUTES.into_iter().filter_map(|attribute| {
        let arcs = [2, 5, 4, attribute];
        let matching =
            requested.iter_attributes().filter(|each| each.attr_type().iter().is_some_and(|own| own.eq(arcs)));
        let mut values: Vec<&str> = matching.flat_map(|each| each.as_str()).collect();
        if [COMMON_NAME, SUBJECT_SERIAL_NUMBER].contains(&attribute) {
            values = Vec::from_iter(values.pop().filter(|last| !last.is_empty()));
        }
        let pair = |value: &str| {
            let is_printable =
                value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" '()+,-./:=?".contains(&byte));
            let tag = if is_printable { TAG_PRINTABLESTRING } else { TAG_UTF8STRING };
            sequence(&[oid(&arcs), primitive(tag, value.as_bytes())])
        };
        let write = |writer: DERWriter| {
            writer.write_set_of(|set| values.iter().for_each(|value| set.next().write_der(&pair(value))));
        };
        (!values.is_empty()).then(|| yasna::construct_der(write))
    });
    sequence(&sets.collect::<Vec<_>>())
}

/// Encodes an extension whose identifier is `2.5.29.number`.
fn extension(number: u64, is_critical: bool, value: &[u8]) -> Vec<u8> {
    let critical = if is_critical { yasna::construct_der(|writer| writer.write_bool(true)) } else { Vec::new() };
    sequence(&[oid(&[2, 5, 29, number]), critical, yasna::construct_der(|writer| writer.write_bytes(value))])
}

/// Of the extensions that a request asks for, only the alternative names are granted.
fn extensions(
    request: &X509CertificationRequest,
    usages: &[String],
    authority: &X509Certificate,
    has_empty_subject: bool,
) -> Vec<u8> {
    const KEY_USAGE: u64 = 15;
    const ALTERNATIVE_NAMES: u64 = 17;
    const BASIC_CONSTRAINTS: u64 = 19;
    const AUTHORITY_KEY_IDENTIFIER: u64 = 35;
    const EXTENDED_KEY_USAGE: u64 = 37;

    let has = |usage: &str| usages.iter().any(|each| each == usage);
    let mut all = Vec::new();
    let bits = (u8::from(has("digital signature")) << 7) | (u8::from(has("key encipherment")) << 5);
    if bits != 0 {
        let length = 8 - bits.trailing_zeros() as usize;
        all.push(extension(
            KEY_USAGE,
            true,
            &yasna::construct_der(|writer| writer.write_bitvec_bytes(&[bits], length)),
        ));
    }
    let purpose = oid(&[1, 3, 6, 1, 5, 5, 7, 3, if has("server auth") { 1 } else { 2 }]);
    all.push(extension(EXTENDED_KEY_USAGE, false, &sequence(&[purpose])));
    all.push(extension(BASIC_CONSTRAINTS, true, &sequence(&[])));
    for each in authority.extensions() {
        if let ParsedExtension::SubjectKeyIdentifier(identifier) = each.parsed_extension() {
            all.push(extension(
                AUTHORITY_KEY_IDENTIFIER,
                false,
                &sequence(&[primitive(Tag::context(0), identifier.0)]),
            ));
        }
    }
    // Each has its place in the order that Go writes, its tag, and its bytes.
    let names = alternative_names(request).filter_map(|name| match name {
        GeneralName::DNSName(name) => Some((0, 2, name.as_bytes())),
        GeneralName::RFC822Name(address) => Some((1, 1, address.as_bytes())),
        GeneralName::IPAddress(address) => Some((2, 7, *address)),
        GeneralName::URI(uri) => Some((3, 6, uri.as_bytes())),
        _ => None,
    });
    let mut names: Vec<_> = names.collect();
    names.sort_by_key(|(place, ..)| *place);
    if !names.is_empty() {
        let names: Vec<_> = names.into_iter().map(|(_, tag, bytes)| primitive(Tag::context(tag), bytes)).collect();
        all.push(extension(ALTERNATIVE_NAMES, has_empty_subject, &sequence(&names)));
    }
    sequence(&all)
}

#[cfg(test)]
mod tests {
    use coracle_registry::x509::{self, Roots, Usage};

    use super::*;

    #[test]
    fn a_certificate_is_valid_only_in_its_own_cluster_and_no_longer_than_the_authority() {
        let [ours, theirs] = [(); 2].map(|()| Credentials::ephemeral().unwrap());
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let request = rcgen::CertificateParams::default().serialize_request(&key).unwrap();
        let now: Time = "2030-01-01T00:00:00Z".parse().unwrap();
        let issued = pem::parse(issue(&ours, request.der(), &RequestSpec::default(), i64::MAX, now).unwrap()).unwrap();
        assert!(has_own_serial_number(&ours.token_key(), issued.contents()));
        assert!(!has_own_serial_number(&theirs.token_key(), issued.contents()));

        let certificate = x509::parse(issued.contents()).unwrap();
        let roots = Roots::from_pem(ours.authority().as_bytes()).unwrap();
        let expiry = roots.verify(&certificate, &[], Usage::Client, now.unix_seconds()).unwrap();
        assert_eq!(certificate.validity().not_after.timestamp(), expiry);
    }
}
