//! ValidatingAdmissionPolicy and its binding.

use std::collections::HashSet;

use coracle_cel::Environment;
use coracle_json::Value;

use super::{expression, matching};
use crate::Write;
use crate::toolkit::column::{self, AGE, NAME, count, field, text};
use crate::toolkit::labels::{conditions, selector};
use crate::toolkit::syntax::{dns_1035_label, dns_subdomain, made_of, path_segment, qualified_name, split_api_version};
use crate::toolkit::{At, Rechecks, Row, SPEC_AND_ALL_METADATA, SPEC_AND_METADATA, STATUS, ValueExt};

pub(super) const POLICY: Row = Row {
    name: "ValidatingAdmissionPolicy",
    plural: "validatingadmissionpolicies",
    subresources: &[STATUS],
    status_keeps: SPEC_AND_METADATA,
    status_unowned: Some(SPEC_AND_ALL_METADATA),
    defaults: &[
        ("ValidatingAdmissionPolicySpec", |spec| spec.set_default("failurePolicy", "Fail")),
        ("MatchResources", matching::default),
        ("NamedRuleWithOperations", |rule| rule.set_default("scope", "*")),
    ],
    part_rechecks: |_| Rechecks::NONE,
    validate: policy,
    validate_part: |policy, _, _| {
        conditions(policy.field("status.conditions"));
        policy.each("status.typeChecking.expressionWarnings").for_each(|each| each.requires(&["fieldRef", "warning"]));
    },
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
    rechecks: Rechecks::WHOLE,
    validate: binding,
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
        (_, "") if reference.has("selector") => column::selector(reference.at("selector")),
        (_, "") => "<unset>".to_owned(),
        ("", name) => format!("*/{name}"),
        (namespace, name) => format!("{namespace}/{name}"),
    }
}

fn policy(policy: At, _: Write) {
    let spec = policy.field("spec");
    spec.field("failurePolicy").one_of(&["Fail", "Ignore"]);
    spec.when("paramKind", validate_parameter_kind);
    let constraints = spec.field("matchConstraints");
    if constraints.required().is_some() {
        matching::resources(constraints);
        constraints.field("resourceRules").required();
    }
    let mut plain = Environment::admission();
    if spec.has("paramKind") {
        plain = plain.untyped("params");
    }
    let mut full = plain.clone().with_authorizer();
    expression::conditions(spec.field("matchConditions"), &full);
    for variable in spec.each("variables") {
        let name = variable.field("name");
        if name.required().is_some() {
            name.invalid_if(!is_identifier(name.text()), "must be a valid CEL identifier");
        }
        let program = expression::compile(variable.field("expression"), &full, &[]);
        plain.compose(name.text(), program.as_ref());
        full.compose(name.text(), program.as_ref());
    }
    if spec.count(&["validations", "auditAnnotations"]) == 0 {
        spec.requires(&["validations", "auditAnnotations"]);
    }
    for validation in spec.each("validations") {
        expression::compile(validation.field("expression"), &full, &["bool"]);
        validation.when("messageExpression", |source| match source.text().trim() {
            "" => source.invalid("must not be blank"),
            _ => drop(expression::compile(source, &plain, &["string"])),
        });
        validation.when("message", |message| {
            let text = message.text().trim();
            message.invalid_if(text.is_empty() || text.contains(['\n', '\r']), "must be one line that is not blank");
        });
        validation.field("reason").maybe_one_of(&["Forbidden", "Invalid", "RequestEntityTooLarge"]);
    }
    audit_annotations(spec.field("auditAnnotations"), policy.value.text("metadata.name"), &full);
}

fn is_identifier(name: &str) -> bool {
    let reserved = "true false null in as break const continue else for function if import let loop package namespace \
                    return var void while";
    made_of(name, "_") && !name.starts_with(char::is_numeric) && !reserved.split(' ').any(|word| word == name)
}

fn validate_parameter_kind(reference: At) {
    if let Some(api_version) = reference.field("apiVersion").required() {
        let fits = split_api_version(api_version.text()).is_some_and(|(group, version)| {
            (group.is_empty() || dns_subdomain(group).is_empty()) && dns_1035_label(version).is_empty()
        });
        api_version.invalid_if(!fits, "must be a version, or a group and a version such as apps/v1");
    }
    reference.field("kind").needs(|kind| dns_1035_label(&kind.to_lowercase()).into_iter().take(1).collect());
}

fn audit_annotations(annotations: At, policy_name: &str, environment: &Environment) {
    annotations.invalid_if(annotations.len() > 20, "must not have more than 20 auditAnnotations");
    let mut keys = HashSet::new();
    for annotation in annotations.items() {
        let (key, source) = (annotation.field("key"), annotation.field("valueExpression"));
        key.syntax_of(&format!("{policy_name}/{}", key.text()), qualified_name);
        key.unique(&mut keys);
        if source.text().trim().len() > 5 * 1024 {
            source.missing("must not exceed 5120 bytes in length");
        } else {
            expression::compile(source, environment, &["string", "null"]);
        }
    }
}

fn binding(binding: At, _: Write) {
    let spec = binding.field("spec");
    spec.field("policyName").needs(dns_subdomain);
    spec.when("paramRef", |reference| {
        let (name, labels) = (reference.field("name"), reference.field("selector"));
        name.may_be(path_segment);
        selector(labels);
        for field in [name, labels] {
            field.forbidden_if(name.is_set() && labels.is_set(), "name and selector are mutually exclusive");
        }
        reference.missing_if(!name.is_set() && !labels.is_set(), "one of name or selector must be specified");
        reference.field("parameterNotFoundAction").needs_one_of(&["Deny", "Allow"]);
    });
    spec.when("matchResources", matching::resources);
    let (actions, mut seen) = (spec.field("validationActions"), HashSet::new());
    for action in actions.items() {
        action.one_of(&["Audit", "Deny", "Warn"]);
        action.unique(&mut seen);
    }
    actions.invalid_if(seen.contains("Deny") && seen.contains("Warn"), "must not contain both Deny and Warn");
    actions.required();
}
