//! ValidatingAdmissionPolicy and its binding.

use serde_json::Value;

use super::webhook::default_matching;
use crate::toolkit::column::{AGE, NAME, count, field, text};
use crate::toolkit::{Json, Row, STATUS};

pub(super) const POLICY: Row = Row {
    name: "ValidatingAdmissionPolicy",
    plural: "validatingadmissionpolicies",
    subresources: &[STATUS],
    defaults: &[
        ("ValidatingAdmissionPolicySpec", |spec| spec.fill("failurePolicy", "Fail")),
        ("MatchResources", default_matching),
        ("NamedRuleWithOperations", |rule| rule.fill("scope", "*")),
    ],
    columns: &[
        NAME,
        count("Validations", "How many rules it has.", "spec.validations"),
        text("ParamKind", "The kind of its parameters.", parameter_kind),
        AGE,
    ],
    ..BINDING
};

pub(super) const BINDING: Row = Row {
    name: "ValidatingAdmissionPolicyBinding",
    plural: "validatingadmissionpolicybindings",
    categories: &["api-extensions"],
    generation: &["spec"],
    bare_finalizers: true,
    update_needs_version: true,
    columns: &[
        NAME,
        field("PolicyName", "The policy that it applies.", "spec.policyName"),
        text("ParamRef", "The parameters that it gives the policy.", parameters),
        AGE,
    ],
    ..Row::CLUSTER
};

fn parameter_kind(policy: &Value) -> String {
    match policy.at("spec.paramKind") {
        Value::Null => "<unset>".to_owned(),
        kind => format!("{}/{}", kind.text("apiVersion"), kind.text("kind")),
    }
}

fn parameters(binding: &Value) -> String {
    let reference = binding.at("spec.paramRef");
    match (reference.text("namespace"), reference.text("name")) {
        (_, "") if reference.has("selector") => crate::toolkit::column::selector(reference.at("selector")),
        (_, "") => "<unset>".to_owned(),
        ("", name) => format!("*/{name}"),
        (namespace, name) => format!("{namespace}/{name}"),
    }
}
