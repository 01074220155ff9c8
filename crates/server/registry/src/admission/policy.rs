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

use self::binding::{Bindable, Binding, Bindings, PolicySource, VALIDATING};
pub(super) use self::mutating::MutatingAdmissionPolicy;
use self::validator::{Failure, Validator};
use super::match_resources::{MatchResources, Subject};
use super::rule_index::Compiled;
use super::versioned_attributes::VersionedAttributes;
use crate::admission::plugin::{AsyncResult, Plugin};
use crate::admission::{Attributes, ClusterView};
use crate::catalog::ResourceInfo;
use crate::object::Metadata;

#[derive(Default)]
pub(super) struct ValidatingAdmissionPolicy(PolicySource<Policy>);

struct Policy {
    name: String,
    match_resources: MatchResources,
    param_kind: Value,
    validator: Validator,
}

/// What the policies read of a request. It is built for the first policy that matches, and shared with the later ones.
struct Inputs<'a> {
    versioned: VersionedAttributes<'a>,
    namespace: Value,
}

impl<'a> Inputs<'a> {
    async fn new(subject: &Subject<'a>, served: Arc<ResourceInfo>) -> Result<Self> {
        let Subject { cluster, attributes, object, .. } = *subject;
        let versioned = VersionedAttributes::new(cluster, attributes, served, object).await?;
        let namespace = cluster.reader.get_value("namespaces", &ObjectKey::cluster(attributes.namespace()))?;
        Ok(Self { versioned, namespace: namespace.unwrap_or_default() })
    }
}

impl Plugin for ValidatingAdmissionPolicy {
    fn validate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        attributes: &'a Attributes<'a>,
        object: Option<&'a Value>,
    ) -> AsyncResult<'a> {
        let subject = Subject::new(cluster, attributes, object);
        let policies = self.0.candidates(&subject)?;
        Ok((!policies.is_empty()).then(|| async move { validate(&policies, &subject).await }.boxed()))
    }
}

async fn validate(policies: &[(Arc<Policy>, Bindings)], subject: &Subject<'_>) -> Result<()> {
    let Subject { attributes, object, .. } = *subject;
    // Every policy is evaluated even after a denial, because later ones may add warnings.
    let mut denials = Vec::new();
    let mut inputs = None;
    for (policy, bindings) in policies {
        denials.extend(policy.evaluate(bindings, subject, &mut inputs).await?);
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

impl Compiled for Policy {
    fn compile(policy: &Value) -> Self {
        Self {
            name: policy.name().to_owned(),
            match_resources: MatchResources::parse(policy.at("spec.matchConstraints")),
            param_kind: policy.at("spec.paramKind").clone(),
            validator: Validator::compile(&policy["spec"]),
        }
    }

    fn match_resources(&self) -> impl Iterator<Item = &MatchResources> {
        std::iter::once(&self.match_resources)
    }
}

impl Bindable for Policy {
    const COLLECTIONS: [&str; 2] = VALIDATING;

    fn name(&self) -> &str {
        &self.name
    }
}

impl Policy {
    /// Evaluates the policy for each matching binding. It adds the warnings to the request and returns the denials.
    async fn evaluate<'a>(
        &self,
        bindings: &Bindings,
        subject: &Subject<'a>,
        inputs: &mut Option<Inputs<'a>>,
    ) -> Result<Vec<Failure>> {
        let cluster = subject.cluster;
        let Some(served) = self.match_resources.select(subject)? else { return Ok(Vec::new()) };
        let source = match params::find_resource(cluster, &self.param_kind) {
            Ok(source) => source,
            Err(why) => {
                let failure = self.validator.apply_failure_policy(format!("failed to configure policy: {why}"));
                return Ok(failure.map(|failure| self.denial(None, failure)).into_iter().collect());
            }
        };
        let mut matching_bindings = Vec::new();
        for binding in bindings.values() {
            matching_bindings.extend(binding.match_resources.select(subject)?.map(|_| binding));
        }
        if matching_bindings.is_empty() {
            return Ok(Vec::new());
        }
        let Inputs { versioned, namespace } = match inputs.take().filter(|it| Arc::ptr_eq(&it.versioned.served, served))
        {
            Some(same_version) => inputs.insert(same_version),
            None => inputs.insert(Inputs::new(subject, served.clone()).await?),
        };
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
                Ok(all) => all.iter().flat_map(|params| self.apply(binding, versioned, namespace, params)).collect(),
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
