//! The questions that are posted as objects: who is this, and may they do that?

use coracle_api::{Cause, Result, Status, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Access, Action, User};
use crate::metadata::Metadata;
use crate::registry::Request;

impl Access {
    /// Fills in the status of a review.
    pub(crate) fn review(&self, request: &Request, review: &mut Value, now: Time) -> Result<()> {
        if request.kind().name == "SelfSubjectReview" {
            review["metadata"] = json!({"creationTimestamp": now});
        }
        let (caller, spec) = (&*request.user, &review["spec"]);
        review["status"] = match &*request.kind().name {
            "SelfSubjectReview" => json!({"userInfo": caller}),
            "TokenReview" => self.review_token(spec)?,
            "SelfSubjectRulesReview" => self.list_rules(caller, spec)?,
            "SelfSubjectAccessReview" => self.review_access(request, review, caller)?,
            _ => self.review_access(request, review, &User::deserialize(spec).map_err(Status::bad_request)?)?,
        };
        Ok(())
    }

    fn review_token(&self, spec: &Value) -> Result<Value> {
        let token = spec["token"].as_str().ok_or_else(|| Status::bad_request("spec.token is required"))?;
        Ok(match self.bearer(token, &Vec::deserialize(&spec["audiences"]).unwrap_or_default()) {
            Some((user, audiences)) => json!({"authenticated": true, "user": user, "audiences": audiences}),
            None => json!({"user": {}, "error": "invalid bearer token"}),
        })
    }

    fn list_rules(&self, user: &User, spec: &Value) -> Result<Value> {
        let namespace = spec["namespace"].as_str().ok_or_else(|| Status::bad_request("spec.namespace is required"))?;
        let policy = self.policy();
        let (of_resources, of_paths): (Vec<_>, Vec<_>) =
            policy.rules_of(user, namespace).partition(|rule| rule.non_resource_urls.is_empty());
        Ok(json!({"resourceRules": of_resources, "nonResourceRules": of_paths, "incomplete": false}))
    }

    fn review_access(&self, request: &Request, review: &Value, user: &User) -> Result<Value> {
        let causes = faults(request, review, user);
        if !causes.is_empty() {
            return Err(Status::invalid(&request.resource().group, "", "", causes));
        }
        let spec = &review["spec"];
        let attributes = spec.get("resourceAttributes").unwrap_or(&spec["nonResourceAttributes"]);
        let [verb, group, resource, subresource, namespace, name, path] =
            ["verb", "group", "resource", "subresource", "namespace", "name", "path"]
                .map(|field| attributes[field].as_str().unwrap_or_default());
        let action = Action { verb, group, resource, subresource, namespace, name, path };
        if user.is_privileged() {
            return Ok(json!({"allowed": true}));
        }
        Ok(match self.policy().grant_of(user, &action) {
            Some(grant) => json!({"allowed": true, "reason": format!("RBAC: allowed by {grant}")}),
            None => json!({"allowed": false}),
        })
    }
}

fn faults(request: &Request, review: &Value, user: &User) -> Vec<Cause> {
    let (of_resource, of_path) = (&review["spec"]["resourceAttributes"], &review["spec"]["nonResourceAttributes"]);
    let mut causes = Vec::new();
    if of_resource.is_null() == of_path.is_null() {
        let field = if of_path.is_null() { "spec.resourceAttributes" } else { "spec.nonResourceAttributes" };
        causes.push(Cause::invalid(field, of_path, "give exactly one of resourceAttributes and nonResourceAttributes"));
    }
    if user.name.is_empty() && user.groups.is_empty() {
        causes.push(Cause::invalid("spec.user", "", "give a user or a group"));
    }
    let mut fields = review["metadata"].as_object().into_iter().flatten();
    if fields.any(|(field, _)| field != "namespace" && field != "managedFields") {
        causes.push(Cause::invalid("metadata", &review["metadata"], "must be empty"));
    }
    if request.kind().namespaced && !of_path.is_null() {
        causes.push(Cause::invalid("spec.nonResourceAttributes", of_path, "a local review is about resources only"));
    }
    if request.kind().namespaced && !of_resource.is_null() && of_resource["namespace"] != *review.meta("namespace") {
        causes.push(Cause::invalid(
            "spec.resourceAttributes.namespace",
            &of_resource["namespace"],
            "must match metadata.namespace",
        ));
    }
    causes
}
