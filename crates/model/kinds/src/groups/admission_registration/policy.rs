//! The kinds ValidatingAdmissionPolicy and ValidatingAdmissionPolicyBinding.

use std::collections::HashSet;

use coracle_cel::Environment;
use coracle_json::Value;

use super::{expression, matching};
use crate::column::{self, AGE, NAME, count, field, text};
use crate::row::{MetadataChecks, Row, SPEC_AND_ALL_METADATA, SPEC_AND_METADATA, STATUS};
use crate::validation::Cursor;
use crate::validation::labels::{validate_conditions, validate_selector};
use crate::validation::syntax::{
    consists_of, dns_1035_label, dns_subdomain, path_segment, qualified_name, split_api_version,
};
use crate::{ValueExt, Write};

pub(super) const POLICY: Row = Row {
    name: "ValidatingAdmissionPolicy",
    plural: "validatingadmissionpolicies",
    subresources: &[STATUS],
    kept_on_status_update: SPEC_AND_METADATA,
    status_reset_fields: Some(SPEC_AND_ALL_METADATA),
    defaults: &[
        ("ValidatingAdmissionPolicySpec", |spec| spec.set_default("failurePolicy", "Fail")),
        ("MatchResources", matching::set_defaults),
        ("NamedRuleWithOperations", |rule| rule.set_default("scope", "*")),
    ],
    subresource_metadata_checks: |_| MetadataChecks::NONE,
    validate: validate_policy,
    validate_subresource: |policy, _, _| {
        validate_conditions(policy.field("status.conditions"));
        policy
            .items_at("status.typeChecking.expressionWarnings")
            .for_each(|each| each.require_fields(&["fieldRef", "warning"]));
    },
    columns: &[
        NAME,
        count("Validations", "How many rules it has.", "spec.validations"),
        text("ParamKind", "The kind of its parameters.", parameter_kind_column),
        AGE,
    ],
    ..BINDING
};

pub(super) const BINDING: Row = Row {
    name: "ValidatingAdmissionPolicyBinding",
    plural: "validatingadmissionpolicybindings",
    categories: &["api-extensions"],
    generation: &["spec"],
    allows_unqualified_finalizers: true,
    update_needs_version: true,
    metadata_checks: MetadataChecks::OBJECT_META,
    validate: validate_binding,
    columns: &[
        NAME,
        field("PolicyName", "The policy that it applies.", "spec.policyName"),
        text("ParamRef", "The parameters that it gives the policy.", parameters_column),
        AGE,
    ],
    ..Row::CLUSTER
};

pub(super) fn parameter_kind_column(policy: &Value) -> String {
    match policy.at("spec.paramKind") {
        Value::Null => "<unset>".to_owned(),
        kind => format!("{}/{}", kind.text("apiVersion"), kind.text("kind")),
    }
}

fn parameters_column(binding: &Value) -> String {
    let reference = binding.at("spec.paramRef");
    match (reference.text("namespace"), reference.text("name")) {
        (_, "") if reference.has("selector") => column::selector(reference.at("selector")),
        (_, "") => "<unset>".to_owned(),
        ("", name) => format!("*/{name}"),
        (namespace, name) => format!("{namespace}/{name}"),
    }
}

/// Validates what both kinds of policy have. Returns the environment of the policy's other expressions, without and
/// with the authorizer.
pub(super) fn validate_common_fields(spec: Cursor) -> (Environment, Environment) {
    spec.field("failurePolicy").one_of(&["Fail", "Ignore"]);
    spec.if_set("paramKind", validate_parameter_kind);
    let constraints = spec.field("matchConstraints");
    if constraints.required().is_some() {
        matching::validate_resources(constraints);
        constraints.field("resourceRules").required();
    }
    let mut plain = Environment::admission();
    if spec.has("paramKind") {
        plain = plain.untyped("params");
    }
    let mut full = plain.clone().with_authorizer();
    expression::validate_match_conditions(spec.field("matchConditions"), &full);
    for variable in spec.items_at("variables") {
        let name = variable.field("name");
        if name.required().is_some() {
            name.invalid_if(!is_identifier(name.text()), "must be a valid CEL identifier");
        }
        let program = expression::compile(variable.field("expression"), &full, &[]);
        plain.compose(name.text(), program.as_ref());
        full.compose(name.text(), program.as_ref());
    }
    (plain, full)
}

fn validate_policy(policy: Cursor, _: Write) {
    let spec = policy.field("spec");
    let (plain, full) = validate_common_fields(spec);
    if spec.count(&["validations", "auditAnnotations"]) == 0 {
        spec.require_fields(&["validations", "auditAnnotations"]);
    }
    for validation in spec.items_at("validations") {
        expression::compile(validation.field("expression"), &full, &["bool"]);
        validation.if_set("messageExpression", |source| match source.text().trim() {
            "" => source.invalid("must not be blank"),
            _ => drop(expression::compile(source, &plain, &["string"])),
        });
        validation.if_set("message", |message| {
            let text = message.text().trim();
            message.invalid_if(text.is_empty() || text.contains(['\n', '\r']), "must be one line that is not blank");
        });
        validation.field("reason").one_of_if_set(&["Forbidden", "Invalid", "RequestEntityTooLarge"]);
    }
    validate_audit_annotations(spec.field("auditAnnotations"), policy.value.text("metadata.name"), &full);
}

fn is_identifier(name: &str) -> bool {
    let reserved = "true false null in as break const continue else for function if import let loop package namespace \
                    return var void while";
    consists_of(name, "_") && !name.starts_with(char::is_numeric) && !reserved.split(' ').any(|word| word == name)
}

fn validate_parameter_kind(reference: Cursor) {
    if let Some(api_version) = reference.field("apiVersion").required() {
        let is_well_formed = split_api_version(api_version.text()).is_some_and(|(group, version)| {
            (group.is_empty() || dns_subdomain(group).is_empty()) && dns_1035_label(version).is_empty()
        });
        api_version.invalid_if(!is_well_formed, "must be a version, or a group and a version such as apps/v1");
    }
    reference.field("kind").require_syntax(|kind| dns_1035_label(&kind.to_lowercase()).into_iter().take(1).collect());
}

fn validate_audit_annotations(annotations: Cursor, policy_name: &str, environment: &Environment) {
    annotations.invalid_if(annotations.len() > 20, "must not have more than 20 auditAnnotations");
    let mut keys = HashSet::new();
    for annotation in annotations.items() {
        let key = annotation.field("key");
        let source = annotation.field("valueExpression");
        key.check_syntax_of(&format!("{policy_name}/{}", key.text()), qualified_name);
        key.unique(&mut keys);
        if source.text().trim().len() > 5 * 1024 {
            source.missing("must not exceed 5120 bytes in length");
        } else {
            expression::compile(source, environment, &["string", "null"]);
        }
    }
}

/// Validates what both kinds of binding have.
pub(super) fn validate_common_binding_fields(spec: Cursor) {
    spec.field("policyName").require_syntax(dns_subdomain);
    spec.if_set("paramRef", |reference| {
        let name = reference.field("name");
        let labels = reference.field("selector");
        name.check_syntax_if_set(path_segment);
        validate_selector(labels);
        for field in [name, labels] {
            field.forbidden_if(name.is_set() && labels.is_set(), "name and selector are mutually exclusive");
        }
        reference.missing_if(!name.is_set() && !labels.is_set(), "one of name or selector must be specified");
        reference.field("parameterNotFoundAction").require_one_of(&["Deny", "Allow"]);
    });
    spec.if_set("matchResources", matching::validate_resources);
}

fn validate_binding(binding: Cursor, _: Write) {
    let spec = binding.field("spec");
    validate_common_binding_fields(spec);
    let actions = spec.field("validationActions");
    let mut seen = HashSet::new();
    for action in actions.items() {
        action.one_of(&["Audit", "Deny", "Warn"]);
        action.unique(&mut seen);
    }
    actions.invalid_if(seen.contains("Deny") && seen.contains("Warn"), "must not contain both Deny and Warn");
    actions.required();
}
