//! The two kinds of webhook configuration.

use serde_json::{Value, json};

use crate::toolkit::column::{AGE, NAME, count};
use crate::toolkit::{Json, Row};

pub(super) const VALIDATING: Row = Row {
    name: "ValidatingWebhookConfiguration",
    plural: "validatingwebhookconfigurations",
    categories: &["api-extensions"],
    defaults: &[
        ("ValidatingWebhook", default_webhook),
        ("RuleWithOperations", |rule| rule.fill("scope", "*")),
        ("ServiceReference", |service| service.fill("port", 443)),
    ],
    generation: &["webhooks"],
    bare_finalizers: true,
    update_needs_version: true,
    columns: &[NAME, count("Webhooks", "How many webhooks it has.", "webhooks"), AGE],
    ..Row::CLUSTER
};

pub(super) const MUTATING: Row = Row {
    name: "MutatingWebhookConfiguration",
    plural: "mutatingwebhookconfigurations",
    defaults: &[("MutatingWebhook", |webhook| {
        default_webhook(webhook);
        webhook.fill("reinvocationPolicy", "Never");
    })],
    ..VALIDATING
};

fn default_webhook(webhook: &mut Value) {
    default_matching(webhook);
    webhook.fill("failurePolicy", "Fail");
    webhook.fill("timeoutSeconds", 10);
}

pub(super) fn default_matching(matching: &mut Value) {
    matching.fill("matchPolicy", "Equivalent");
    matching.fill("namespaceSelector", json!({}));
    matching.fill("objectSelector", json!({}));
}
