//! The rules for `spec.conversion`.

use std::collections::HashSet;

use coracle_api::names::{dns_1035_label, dns_subdomain};
use coracle_cel::url::Url;
use coracle_kinds::At;

pub(super) fn validate(conversion: At) {
    conversion.field("strategy").needs_one_of(&["None", "Webhook"]);
    let client = conversion.field_as("webhook.clientConfig", "webhookClientConfig");
    let versions = conversion.field_as("webhook.conversionReviewVersions", "conversionReviewVersions");
    if conversion.field("strategy").text() != "Webhook" {
        client.absent("should not be set when strategy is not set to Webhook");
        return versions.forbidden_if(!versions.is_empty(), "should not be set when strategy is not set to Webhook");
    }
    match (client.given("url"), client.given("service")) {
        (Some(given), None) => url(given),
        (None, Some(given)) => service(given),
        _ => client.missing("exactly one of url or service is required"),
    }
    if versions.required().is_some() {
        let mut seen = HashSet::new();
        for version in versions.items() {
            if seen.insert(version.text()) {
                version.syntax(dns_1035_label)
            } else {
                version.invalid("duplicate version")
            }
        }
        versions
            .invalid_if(!seen.contains("v1") && !seen.contains("v1beta1"), "must include at least one of v1, v1beta1");
    }
}

fn url(given: At) {
    let Some(url) = Url::parse(given.text()) else { return given.missing("url must be a valid URL") };
    given.invalid_if(url.scheme != "https", "'https' is the only allowed URL scheme");
    given.invalid_if(url.host.is_empty(), "host must be specified");
    given.invalid_if(url.has_user, "user information is not permitted in the URL");
    given.invalid_if(!url.fragment.is_empty(), "fragments are not permitted in the URL");
    given.invalid_if(!url.query.is_empty(), "query parameters are not permitted in the URL");
}

fn service(service: At) {
    // Kubernetes reports each of these two under the name of the other.
    service.field_as("name", "namespace").required();
    service.field_as("namespace", "name").required();
    service.field("port").port();
    let Some(path) = service.given("path").filter(|path| !matches!(path.text(), "" | "/")) else { return };
    path.invalid_if(!path.text().starts_with('/'), "must start with a '/'");
    let mut after_first = path.text().chars();
    after_first.next();
    for segment in after_first.as_str().split_terminator('/') {
        if segment.is_empty() {
            path.invalid("a segment may not be empty")
        } else {
            path.syntax_of(segment, dns_subdomain)
        }
    }
}
