//! Pairs the policies of either kind with their bindings.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use foldhash::HashMap;

use crate::admission::Attributes;
use crate::admission::match_resources::{MatchResources, Subject};
use crate::admission::rule_index::{Compiled, RuleIndex};
use crate::object::Metadata;
use crate::storage::{Index, IndexCache};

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

/// The bindings of one policy, by name.
pub(super) type Bindings = Arc<BTreeMap<String, Arc<Binding>>>;

#[derive(Default)]
struct BindingIndex {
    by_policy: HashMap<String, Bindings>,
    policy_names: HashMap<String, String>,
}

impl Index for BindingIndex {
    fn set(&mut self, ObjectKey { name, .. }: &ObjectKey, binding: Option<Value>) {
        if let Some(policy) = self.policy_names.remove(name)
            && let Some(bindings) = self.by_policy.get_mut(&policy)
            && Arc::make_mut(bindings).remove(name).is_some()
            && bindings.is_empty()
        {
            self.by_policy.remove(&policy);
        }
        let Some(binding) = binding else { return };
        let policy = binding.text("spec.policyName");
        self.policy_names.insert(name.clone(), policy.to_owned());
        let bindings = self.by_policy.entry(policy.to_owned()).or_default();
        Arc::make_mut(bindings).insert(name.clone(), Arc::new(Binding::parse(&binding)));
    }
}

/// A compiled policy of either kind.
pub(super) trait Bindable: Compiled {
    const COLLECTIONS: Collections;

    fn name(&self) -> &str;
}

/// The stored policies of one kind, and their bindings.
pub(super) struct PolicySource<P> {
    policies: IndexCache<RuleIndex<P>>,
    bindings: IndexCache<BindingIndex>,
}

impl<P: Bindable> Default for PolicySource<P> {
    fn default() -> Self {
        let [policies, bindings] = P::COLLECTIONS;
        Self { policies: IndexCache::new(policies), bindings: IndexCache::new(bindings) }
    }
}

impl<P: Bindable> PolicySource<P> {
    /// Returns the policies that have a binding and may match the request, in the order of their names.
    pub(super) fn candidates(&self, subject: &Subject) -> Result<Vec<(Arc<P>, Bindings)>> {
        let reader = &subject.cluster.reader;
        if is_exempt(subject.attributes) {
            return Ok(Vec::new());
        }
        let policies = self.policies.read(reader)?.candidates(subject);
        if policies.is_empty() {
            return Ok(Vec::new());
        }
        let bindings = self.bindings.read(reader)?;
        let with_bindings = |policy: Arc<P>| bindings.by_policy.get(policy.name()).map(|own| (policy, own.clone()));
        Ok(policies.into_iter().filter_map(with_bindings).collect())
    }
}

/// No policy applies to a policy or a binding, so that a broken one can always be removed.
fn is_exempt(attributes: &Attributes) -> bool {
    [VALIDATING, MUTATING].as_flattened().contains(&&*attributes.request.served.collection)
}
