//! The ValidatingAdmissionPolicy plugin, which evaluates a policy's CEL rules on the requests that its bindings match.
//! MutatingAdmissionPolicy is a submodule, because it finds its bindings and parameters in the same way.

mod binding;
mod mutating;
mod params;
mod validator;

use std::sync::Arc;

use coracle_api::{Cause, ObjectKey, Result, Status};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use futures::FutureExt;

use self::binding::{Binding, VALIDATING};
pub(super) use self::mutating::MutatingAdmissionPolicy;
use self::validator::{Failure, Validator};
use super::match_resources::MatchResources;
use super::versioned_attributes::VersionedAttributes;
use crate::admission::plugin::{AsyncResult, Plugin};
use crate::admission::{Attributes, ClusterView};
use crate::object::Metadata;
use crate::storage::RevisionCache;

/// The plugin, with a cache of the compiled policies that have at least one binding.
#[derive(Default)]
pub(super) struct ValidatingAdmissionPolicy(RevisionCache<Result<Arc<[Policy]>>>);

struct Policy {
    name: String,
    match_resources: MatchResources,
    param_kind: Value,
    validator: Validator,
    bindings: Vec<Binding>,
}

impl Plugin for ValidatingAdmissionPolicy {
    fn validate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        attributes: &'a Attributes<'a>,
        object: Option<&'a Value>,
    ) -> AsyncResult<'a> {
        if binding::is_exempt(attributes) {
            return Ok(None);
        }
        let policies = Result::clone(&self.0.get(&cluster.reader, &VALIDATING, || load(cluster)))?;
        Ok((!policies.is_empty())
            .then(|| async move { validate(&policies, cluster, attributes, object).await }.boxed()))
    }
}

async fn validate(
    policies: &[Policy],
    cluster: &ClusterView,
    attributes: &Attributes<'_>,
    object: Option<&Value>,
) -> Result<()> {
    // Every policy is evaluated even after a denial, because later ones may add warnings.
    let mut denials = Vec::new();
    for policy in policies {
        denials.extend(policy.evaluate(cluster, attributes, object).await?);
    }
    let Some(Failure { message, reason }) = denials.into_iter().next() else { return Ok(()) };
    let error = match object {
        Some(object) => attributes.forbidden(object, &message),
        None if attributes.name(None).is_empty() => {
            Status::forbidden(attributes.request.resource(), "Unknown", &message)
        }
        None => Status::forbidden(attributes.request.resource(), attributes.name(None), &message),
    };
    let error = Status { message: error.message, details: error.details, ..Status::new(reason, "") };
    Err(error.with_cause(Cause::new("", "", message)))
}

fn load(cluster: &ClusterView) -> Result<Arc<[Policy]>> {
    let read = |(policy, bindings): (Value, _)| Policy {
        name: policy.name().to_owned(),
        match_resources: MatchResources::parse(policy.at("spec.matchConstraints")),
        param_kind: policy.at("spec.paramKind").clone(),
        validator: Validator::compile(&policy["spec"]),
        bindings,
    };
    Ok(binding::bound_policies(cluster, VALIDATING)?.into_iter().map(read).collect())
}

impl Policy {
    /// Evaluates the policy for each matching binding. It adds the warnings to the request and returns the denials.
    async fn evaluate(
        &self,
        cluster: &ClusterView,
        attributes: &Attributes<'_>,
        object: Option<&Value>,
    ) -> Result<Vec<Failure>> {
        let Some(served) = self.match_resources.select(cluster, attributes, object)? else { return Ok(Vec::new()) };
        let source = match params::find_resource(cluster, &self.param_kind) {
            Ok(source) => source,
            Err(why) => {
                let failure = self.validator.apply_failure_policy(format!("failed to configure policy: {why}"));
                return Ok(failure.map(|failure| self.denial(None, failure)).into_iter().collect());
            }
        };
        let mut matching_bindings = Vec::new();
        for binding in &self.bindings {
            matching_bindings.extend(binding.match_resources.select(cluster, attributes, object)?.map(|_| binding));
        }
        if matching_bindings.is_empty() {
            return Ok(Vec::new());
        }
        let versioned = VersionedAttributes::new(cluster, attributes, served, object).await?;
        let namespace =
            cluster.reader.get_value("namespaces", &ObjectKey::cluster(attributes.namespace()))?.unwrap_or_default();
        let mut denials = Vec::new();
        for binding in matching_bindings {
            let failures = match params::collect(
                cluster,
                source.as_deref(),
                &binding.param_ref,
                versioned.request.text("namespace"),
            )
            .await
            {
                Ok(all) => all.iter().flat_map(|params| self.apply(binding, &versioned, &namespace, params)).collect(),
                Err(why) => {
                    Vec::from_iter(self.validator.apply_failure_policy(format!("failed to configure binding: {why}")))
                }
            };
            denials.extend(failures.into_iter().map(|failure| self.denial(Some(binding), failure)));
        }
        Ok(denials)
    }

    /// Evaluates the policy with one set of parameters. It performs the binding's `Warn` and `Audit` actions, and
    /// returns the failures that deny the request.
    fn apply(
        &self,
        binding: &Binding,
        versioned: &VersionedAttributes,
        namespace: &Value,
        params: &Value,
    ) -> Vec<Failure> {
        let mut result =
            versioned.with_bindings(|bindings| self.validator.evaluate(bindings.with("params", params), namespace));
        let has_action = |action: &str| binding.actions.iter().any(|each| each == action);
        let policy = &self.name;
        let binding = &binding.name;
        let resource = versioned.attributes.request.resource();
        let name = versioned.request.text("name");
        let namespace = versioned.attributes.namespace();
        for Failure { message, .. } in &result.failures {
            if has_action("Warn") {
                versioned.attributes.request.warn(&format!(
                    "Validation failed for ValidatingAdmissionPolicy '{policy}' with binding '{binding}': {message}"
                ));
            }
            if has_action("Audit") {
                tracing::info!(policy, binding, %resource, namespace, name, failure = message, "audit");
            }
        }
        for (key, value) in &result.annotations {
            tracing::info!(policy, binding, %resource, namespace, name, key, value, "audit");
        }
        result.failures.retain(|_| has_action("Deny"));
        result.failures.extend(result.annotation_failure);
        result.failures
    }

    fn denial(&self, binding: Option<&Binding>, failure: Failure) -> Failure {
        let binding = binding.map(|binding| format!(" with binding '{}'", binding.name)).unwrap_or_default();
        let message = format!("ValidatingAdmissionPolicy '{}'{binding} denied request: {}", self.name, failure.message);
        Failure { message, ..failure }
    }
}
