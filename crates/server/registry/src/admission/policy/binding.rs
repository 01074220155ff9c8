//! Pairs the policies of either kind with their bindings.

use coracle_api::Result;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::match_resources::MatchResources;
use crate::admission::{Attributes, ClusterView};
use crate::object::Metadata;

/// The collections of one kind's policies and of their bindings.
type Collections = [&'static str; 2];

pub(super) const VALIDATING: Collections = [
    "validatingadmissionpolicies.admissionregistration.k8s.io",
    "validatingadmissionpolicybindings.admissionregistration.k8s.io",
];
pub(super) const MUTATING: Collections = [
    "mutatingadmissionpolicies.admissionregistration.k8s.io",
    "mutatingadmissionpolicybindings.admissionregistration.k8s.io",
];

pub(super) struct Binding {
    pub(super) name: String,
    pub(super) match_resources: MatchResources,
    pub(super) param_ref: Value,
    /// The `validationActions`, which only a validating policy's binding has.
    pub(super) actions: Vec<String>,
}

impl Binding {
    fn parse(binding: &Value) -> Self {
        Self {
            name: binding.name().to_owned(),
            match_resources: MatchResources::parse(binding.at("spec.matchResources")),
            param_ref: binding.at("spec.paramRef").clone(),
            actions: binding.texts("spec.validationActions").map(str::to_owned).collect(),
        }
    }
}

/// Returns the policies that have a binding, in the order of their names, each with its bindings.
pub(super) fn bound_policies(
    cluster: &ClusterView,
    [policies, bindings]: Collections,
) -> Result<Vec<(Value, Vec<Binding>)>> {
    let bindings = cluster.reader.all_values(bindings, None)?;
    let with_bindings = |policy: Value| {
        let own = bindings.iter().filter(|binding| binding.text("spec.policyName") == policy.name());
        let own: Vec<_> = own.map(Binding::parse).collect();
        (!own.is_empty()).then_some((policy, own))
    };
    Ok(cluster.reader.all_values(policies, None)?.into_iter().filter_map(with_bindings).collect())
}

/// No policy applies to a policy or a binding, so that a broken one can always be removed.
pub(super) fn is_exempt(attributes: &Attributes) -> bool {
    [VALIDATING, MUTATING].as_flattened().contains(&&*attributes.request.served.collection)
}
