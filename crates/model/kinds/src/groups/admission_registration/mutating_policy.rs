//! The kinds MutatingAdmissionPolicy and MutatingAdmissionPolicyBinding.

use coracle_api::{Gate, ResourceId};
use coracle_cel::Environment;

use super::{expression, policy};
use crate::column::{AGE, NAME, count, text};
use crate::row::Row;
use crate::validation::Cursor;
use crate::{ValueExt, Write};

const POLICIES: &ResourceId = &ResourceId::of("admissionregistration.k8s.io", "v1", "mutatingadmissionpolicies");
const BINDINGS: &ResourceId = &ResourceId::of("admissionregistration.k8s.io", "v1", "mutatingadmissionpolicybindings");

/// Each `patchType`, with the field that holds its expression and the type of that expression.
const PATCH_TYPES: [(&str, &str, &str); 2] =
    [("ApplyConfiguration", "applyConfiguration", "Object"), ("JSONPatch", "jsonPatch", "list(JSONPatch)")];

pub(super) const POLICY: Row = Row {
    name: "MutatingAdmissionPolicy",
    plural: "mutatingadmissionpolicies",
    defaults: &[("MutatingAdmissionPolicySpec", |spec| spec.set_default("failurePolicy", "Fail"))],
    validate: validate_policy,
    columns: &[
        NAME,
        count("Mutations", "How many mutations it has.", "spec.mutations"),
        text("ParamKind", "The kind of its parameters.", policy::parameter_kind_column),
        AGE,
    ],
    ..BINDING
};

pub(super) const BINDING: Row = Row {
    name: "MutatingAdmissionPolicyBinding",
    plural: "mutatingadmissionpolicybindings",
    gates: &[Gate::MutatingAdmissionPolicy],
    validate: |binding, _| {
        policy::validate_common_binding_fields(binding.field("spec"));
        validate_operations(binding.field("spec.matchResources.resourceRules"));
    },
    ..policy::BINDING
};

pub(super) const BETA_POLICY: Row = POLICY.beta(POLICIES, 37);
pub(super) const BETA_BINDING: Row = BINDING.beta(BINDINGS, 37);

fn validate_policy(policy: Cursor, _: Write) {
    let spec = policy.field("spec");
    let (_, environment) = policy::validate_common_fields(spec);
    validate_operations(spec.field("matchConstraints.resourceRules"));
    let environment = environment.with_patch_types();
    let mutations = spec.field("mutations");
    mutations.missing_if(mutations.is_empty(), "mutations must contain at least one item");
    mutations.items().for_each(|mutation| validate_mutation(mutation, &environment));
    spec.field("reinvocationPolicy").require_one_of(&["IfNeeded", "Never"]);
}

/// Refuses `DELETE`, which has no object to mutate. Kubernetes leaves the indexes out of this error's path.
fn validate_operations(rules: Cursor) {
    for operation in rules.items().flat_map(|rule| rule.items_at("operations")) {
        operation.reported_at(rules.pseudo_field("operations")).one_of(&["*", "CONNECT", "CREATE", "UPDATE"]);
    }
}

fn validate_mutation(mutation: Cursor, environment: &Environment) {
    let patch_type = mutation.field("patchType");
    let Some((name, field, result)) = PATCH_TYPES.into_iter().find(|(name, ..)| *name == patch_type.text()) else {
        return patch_type.require_one_of(&PATCH_TYPES.map(|(name, ..)| name));
    };
    match mutation.field_if_set(field) {
        Some(patch) => drop(expression::compile(patch.field("expression"), environment, &[result])),
        None => mutation.field(field).missing(&format!("must be specified when patchType is {name}")),
    }
    for (_, other, _) in PATCH_TYPES.into_iter().filter(|(_, other, _)| *other != field) {
        mutation.if_set(other, |other| other.invalid(&format!("must not be specified when patchType is {name}")));
    }
}
