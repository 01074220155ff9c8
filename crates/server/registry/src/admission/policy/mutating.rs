//! The MutatingAdmissionPolicy plugin, which patches objects with the results of CEL expressions.

use std::sync::Arc;

use coracle_api::{Cause, Gate, ObjectKey, Profile, Reason, Result, Status};
use coracle_cel::{Activation, Budget, EvalError};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use futures::FutureExt;

use super::binding::{Bindable, Binding, Bindings, MUTATING, PolicySource};
use super::params;
use crate::admission::expression::{Composition, Expression};
use crate::admission::match_resources::{MatchResources, Subject};
use crate::admission::plugin::{AsyncResult, Plugin};
use crate::admission::reinvocation::{Invocations, Reinvocation};
use crate::admission::rule_index::Compiled;
use crate::admission::versioned_attributes::VersionedAttributes;
use crate::admission::{Attributes, ClusterView};
use crate::attributes::FieldValidation;
use crate::catalog::ResourceInfo;
use crate::object::Metadata;
use crate::resources::NAMESPACES;

#[derive(Default)]
pub(in crate::admission) struct MutatingAdmissionPolicy(PolicySource<Policy>);

struct Policy {
    name: String,
    match_resources: MatchResources,
    param_kind: Value,
    ignore_failure: bool,
    reinvoke: bool,
    composition: Composition,
    mutations: Vec<Mutation>,
}

enum Mutation {
    ApplyConfiguration(Expression),
    JsonPatch(Expression),
}

/// A policy that matches the request, with one of its bindings and one set of parameters.
struct Invocation<'a> {
    policy: &'a Policy,
    binding: &'a Binding,
    params: Value,
    /// The version in which the policy sees the object.
    served: Arc<ResourceInfo>,
}

/// The reason that a mutation was not applied.
enum MutationError {
    /// The policy's `failurePolicy` decides what happens.
    Policy(String),
    /// The request fails, whatever the `failurePolicy`.
    Request(Status),
}

/// The errors that deny the request. The policies after an error still run, and the reply lists all their errors.
#[derive(Default)]
struct Denials(Vec<(Reason, String)>);

impl Denials {
    fn add(&mut self, policy: &Policy, binding: Option<&Binding>, reason: Reason, why: impl std::fmt::Display) {
        let name = &policy.name;
        let subject =
            binding.map_or(format!("{name:?}"), |binding| format!("'{name}' with binding '{}'", binding.name));
        self.0.extend((!policy.ignore_failure).then(|| (reason, format!("policy {subject} denied request: {why}"))));
    }

    /// As in Kubernetes, the code is 403 even where the reason is `Invalid`.
    fn into_result(self, attributes: &Attributes, object: &Value) -> Result<()> {
        let Some((reason, message)) = self.0.first().cloned() else { return Ok(()) };
        let error = Status { reason, message, ..attributes.forbidden(object, "") };
        Err(self.0.into_iter().fold(error, |error, (_, message)| error.with_cause(Cause::new("", "", message))))
    }
}

impl Plugin for MutatingAdmissionPolicy {
    fn is_active(&self, profile: Profile) -> bool {
        profile.has(Gate::MutatingAdmissionPolicy)
    }

    fn mutate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        attributes: &'a Attributes<'a>,
        object: &'a mut Value,
        reinvocation: &'a mut Reinvocation,
    ) -> AsyncResult<'a> {
        if object.is_null() {
            return Ok(None);
        }
        let policies = self.0.candidates(&Subject::new(cluster, attributes, Some(object)))?;
        let invocations = &mut reinvocation.policies;
        Ok((!policies.is_empty())
            .then(|| async move { mutate(&policies, cluster, attributes, object, invocations).await }.boxed()))
    }
}

async fn mutate(
    policies: &[(Arc<Policy>, Bindings)],
    cluster: &ClusterView,
    attributes: &Attributes<'_>,
    object: &mut Value,
    invocations: &mut Invocations,
) -> Result<()> {
    let mut denials = Denials::default();
    // Rules and selectors see the object as it was before any policy. Match conditions see the earlier policies' changes.
    let mut matching = Vec::new();
    let subject = Subject::new(cluster, attributes, Some(object));
    for (policy, bindings) in policies {
        matching.extend(policy.invocations(bindings, &subject, &mut denials).await?);
    }
    if matching.is_empty() {
        return denials.into_result(attributes, object);
    }
    let namespace = match attributes.namespace() {
        "" => Value::Null,
        name => {
            let namespace = cluster.reader.get_value("namespaces", &ObjectKey::cluster(name))?;
            namespace.ok_or_else(|| Status::not_found(&NAMESPACES, name))?
        }
    };
    invocations.begin(object);
    let mut has_mutated = false;
    for invocation in &matching {
        let Invocation { policy, binding, params, served } = invocation;
        let key = format!("{}/{}/{}", policy.name, binding.name, params.key());
        let is_match = VersionedAttributes::new(cluster, attributes, served.clone(), Some(&*object))
            .await?
            .with_bindings(|bindings| policy.composition.conditions.evaluate(&bindings.with("params", params)));
        match is_match {
            Ok(true) if invocations.is_due(&key) => {}
            Ok(_) => continue,
            Err(error) => {
                denials.add(policy, Some(binding), Reason::Invalid, error);
                continue;
            }
        }
        for mutation in &policy.mutations {
            let versioned = VersionedAttributes::new(cluster, attributes, served.clone(), Some(&*object)).await?;
            let outcome = invocation.apply(mutation, &versioned, &namespace).await;
            match outcome {
                Ok(mutated) => {
                    if mutated != *object {
                        invocations.record_change();
                    }
                    *object = mutated;
                    has_mutated = true;
                }
                Err(MutationError::Policy(why)) => denials.add(policy, Some(binding), Reason::Invalid, why),
                Err(MutationError::Request(error)) => return Err(error),
            }
        }
        if policy.reinvoke {
            invocations.record_reinvocable(&key);
        }
    }
    // Kubernetes counts any mutation as a change after the last policy, even one that changed nothing. So a policy with
    // `reinvocationPolicy: IfNeeded` runs twice even if it is the only one.
    if has_mutated {
        invocations.record_change();
    }
    invocations.end(object);
    denials.into_result(attributes, object)
}

impl Compiled for Policy {
    fn compile(policy: &Value) -> Self {
        let spec = &policy["spec"];
        let (composition, environment) = Composition::compile(spec);
        let environment = environment.with_patch_types();
        let mutation = |mutation: &Value| match mutation.text("patchType") {
            "JSONPatch" => Mutation::JsonPatch(Expression::new(&environment, mutation.text("jsonPatch.expression"))),
            _ => Mutation::ApplyConfiguration(Expression::new(
                &environment,
                mutation.text("applyConfiguration.expression"),
            )),
        };
        Self {
            name: policy.name().to_owned(),
            match_resources: MatchResources::parse(&spec["matchConstraints"]),
            param_kind: spec["paramKind"].clone(),
            ignore_failure: spec["failurePolicy"] == "Ignore",
            reinvoke: spec["reinvocationPolicy"] == "IfNeeded",
            mutations: spec.list("mutations").iter().map(mutation).collect(),
            composition,
        }
    }

    fn match_resources(&self) -> impl Iterator<Item = &MatchResources> {
        std::iter::once(&self.match_resources)
    }
}

impl Bindable for Policy {
    const COLLECTIONS: [&str; 2] = MUTATING;

    fn name(&self) -> &str {
        &self.name
    }
}

impl Policy {
    /// Returns an invocation for each set of parameters of each binding that matches the request.
    async fn invocations<'a>(
        &'a self,
        bindings: &'a Bindings,
        subject: &Subject<'_>,
        denials: &mut Denials,
    ) -> Result<Vec<Invocation<'a>>> {
        let Subject { cluster, attributes, object, .. } = *subject;
        let mut invocations = Vec::new();
        let Some(served) = self.match_resources.select(subject)? else {
            return Ok(invocations);
        };
        let source = match params::find_resource(cluster, &self.param_kind) {
            Ok(source) => source,
            Err(why) => {
                denials.add(self, None, Reason::Forbidden, format_args!("failed to configure policy: {why}"));
                return Ok(invocations);
            }
        };
        let is_namespace = *attributes.request.resource() == NAMESPACES;
        let namespace = if is_namespace { attributes.name(object) } else { attributes.namespace() };
        for binding in bindings.values() {
            if binding.match_resources.select(subject)?.is_none() {
                continue;
            }
            let invocation = |params| Invocation { policy: self, binding, params, served: served.clone() };
            match params::collect(cluster, source.as_deref(), &binding.param_ref, namespace).await {
                Ok(all) => invocations.extend(all.into_iter().map(invocation)),
                Err(why) => {
                    denials.add(self, Some(binding), Reason::Forbidden, format!("failed to configure binding: {why}"));
                }
            }
        }
        Ok(invocations)
    }
}

impl Invocation<'_> {
    /// Returns the object after one mutation, defaulted and in the version of the request.
    async fn apply(
        &self,
        mutation: &Mutation,
        versioned: &VersionedAttributes<'_>,
        namespace: &Value,
    ) -> Result<Value, MutationError> {
        let (Mutation::ApplyConfiguration(expression) | Mutation::JsonPatch(expression)) = mutation;
        let patch = self.evaluate(expression, versioned, namespace)?;
        let request = versioned.attributes.request;
        let mut object = versioned.object.as_ref().clone();
        match mutation {
            Mutation::ApplyConfiguration(_) => {
                merge(versioned, &mut object, patch).map_err(|why| format!("error applying patch: {why}"))
            }
            Mutation::JsonPatch(_) => coracle_merge::conditional_json_patch(&mut object, &patch)
                .map_err(|error| format!("JSON Patch: {}", error.message)),
        }
        .map_err(MutationError::Policy)?;
        if !request.kind().custom && request.carries_object() && self.served.kind.resource != *request.resource() {
            let [from, to] = [&self.served, &request.served].map(|served| &served.api_version);
            return Err(MutationError::Policy(format!(
                "unknown conversion: a policy that matches {from} cannot mutate a request for {to}"
            )));
        }
        versioned.decode_mutated(object, FieldValidation::Strict).await.map_err(|error| match mutation {
            Mutation::ApplyConfiguration(_) if error.reason == Reason::InternalError => {
                MutationError::Policy(error.message)
            }
            _ => MutationError::Request(error),
        })
    }

    /// Each mutation has a budget of its own, and evaluates the variables again on the object as it is then.
    fn evaluate(
        &self,
        expression: &Expression,
        versioned: &VersionedAttributes,
        namespace: &Value,
    ) -> Result<Value, MutationError> {
        let result = versioned.with_bindings(|bindings| {
            let bindings = bindings.with("params", &self.params).with("namespaceObject", namespace);
            let bindings = bindings.variables(&self.policy.composition.variables);
            expression.evaluate(&mut Activation::new(&bindings), &mut Budget::for_validation())
        });
        result.map_err(|error| match error {
            EvalError::Internal(why) => MutationError::Request(Status::internal(why)),
            other => MutationError::Policy(other.to_string()),
        })
    }
}

fn merge(versioned: &VersionedAttributes, object: &mut Value, mut configuration: Value) -> Result<(), String> {
    let request = versioned.attributes.request;
    let body = versioned.served.body_type(request.subresource.as_ref());
    // Kubernetes looks for a type's schema only in the OpenAPI document of that type's own API group. That has no Scale,
    // Eviction, TokenRequest or options of a connection.
    if !request.carries_object() && body.kind != "Binding" {
        return Err(format!("no corresponding type for {}, Kind={}: use a JSONPatch", body.api_version, body.kind));
    }
    if !configuration.is_object() {
        return Err("unsupported return type from ApplyConfiguration expression: null".to_owned());
    }
    configuration.drop_fields(&["apiVersion", "kind"]);
    coracle_merge::merge_without_ownership(body.schema, object, configuration, versioned.cluster.profile)
}
