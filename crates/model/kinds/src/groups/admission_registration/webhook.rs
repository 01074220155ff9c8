//! The two kinds of webhook configuration.

use std::collections::HashSet;

use coracle_cel::Environment;
use coracle_cel::url::Url;
use coracle_json::Value;

use super::{expression, matching};
use crate::Write;
use crate::toolkit::column::{AGE, NAME, count};
use crate::toolkit::syntax::{broken, dns_1035_label, dns_subdomain, domain};
use crate::toolkit::{AlsoChanged, At, Rechecks, Row, ValueExt};

pub(super) const VALIDATING: Row = Row {
    name: "ValidatingWebhookConfiguration",
    plural: "validatingwebhookconfigurations",
    categories: &["api-extensions"],
    defaults: &[
        ("ValidatingWebhook", default_webhook),
        ("RuleWithOperations", |rule| rule.set_default("scope", "*")),
        ("ServiceReference", |service| service.set_default("port", 443)),
    ],
    generation: &["webhooks"],
    also_changed: AlsoChanged::EmptyField,
    bare_finalizers: true,
    update_needs_version: true,
    rechecks: Rechecks::WHOLE,
    validate,
    columns: &[NAME, count("Webhooks", "How many webhooks it has.", "webhooks"), AGE],
    ..Row::CLUSTER
};

pub(super) const MUTATING: Row = Row {
    name: "MutatingWebhookConfiguration",
    plural: "mutatingwebhookconfigurations",
    defaults: &[("MutatingWebhook", |webhook| {
        default_webhook(webhook);
        webhook.set_default("reinvocationPolicy", "Never");
    })],
    ..VALIDATING
};

fn default_webhook(webhook: &mut Value) {
    matching::default(webhook);
    webhook.set_default("failurePolicy", "Fail");
    webhook.set_default("timeoutSeconds", 10);
}

fn validate(configuration: At, _: Write) {
    let mut names = HashSet::new();
    for webhook in configuration.each("webhooks") {
        if let Some(name) = webhook.field("name").required() {
            name.syntax(|name| domain(name, 3));
            name.unique(&mut names);
        }
        webhook.each("rules").for_each(matching::rule);
        matching::selectors(webhook);
        webhook.field("failurePolicy").one_of(&["Fail", "Ignore"]);
        webhook.field("sideEffects").missing_if(!webhook.has("sideEffects"), "must be None or NoneOnDryRun");
        webhook.field("sideEffects").maybe_one_of(&["None", "NoneOnDryRun"]);
        webhook.field("timeoutSeconds").within(1..=30);
        webhook.field("reinvocationPolicy").maybe_one_of(&["IfNeeded", "Never"]);
        client(webhook.field("clientConfig"));
        expression::conditions(webhook.field("matchConditions"), &Environment::admission().with_authorizer());
        review_versions(webhook.field("admissionReviewVersions"));
    }
}

/// The versions of a review that a webhook takes, for admission or for conversion.
pub fn review_versions(versions: At) {
    let mut seen = HashSet::new();
    for version in versions.items() {
        if seen.insert(version.text()) { version.syntax(dns_1035_label) } else { version.invalid("duplicate version") }
    }
    if versions.required().is_some() {
        versions.invalid_if(!seen.contains("v1") && !seen.contains("v1beta1"), "must include v1 or v1beta1");
    }
}

/// A `clientConfig`.
pub fn client(client: At) {
    match (client.given("url"), client.given("service")) {
        (Some(url), None) => match Url::parse(url.text()) {
            None => url.missing("must be a valid URL, of the form https://host[/path]"),
            Some(parts) => {
                url.invalid_if(parts.scheme != "https", "'https' is the only allowed URL scheme");
                url.invalid_if(parts.host.is_empty(), "host must be specified");
                url.invalid_if(parts.has_user, "may not have a user");
                url.invalid_if(!parts.fragment.is_empty(), "may not have a fragment");
                url.invalid_if(!parts.query.is_empty(), "may not have a query");
            }
        },
        (None, Some(service)) => {
            // Kubernetes reports each of these two under the name of the other.
            service.field_as("name", "namespace").required();
            service.field_as("namespace", "name").required();
            service.field("port").port();
            service.field("path").may_be(service_path);
        }
        _ => client.missing("exactly one of url or service is required"),
    }
}

fn service_path(path: &str) -> Vec<String> {
    let mut faults = broken([(!path.starts_with('/'), "must start with a '/'")]);
    let rest = path.get(1..).unwrap_or_default();
    if path != "/" {
        faults.extend(rest.strip_suffix('/').unwrap_or(rest).split('/').flat_map(dns_subdomain));
    }
    faults
}
