//! The authentication and authorization reviews, such as TokenReview and SubjectAccessReview.

use coracle_api::{Cause, Result, Status};
use coracle_cel::Decision;
use coracle_json::{Value, json};
use futures::future::BoxFuture;
use serde::Deserialize;

use crate::admission::{Attributes, Operation};
use crate::attributes::{NODE_NAME, Selection, User, WriteOptions};
use crate::authn::bearer;
use crate::authz::AuthorizerAttributes;
use crate::object::{Metadata, Object};
use crate::request::Request;
use crate::subresources::{Created, Handler};
use crate::verbs::Pipeline;

/// Serves TokenReview, SelfSubjectReview and the access reviews. It returns the review with its status filled in.
pub(super) struct ReviewHandler;

impl Handler for ReviewHandler {
    fn create<'a>(
        &self,
        pipeline: &'a Pipeline,
        request: &'a Request,
        mut body: Value,
        options: &'a WriteOptions,
    ) -> BoxFuture<'a, Result<Created>> {
        Box::pin(async move {
            let admission = Attributes::new(request, Operation::Create(options), None);
            pipeline.admission.mutate(&admission, &mut body).await?;
            let status = status(pipeline, request, &body)?;
            pipeline.admission.validate(&admission, Some(&body)).await?;
            body["status"] = status;
            if request.kind().name == "SelfSubjectReview" {
                body["metadata"] = json!({"creationTimestamp": pipeline.clock.now()});
            }
            Ok(Created::Object(Object::of(&body)))
        })
    }
}

/// The status of a review.
fn status(pipeline: &Pipeline, request: &Request, review: &Value) -> Result<Value> {
    let caller = &*request.context.user;
    let spec = &review["spec"];
    match &*request.kind().name {
        "SelfSubjectReview" => Ok(json!({"userInfo": caller})),
        "TokenReview" => bearer::review_token(&pipeline.authenticator, spec),
        "SelfSubjectRulesReview" => list_rules(pipeline, caller, spec),
        "SelfSubjectAccessReview" => review_access(pipeline, request, review, caller),
        _ => review_access(pipeline, request, review, &User::deserialize(spec).map_err(Status::bad_request)?),
    }
}

fn list_rules(pipeline: &Pipeline, user: &User, spec: &Value) -> Result<Value> {
    let namespace = spec["namespace"].as_str().ok_or_else(|| Status::bad_request("spec.namespace is required"))?;
    let (resource_rules, non_resource_rules): (Vec<_>, Vec<_>) =
        pipeline.authorizer.rules_for(user, namespace).into_iter().partition(|rule| rule.non_resource_urls.is_empty());
    Ok(
        json!({"resourceRules": resource_rules, "nonResourceRules": non_resource_rules, "incomplete": user.as_node().is_some()}),
    )
}

fn review_access(pipeline: &Pipeline, request: &Request, review: &Value, user: &User) -> Result<Value> {
    let causes = validate_access_review(request, review, user);
    if !causes.is_empty() {
        return Err(Status::invalid(&request.resource().group, "", "", causes));
    }
    let spec = &review["spec"];
    let attributes = spec.get("resourceAttributes").unwrap_or(&spec["nonResourceAttributes"]);
    let [verb, group, resource, subresource, namespace, name, path] =
        ["verb", "group", "resource", "subresource", "namespace", "name", "path"]
            .map(|field| attributes[field].as_str().unwrap_or_default());
    let node = &pinned_node(&attributes["fieldSelector"]);
    let action = AuthorizerAttributes { verb, group, resource, subresource, namespace, name, path, node };
    let Decision { allowed, reason } = pipeline.authorizer.decision(user, &action);
    Ok(if reason.is_empty() { json!({"allowed": allowed}) } else { json!({"allowed": allowed, "reason": reason}) })
}

/// Returns the node name that a review's field selector requires. The selector is either raw text or a list of
/// requirements.
fn pinned_node(selector: &Value) -> String {
    let required = selector["requirements"].items().iter().find_map(|each| match each["values"].items() {
        [node] if each["key"] == NODE_NAME && each["operator"] == "In" => node.as_str(),
        _ => None,
    });
    let fields = selector["rawSelector"].as_str().unwrap_or_default().to_owned();
    required.map_or_else(|| Selection { fields, ..Selection::default() }.pinned_node(), str::to_owned)
}

fn validate_access_review(request: &Request, review: &Value, user: &User) -> Vec<Cause> {
    let resource_attributes = &review["spec"]["resourceAttributes"];
    let non_resource_attributes = &review["spec"]["nonResourceAttributes"];
    let mut causes = Vec::new();
    if resource_attributes.is_null() == non_resource_attributes.is_null() {
        let field =
            if non_resource_attributes.is_null() { "spec.resourceAttributes" } else { "spec.nonResourceAttributes" };
        causes.push(Cause::invalid(
            field,
            non_resource_attributes,
            "give exactly one of resourceAttributes and nonResourceAttributes",
        ));
    }
    if user.name.is_empty() && user.groups.is_empty() {
        causes.push(Cause::invalid("spec.user", "", "give a user or a group"));
    }
    let mut fields = review["metadata"].fields();
    if fields.any(|(field, _)| field != "namespace" && field != "managedFields") {
        causes.push(Cause::invalid("metadata", &review["metadata"], "must be empty"));
    }
    if request.kind().namespaced && !non_resource_attributes.is_null() {
        causes.push(Cause::invalid(
            "spec.nonResourceAttributes",
            non_resource_attributes,
            "a local review is about resources only",
        ));
    }
    if request.kind().namespaced
        && !resource_attributes.is_null()
        && resource_attributes["namespace"] != *review.meta("namespace")
    {
        causes.push(Cause::invalid(
            "spec.resourceAttributes.namespace",
            &resource_attributes["namespace"],
            "must match metadata.namespace",
        ));
    }
    causes
}
