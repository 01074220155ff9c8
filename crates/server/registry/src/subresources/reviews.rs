//! The questions that are posted as objects: who is this, and may they do that?

use coracle_api::{Cause, Result, Status};
use coracle_cel::{AccessCheck, Decision};
use coracle_json::{Value, json};
use serde::Deserialize;

use super::{Access, Action, NODE_NAME, User};
use crate::admission::{Operation, Review};
use crate::metadata::Metadata;
use crate::object::Object;
use crate::registry::{Registry, Request, Selection, WriteOptions};

impl Registry {
    /// Returns the review with its status filled in.
    pub(crate) async fn answer_review(
        &self,
        request: &Request,
        mut body: Value,
        options: &WriteOptions,
    ) -> Result<Object> {
        let admission = Review::new(request, Operation::Create(options), None);
        self.admission.mutate_review(self, &admission, &mut body).await?;
        let status = self.access.review(request, &body)?;
        self.admission.validate_review(self, &admission, &body).await?;
        body["status"] = status;
        if request.kind().name == "SelfSubjectReview" {
            body["metadata"] = json!({"creationTimestamp": self.clock.now()});
        }
        Ok(Object::of(&body))
    }
}

impl Access {
    /// The status of a review.
    fn review(&self, request: &Request, review: &Value) -> Result<Value> {
        let caller = &*request.user;
        let spec = &review["spec"];
        match &*request.kind().name {
            "SelfSubjectReview" => Ok(json!({"userInfo": caller})),
            "TokenReview" => self.review_token(spec),
            "SelfSubjectRulesReview" => self.list_rules(caller, spec),
            "SelfSubjectAccessReview" => self.review_access(request, review, caller),
            _ => self.review_access(request, review, &User::deserialize(spec).map_err(Status::bad_request)?),
        }
    }

    /// A question that admission asks, about the caller or about a service account.
    pub(crate) fn decide(&self, caller: &User, check: &AccessCheck) -> Decision {
        let AccessCheck { service_account, verb, path, group, resource, subresource, namespace, name } = *check;
        let account = service_account.map(|(namespace, name)| User::service_account(namespace, name));
        let (path, node) = (path.unwrap_or_default(), "");
        let action = Action { verb, group, resource, subresource, namespace, name, path, node };
        self.decision(account.as_ref().unwrap_or(caller), &action)
    }

    fn decision(&self, user: &User, action: &Action) -> Decision {
        if self.needs_no_role(user, action) {
            return Decision { allowed: true, reason: String::new() };
        }
        let reason = self.policy().grant_of(user, action).map(|grant| format!("RBAC: allowed by {grant}"));
        Decision { allowed: reason.is_some(), reason: reason.unwrap_or_default() }
    }

    fn review_token(&self, spec: &Value) -> Result<Value> {
        let token = spec["token"].as_str().ok_or_else(|| Status::bad_request("spec.token is required"))?;
        let asked = Vec::deserialize(&spec["audiences"]).ok().filter(|all: &Vec<String>| !all.is_empty());
        let asked = asked.as_deref().unwrap_or(self.audiences());
        Ok(match self.prove(token, asked) {
            Ok(proof) => {
                let shared: Vec<_> = asked.iter().filter(|asked| self.audiences_of(&proof).contains(asked)).collect();
                json!({"authenticated": true, "user": proof.user, "audiences": shared})
            }
            Err(why) => json!({"user": {}, "error": format!("[invalid bearer token, {why}]")}),
        })
    }

    fn list_rules(&self, user: &User, spec: &Value) -> Result<Value> {
        let namespace = spec["namespace"].as_str().ok_or_else(|| Status::bad_request("spec.namespace is required"))?;
        let policy = self.policy();
        let (of_resources, of_paths): (Vec<_>, Vec<_>) =
            policy.rules_of(user, namespace).partition(|rule| rule.non_resource_urls.is_empty());
        Ok(json!({"resourceRules": of_resources, "nonResourceRules": of_paths, "incomplete": user.as_node().is_some()}))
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
        let node = &pinned_node(&attributes["fieldSelector"]);
        let action = Action { verb, group, resource, subresource, namespace, name, path, node };
        let Decision { allowed, reason } = self.decision(user, &action);
        Ok(if reason.is_empty() { json!({"allowed": allowed}) } else { json!({"allowed": allowed, "reason": reason}) })
    }
}

/// A review gives its field selector as text, or as requirements.
fn pinned_node(selector: &Value) -> String {
    let required = selector["requirements"].items().iter().find_map(|each| match each["values"].items() {
        [node] if each["key"] == NODE_NAME && each["operator"] == "In" => node.as_str(),
        _ => None,
    });
    let fields = selector["rawSelector"].as_str().unwrap_or_default().to_owned();
    required.map_or_else(|| Selection { fields, ..Selection::default() }.pinned_node(), str::to_owned)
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
    let mut fields = review["metadata"].fields();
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
