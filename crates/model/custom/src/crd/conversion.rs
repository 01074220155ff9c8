//! Validates a CRD's `spec.conversion`.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_json::Value;
use coracle_kinds::{Cursor, ValueExt, validate_review_versions, validate_webhook_client};
use x509_parser::pem::Pem;

use super::conditions::has_condition;

/// Returns whether the CRD has a `caBundle` that contains no certificate, such as the common placeholder `Cg==`.
pub fn has_invalid_ca_bundle(crd: &Value) -> bool {
    lacks_certificate(crd.text("spec.conversion.webhook.clientConfig.caBundle"))
}

fn lacks_certificate(bundle: &str) -> bool {
    let pem = BASE64_STANDARD.decode(bundle).unwrap_or_default();
    let is_certificate = |block: Pem| block.label == "CERTIFICATE" && block.parse_x509().is_ok();
    !bundle.is_empty() && !Pem::iter_from_buffer(&pem).map_while(Result::ok).any(is_certificate)
}

pub(super) fn validate(conversion: Cursor, old_crd: Option<&Value>) {
    conversion.field("strategy").require_one_of(&["None", "Webhook"]);
    let client = conversion.field_as("webhook.clientConfig", "webhookClientConfig");
    let versions = conversion.field_as("webhook.conversionReviewVersions", "conversionReviewVersions");
    if conversion.field("strategy").text() != "Webhook" {
        client.forbid_if_set("should not be set when strategy is not set to Webhook");
        return versions.forbidden_if(!versions.is_empty(), "should not be set when strategy is not set to Webhook");
    }
    validate_webhook_client(client);
    // A CRD may be created with a placeholder bundle, but an established CRD with a valid bundle may not be given one.
    if old_crd.is_some_and(|old| has_condition(old, "Established") && !has_invalid_ca_bundle(old)) {
        let bundle = client.field("caBundle");
        bundle.invalid_if(lacks_certificate(bundle.text()), "unable to load root certificates: it holds none in PEM");
    }
    validate_review_versions(versions);
}
