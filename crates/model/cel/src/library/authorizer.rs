//! The authorization library, as in `authorizer.group('apps').resource('deployments').check('get').allowed()`.

use std::collections::BTreeMap;

use coracle_api::names;
use coracle_json::Value as Json;

use super::CostModel::{Fixed, Selector, Unit};
use super::{Arguments, FunctionDecl, no_overload, or_fail};
use crate::budget::{EvalResult, fail};
use crate::value::{Text, Value};

pub(crate) const REQUEST_RESOURCE: &str = "authorizer.requestResource";

/// An authorization check that an expression makes. Attributes that it did not set are empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccessCheck<'a> {
    /// The namespace and name of a service account to check in place of the request's user.
    pub service_account: Option<(&'a str, &'a str)>,
    pub verb: &'a str,
    /// The path of a non-resource URL.
    pub path: Option<&'a str>,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// The answer to an [`AccessCheck`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub allowed: bool,
    pub reason: String,
}

pub(crate) type Authorize<'a> = &'a dyn Fn(&AccessCheck) -> Decision;

const REFINE: &str = "ResourceCheck string -> ResourceCheck";

pub(super) const FUNCTIONS: &[FunctionDecl] = &[
    (".serviceAccount", "Authorizer string string -> Authorizer", Unit, |call| {
        if !names::dns_subdomain(call.text(2)).is_empty() {
            return fail("Invalid service account name");
        } else if !names::dns_label(call.text(1)).is_empty() {
            return fail("Invalid service account namespace");
        }
        with_attributes(call, "Authorizer", &["accountNamespace", "accountName"])
    }),
    (".path", "Authorizer string -> PathCheck", Unit, |call| with_attributes(call, "PathCheck", &["path"])),
    (".group", "Authorizer string -> GroupCheck", Unit, |call| with_attributes(call, "GroupCheck", &["group"])),
    (".resource", "GroupCheck string -> ResourceCheck", Unit, |call| {
        with_attributes(call, "ResourceCheck", &["resource"])
    }),
    (".subresource", REFINE, Unit, |call| with_attributes(call, "ResourceCheck", &["subresource"])),
    (".namespace", REFINE, Unit, |call| with_attributes(call, "ResourceCheck", &["namespace"])),
    (".name", REFINE, Unit, |call| with_attributes(call, "ResourceCheck", &["name"])),
    // RBAC ignores selectors, so these two change nothing.
    (".fieldSelector", REFINE, Selector, |call| Ok(call.at(0).clone())),
    (".labelSelector", REFINE, Selector, |call| Ok(call.at(0).clone())),
    (".check", "ResourceCheck string -> Decision | PathCheck string -> Decision", Fixed(350_000), check),
    (".allowed", "Decision -> bool", Unit, |call| Ok(attribute(call, "allowed").is_some().into())),
    (".reason", "Decision -> string", Unit, |call| Ok(attribute(call, "reason").unwrap_or_default().into())),
    (".errored", "Decision -> bool", Unit, |call| Ok(attribute(call, "error").is_some().into())),
    (".error", "Decision -> string", Unit, |call| Ok(attribute(call, "error").unwrap_or_default().into())),
];

/// Builds the value of `authorizer` or of `authorizer.requestResource`.
pub(crate) fn authorizer<'a>(kind: &'static str, request: Option<&'a Json>) -> Value<'a> {
    let pointers = [
        ("group", "/resource/group"),
        ("resource", "/resource/resource"),
        ("subresource", "/subResource"),
        ("namespace", "/namespace"),
        ("name", "/name"),
    ];
    let request = request.filter(|_| kind == "ResourceCheck");
    let mut attributes = BTreeMap::new();
    for (name, pointer) in pointers {
        if let Some(text) = request.and_then(|request| request.pointer(pointer)?.as_str()) {
            attributes.insert(name, Text::Borrowed(text));
        }
    }
    Value::Record(kind, attributes.into())
}

fn with_attributes<'a>(call: &Arguments<'_, 'a>, kind: &'static str, names: &[&'static str]) -> EvalResult<Value<'a>> {
    let [Value::Record(_, attributes), given @ ..] = call.values else { return no_overload() };
    let mut attributes = (**attributes).clone();
    for (name, value) in names.iter().zip(given) {
        let Value::String(text) = value else { return no_overload() };
        if matches!(*name, "path" | "resource") && text.trim().is_empty() {
            return fail(format_args!("{name} must not be empty"));
        }
        attributes.insert(name, text.clone());
    }
    Ok(Value::Record(kind, attributes.into()))
}

fn attribute<'c>(call: &Arguments<'c, '_>, name: &str) -> Option<&'c str> {
    if let Value::Record(_, attributes) = call.at(0) { attributes.get(name).map(|text| &**text) } else { None }
}

fn check<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    let text = |name| attribute(call, name).unwrap_or_default();
    let decision = or_fail(call.authorize, "no authorizer is available here")?(&AccessCheck {
        service_account: attribute(call, "accountNamespace").zip(attribute(call, "accountName")),
        verb: call.text(1),
        path: attribute(call, "path"),
        group: text("group"),
        resource: text("resource"),
        subresource: text("subresource"),
        namespace: text("namespace"),
        name: text("name"),
    });
    let mut attributes = BTreeMap::new();
    attributes.insert("reason", Text::Owned(decision.reason.into()));
    attributes.extend(decision.allowed.then_some(("allowed", Text::Borrowed(""))));
    Ok(Value::Record("Decision", attributes.into()))
}
