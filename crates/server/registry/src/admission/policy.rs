//! ValidatingAdmissionPolicy: CEL rules that judge a write wherever a binding applies them.

mod params;
mod rules;

use std::sync::Arc;

use coracle_api::{Cause, ObjectKey, Result, Status};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use futures::FutureExt;
use rules::{Failure, Rules};

use super::criteria::Criteria;
use super::subject::Subject;
use crate::admission::plugin::{Deferred, Plugin};
use crate::admission::{ClusterView, Review};
use crate::object::Metadata;
use crate::storage::Derived;

const POLICIES: &str = "validatingadmissionpolicies.admissionregistration.k8s.io";
const BINDINGS: &str = "validatingadmissionpolicybindings.admissionregistration.k8s.io";

/// The policies that have a binding.
#[derive(Default)]
pub(super) struct ValidatingAdmissionPolicy(Derived<Result<Arc<[Policy]>>>);

struct Policy {
    name: String,
    criteria: Criteria,
    param_kind: Value,
    rules: Rules,
    bindings: Vec<Binding>,
}

struct Binding {
    name: String,
    criteria: Criteria,
    param_ref: Value,
    actions: Vec<String>,
}

impl Plugin for ValidatingAdmissionPolicy {
    fn validate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        review: &'a Review<'a>,
        object: Option<&'a Value>,
    ) -> Deferred<'a> {
        if [POLICIES, BINDINGS].contains(&&*review.request.served.collection) {
            return Ok(None);
        }
        let policies = Result::clone(&self.0.get(&cluster.reader, &[POLICIES, BINDINGS], || load(cluster)))?;
        Ok((!policies.is_empty()).then(|| async move { validate(&policies, cluster, review, object).await }.boxed()))
    }
}

async fn validate(
    policies: &[Policy],
    cluster: &ClusterView,
    review: &Review<'_>,
    object: Option<&Value>,
) -> Result<()> {
    // All are evaluated even after a denial, for their warnings.
    let mut denials = Vec::new();
    for policy in policies {
        denials.extend(policy.judge(cluster, review, object).await?);
    }
    let Some(Failure { message, reason }) = denials.into_iter().next() else { return Ok(()) };
    let refusal = match object {
        Some(object) => review.forbid(object, &message),
        None if review.name(None).is_empty() => Status::forbidden(review.request.resource(), "Unknown", &message),
        None => Status::forbidden(review.request.resource(), review.name(None), &message),
    };
    let refusal = Status { message: refusal.message, details: refusal.details, ..Status::new(reason, "") };
    Err(refusal.with_cause(Cause::new("", "", message)))
}

fn load(cluster: &ClusterView) -> Result<Arc<[Policy]>> {
    let (policies, bindings) = (cluster.reader.all_values(POLICIES, None)?, cluster.reader.all_values(BINDINGS, None)?);
    let read = |policy: &Value| {
        let own = bindings.iter().filter(|binding| binding.text("spec.policyName") == policy.name());
        let bindings: Vec<_> = own.map(Binding::of).collect();
        (!bindings.is_empty()).then(|| Policy {
            name: policy.name().to_owned(),
            criteria: Criteria::of(policy.at("spec.matchConstraints")),
            param_kind: policy.at("spec.paramKind").clone(),
            rules: Rules::of(&policy["spec"]),
            bindings,
        })
    };
    Ok(policies.iter().filter_map(read).collect())
}

impl Policy {
    /// Sends its warnings, and returns its denials.
    async fn judge(&self, cluster: &ClusterView, review: &Review<'_>, object: Option<&Value>) -> Result<Vec<Failure>> {
        let Some(served) = self.criteria.select(cluster, review, object)? else { return Ok(Vec::new()) };
        let source = match params::source(cluster, &self.param_kind) {
            Ok(source) => source,
            Err(why) => {
                let fault = self.rules.fault(format!("failed to configure policy: {why}"));
                return Ok(fault.map(|fault| self.denial(None, fault)).into_iter().collect());
            }
        };
        let mut applying = Vec::new();
        for binding in &self.bindings {
            applying.extend(binding.criteria.select(cluster, review, object)?.map(|_| binding));
        }
        if applying.is_empty() {
            return Ok(Vec::new());
        }
        let subject = Subject::new(cluster, review, served, object).await?;
        let namespace =
            cluster.reader.get_value("namespaces", &ObjectKey::cluster(review.namespace()))?.unwrap_or_default();
        let mut denials = Vec::new();
        for binding in applying {
            let failures = match params::collect(
                cluster,
                source.as_deref(),
                &binding.param_ref,
                subject.request.text("namespace"),
            )
            .await
            {
                Ok(all) => all.iter().flat_map(|params| self.apply(binding, &subject, &namespace, params)).collect(),
                Err(why) => Vec::from_iter(self.rules.fault(format!("failed to configure binding: {why}"))),
            };
            denials.extend(failures.into_iter().map(|failure| self.denial(Some(binding), failure)));
        }
        Ok(denials)
    }

    /// Takes the binding's other actions, and returns the failures that deny.
    fn apply(&self, binding: &Binding, subject: &Subject, namespace: &Value, params: &Value) -> Vec<Failure> {
        let mut verdict =
            subject.with_bindings(|bindings| self.rules.evaluate(bindings.with("params", params), namespace));
        let takes = |action: &str| binding.actions.iter().any(|each| each == action);
        let (policy, binding) = (&self.name, &binding.name);
        let (resource, name) = (subject.review.request.resource(), subject.request.text("name"));
        let namespace = subject.review.namespace();
        for Failure { message, .. } in &verdict.failures {
            if takes("Warn") {
                subject.review.request.warn(&format!(
                    "Validation failed for ValidatingAdmissionPolicy '{policy}' with binding '{binding}': {message}"
                ));
            }
            if takes("Audit") {
                tracing::info!(policy, binding, %resource, namespace, name, failure = message, "audit");
            }
        }
        for (key, value) in &verdict.annotations {
            tracing::info!(policy, binding, %resource, namespace, name, key, value, "audit");
        }
        verdict.failures.retain(|_| takes("Deny"));
        verdict.failures.extend(verdict.annotation_fault);
        verdict.failures
    }

    fn denial(&self, binding: Option<&Binding>, failure: Failure) -> Failure {
        let binding = binding.map(|binding| format!(" with binding '{}'", binding.name)).unwrap_or_default();
        let message = format!("ValidatingAdmissionPolicy '{}'{binding} denied request: {}", self.name, failure.message);
        Failure { message, ..failure }
    }
}

impl Binding {
    fn of(binding: &Value) -> Self {
        Self {
            name: binding.name().to_owned(),
            criteria: Criteria::of(binding.at("spec.matchResources")),
            param_ref: binding.at("spec.paramRef").clone(),
            actions: binding.texts("spec.validationActions").map(str::to_owned).collect(),
        }
    }
}
