//! The rules for `spec.conversion`.

use coracle_kinds::{At, validate_review_versions, validate_webhook_client};

pub(super) fn validate(conversion: At) {
    conversion.field("strategy").needs_one_of(&["None", "Webhook"]);
    let client = conversion.field_as("webhook.clientConfig", "webhookClientConfig");
    let versions = conversion.field_as("webhook.conversionReviewVersions", "conversionReviewVersions");
    if conversion.field("strategy").text() != "Webhook" {
        client.absent("should not be set when strategy is not set to Webhook");
        return versions.forbidden_if(!versions.is_empty(), "should not be set when strategy is not set to Webhook");
    }
    validate_webhook_client(client);
    validate_review_versions(versions);
}
