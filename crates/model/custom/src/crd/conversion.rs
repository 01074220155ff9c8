//! The rules for `spec.conversion`.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_json::Value;
use coracle_kinds::{At, ValueExt, validate_review_versions, validate_webhook_client};
use x509_parser::pem::Pem;

use crate::has_condition;

/// Whether the definition has a `caBundle` without any certificate in it, as the placeholder `Cg==` is.
pub fn has_invalid_ca_bundle(crd: &Value) -> bool {
    lacks_certificate(crd.text("spec.conversion.webhook.clientConfig.caBundle"))
}

fn lacks_certificate(bundle: &str) -> bool {
    let pem = BASE64_STANDARD.decode(bundle).unwrap_or_default();
    let is_certificate = |block: Pem| block.label == "CERTIFICATE" && block.parse_x509().is_ok();
    !bundle.is_empty() && !Pem::iter_from_buffer(&pem).map_while(Result::ok).any(is_certificate)
}

pub(super) fn validate(conversion: At, old_crd: Option<&Value>) {
    conversion.field("strategy").needs_one_of(&["None", "Webhook"]);
    let client = conversion.field_as("webhook.clientConfig", "webhookClientConfig");
    let versions = conversion.field_as("webhook.conversionReviewVersions", "conversionReviewVersions");
    if conversion.field("strategy").text() != "Webhook" {
        client.absent("should not be set when strategy is not set to Webhook");
        return versions.forbidden_if(!versions.is_empty(), "should not be set when strategy is not set to Webhook");
    }
    validate_webhook_client(client);
    // A definition may be installed with a placeholder, but one that is in use may not be given one.
    if old_crd.is_some_and(|old| has_condition(old, "Established") && !has_invalid_ca_bundle(old)) {
        let bundle = client.field("caBundle");
        bundle.invalid_if(lacks_certificate(bundle.text()), "unable to load root certificates: it holds none in PEM");
    }
    validate_review_versions(versions);
}
