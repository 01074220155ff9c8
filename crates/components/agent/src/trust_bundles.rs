//! Reads the certificates that a `clusterTrustBundle` projection selects.

use std::collections::BTreeSet;

use coracle_api::{ResourceId, Result};
use coracle_client::{Client, Selection};
use coracle_objects::pod::TrustBundleProjection;

pub(crate) const RESOURCE: ResourceId = ResourceId::of("certificates.k8s.io", "v1beta1", "clustertrustbundles");
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";
const PEM_LINE_BYTES: usize = 64;

/// Returns the file's contents, or `None` if the projection selects no bundle and is not optional.
pub async fn read(client: &Client, projection: &TrustBundleProjection) -> Result<Option<String>> {
    let (field_selector, label_selector) = match (&projection.name, &projection.label_selector) {
        (Some(name), _) => (format!("metadata.name={name}"), String::new()),
        (None, Some(labels)) => (format!("spec.signerName={}", projection.signer_name), labels.to_string()),
        (None, None) => return Ok(projection.optional.then(String::new)),
    };
    let selection = Selection { field_selector, label_selector, ..Selection::default() };
    let mut bundles = String::new();
    for bundle in client.list(&RESOURCE, selection).await? {
        bundles.push_str(bundle.value()?["spec"]["trustBundle"].as_str().unwrap_or_default());
    }
    Ok((projection.optional || !bundles.is_empty()).then(|| distinct_certificates(&bundles)))
}

/// Returns each certificate once, without the text around it.
fn distinct_certificates(pem: &str) -> String {
    let bodies = pem.split(BEGIN).skip(1).filter_map(|block| block.split_once(END));
    let distinct: BTreeSet<Vec<char>> =
        bodies.map(|(body, _)| body.chars().filter(|each| !each.is_whitespace()).collect()).collect();
    let mut file = String::new();
    for body in distinct {
        let lines: Vec<String> = body.chunks(PEM_LINE_BYTES).map(String::from_iter).collect();
        file += &format!("{BEGIN}\n{}\n{END}\n", lines.join("\n"));
    }
    file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_line_ends_and_duplicates_do_not_reach_the_file() {
        let long = "A".repeat(PEM_LINE_BYTES);
        let bundles = format!("# One\r\n{BEGIN}\r\nBB\r\nBB\r\n{END}{BEGIN}\n{long}CCCC\n{END}\n{BEGIN}\nBBBB\n{END}");
        assert_eq!(distinct_certificates(&bundles), format!("{BEGIN}\n{long}\nCCCC\n{END}\n{BEGIN}\nBBBB\n{END}\n"));
    }
}
