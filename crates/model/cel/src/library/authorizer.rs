//! `authorizer.group('apps').resource('deployments').check('get').allowed()`.

use std::collections::BTreeMap;

use coracle_api::names;
use coracle_json::Value as Json;

use super::Price::{Fixed, Selector, Unit};
use super::{Arguments, Row, no_overload, or_fail};
use crate::budget::{Outcome, fail};
use crate::value::{Text, Value};

pub(crate) const REQUEST_RESOURCE: &str = "authorizer.requestResource";

/// A question that an expression asks. Parts that it did not give are empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccessCheck<'a> {
    /// The namespace and name of the service account to ask about, instead of the request's user.
    pub service_account: Option<(&'a str, &'a str)>,
    pub verb: &'a str,
    /// Set for a URL that is not a resource's.
    pub path: Option<&'a str>,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub allowed: bool,
    pub reason: String,
}

pub(crate) type Authorize<'a> = &'a dyn Fn(&AccessCheck) -> Decision;

const REFINE: &str = "ResourceCheck string -> ResourceCheck";

pub(super) const ROWS: &[Row] = &[
    (".serviceAccount", "Authorizer string string -> Authorizer", Unit, |call| {
        if !names::dns_subdomain(call.text(2)).is_empty() {
            return fail("Invalid service account name");
        } else if !names::dns_label(call.text(1)).is_empty() {
            return fail("Invalid service account namespace");
        }
        with(call, "Authorizer", &["accountNamespace", "accountName"])
    }),
    (".path", "Authorizer string -> PathCheck", Unit, |call| with(call, "PathCheck", &["path"])),
    (".group", "Authorizer string -> GroupCheck", Unit, |call| with(call, "GroupCheck", &["group"])),
    (".resource", "GroupCheck string -> ResourceCheck", Unit, |call| with(call, "ResourceCheck", &["resource"])),
    (".subresource", REFINE, Unit, |call| with(call, "ResourceCheck", &["subresource"])),
    (".namespace", REFINE, Unit, |call| with(call, "ResourceCheck", &["namespace"])),
    (".name", REFINE, Unit, |call| with(call, "ResourceCheck", &["name"])),
    // Roles do not look at selectors.
    (".fieldSelector", REFINE, Selector, |call| Ok(call.at(0).clone())),
    (".labelSelector", REFINE, Selector, |call| Ok(call.at(0).clone())),
    (".check", "ResourceCheck string -> Decision | PathCheck string -> Decision", Fixed(350_000), check),
    (".allowed", "Decision -> bool", Unit, |call| Ok(part(call, "allowed").is_some().into())),
    (".reason", "Decision -> string", Unit, |call| Ok(part(call, "reason").unwrap_or_default().into())),
    (".errored", "Decision -> bool", Unit, |call| Ok(part(call, "error").is_some().into())),
    (".error", "Decision -> string", Unit, |call| Ok(part(call, "error").unwrap_or_default().into())),
];

/// The value of `authorizer`, or of the check for what the request is about.
pub(crate) fn authorizer<'a>(kind: &'static str, request: Option<&'a Json>) -> Value<'a> {
    let places = [
        ("group", "/resource/group"),
        ("resource", "/resource/resource"),
        ("subresource", "/subResource"),
        ("namespace", "/namespace"),
        ("name", "/name"),
    ];
    let request = request.filter(|_| kind == "ResourceCheck");
    let parts =
        places.into_iter().filter_map(|(part, place)| Some((part, Text::Borrowed(request?.pointer(place)?.as_str()?))));
    Value::Record(kind, parts.collect::<BTreeMap<_, _>>().into())
}

fn with<'a>(call: &Arguments<'_, 'a>, kind: &'static str, names: &[&'static str]) -> Outcome<Value<'a>> {
    let [Value::Record(_, parts), given @ ..] = call.values else { return no_overload() };
    let mut parts = (**parts).clone();
    for (name, value) in names.iter().zip(given) {
        let Value::String(text) = value else { return no_overload() };
        if matches!(*name, "path" | "resource") && text.trim().is_empty() {
            return fail(format_args!("{name} must not be empty"));
        }
        parts.insert(name, text.clone());
    }
    Ok(Value::Record(kind, parts.into()))
}

fn part<'c>(call: &Arguments<'c, '_>, name: &str) -> Option<&'c str> {
    if let Value::Record(_, parts) = call.at(0) { parts.get(name).map(|text| &**text) } else { None }
}

fn check<'a>(call: &mut Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let text = |name| part(call, name).unwrap_or_default();
    let decision = or_fail(call.authorize, "no authorizer is available here")?(&AccessCheck {
        service_account: part(call, "accountNamespace").zip(part(call, "accountName")),
        verb: call.text(1),
        path: part(call, "path"),
        group: text("group"),
        resource: text("resource"),
        subresource: text("subresource"),
        namespace: text("namespace"),
        name: text("name"),
    });
    let mut parts = BTreeMap::from([("reason", Text::Made(decision.reason.into()))]);
    parts.extend(decision.allowed.then_some(("allowed", Text::Borrowed(""))));
    Ok(Value::Record("Decision", parts.into()))
}
