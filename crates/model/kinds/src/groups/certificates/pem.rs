//! Reads PEM as Go does: it skips other text and malformed blocks, and allows headers. `x509_parser` stops at either.

use base64::prelude::{BASE64_STANDARD, Engine};
use x509_parser::prelude::{FromDer, X509Certificate};

pub(super) struct Block<'a> {
    pub label: &'a str,
    pub has_headers: bool,
    pub contents: Vec<u8>,
}

impl Block<'_> {
    /// Parses the block, or returns why it is no certificate.
    pub(super) fn certificate(&self) -> Result<X509Certificate<'_>, &'static str> {
        match X509Certificate::from_der(&self.contents) {
            _ if self.label != "CERTIFICATE" => Err("is not a PEM block of type CERTIFICATE"),
            Ok(([], certificate)) => Ok(certificate),
            _ => Err("does not parse as X.509"),
        }
    }
}

pub(super) fn blocks(text: &str) -> Vec<Block<'_>> {
    let mut found = Vec::new();
    let mut open: Option<(&str, Vec<&str>)> = None;
    for line in text.lines().map(str::trim_end) {
        let label_after = |start: &str| line.strip_prefix(start)?.strip_suffix("-----");
        if let Some(label) = label_after("-----BEGIN ") {
            open = Some((label, Vec::new()));
        } else if let Some(end) = label_after("-----END ") {
            found.extend(
                open.take().filter(|(label, _)| *label == end).and_then(|(label, lines)| decode(label, &lines)),
            );
        } else if let Some((_, lines)) = &mut open {
            lines.push(line);
        }
    }
    found
}

fn decode<'a>(label: &'a str, lines: &[&str]) -> Option<Block<'a>> {
    let headers = lines.iter().take_while(|line| line.contains(':')).count();
    let contents = BASE64_STANDARD.decode(lines[headers..].concat().replace([' ', '\t'], "")).ok()?;
    Some(Block { label, has_headers: headers > 0, contents })
}
