//! The kinds ValidatingWebhookConfiguration and MutatingWebhookConfiguration.

use std::collections::HashSet;

use coracle_cel::Environment;
use coracle_cel::url::Url;
use coracle_json::Value;

use super::{expression, matching};
use crate::column::{AGE, NAME, count};
use crate::row::{GenerationTrigger, MetadataChecks, Row};
use crate::validation::Cursor;
use crate::validation::syntax::{dns_1035_label, dns_subdomain, domain, failed_rules};
use crate::{ValueExt, Write};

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
    generation_trigger: GenerationTrigger::EmptyField,
    allows_unqualified_finalizers: true,
    update_needs_version: true,
    metadata_checks: MetadataChecks::OBJECT_META,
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
    matching::set_defaults(webhook);
    webhook.set_default("failurePolicy", "Fail");
    webhook.set_default("timeoutSeconds", 10);
}

fn validate(configuration: Cursor, _: Write) {
    let mut names = HashSet::new();
    for webhook in configuration.items_at("webhooks") {
        if let Some(name) = webhook.field("name").required() {
            name.check_syntax(|name| domain(name, 3));
            name.unique(&mut names);
        }
        webhook.items_at("rules").for_each(matching::validate_rule);
        matching::validate_selectors(webhook);
        webhook.field("failurePolicy").one_of(&["Fail", "Ignore"]);
        webhook.field("sideEffects").missing_if(!webhook.has("sideEffects"), "must be None or NoneOnDryRun");
        webhook.field("sideEffects").one_of_if_set(&["None", "NoneOnDryRun"]);
        webhook.field("timeoutSeconds").within(1..=30);
        webhook.field("reinvocationPolicy").one_of_if_set(&["IfNeeded", "Never"]);
        validate_webhook_client(webhook.field("clientConfig"));
        expression::validate_match_conditions(
            webhook.field("matchConditions"),
            &Environment::admission().with_authorizer(),
        );
        validate_review_versions(webhook.field("admissionReviewVersions"));
    }
}

/// Validates the review versions that an admission or conversion webhook accepts.
pub fn validate_review_versions(versions: Cursor) {
    let mut seen = HashSet::new();
    for version in versions.items() {
        if seen.insert(version.text()) {
            version.check_syntax(dns_1035_label)
        } else {
            version.invalid("duplicate version")
        }
    }
    if versions.required().is_some() {
        versions.invalid_if(!seen.contains("v1") && !seen.contains("v1beta1"), "must include v1 or v1beta1");
    }
}

/// Validates a webhook's `clientConfig`.
pub fn validate_webhook_client(client: Cursor) {
    match (client.field_if_set("url"), client.field_if_set("service")) {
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
            // Kubernetes reports each of these two fields under the name of the other.
            service.field_as("name", "namespace").required();
            service.field_as("namespace", "name").required();
            service.field("port").port();
            service.field("path").check_syntax_if_set(service_path);
        }
        _ => client.missing("exactly one of url or service is required"),
    }
}

fn service_path(path: &str) -> Vec<String> {
    let mut errors = failed_rules(&[(!path.starts_with('/'), "must start with a '/'")]);
    let rest = path.get(1..).unwrap_or_default();
    if path != "/" {
        errors.extend(rest.strip_suffix('/').unwrap_or(rest).split('/').flat_map(dns_subdomain));
    }
    errors
}
