//! Whether a caller may act as another user.
//!
//! The verb `impersonate` lets the caller do anything that the other user may. Constrained impersonation needs two
//! permissions instead: `impersonate:MODE` on the identity, and `impersonate-on:MODE:VERB` on the request.

use coracle_api::{ResourceId, Result, Status, names};

use crate::attributes::{Target, User, Verb};
use crate::authz::{Authorizer, AuthorizerAttributes};

const GROUP: &str = "authentication.k8s.io";
/// From this many groups or extra values on, a constrained permission for the name `*` covers them all.
const MIN_NAMES_FOR_WILDCARD: usize = 4;

/// What a request asks for.
pub enum RequestInfo {
    /// A verb on a resource.
    Resource(Verb, Target),
    /// An HTTP method in lower case, and a path that names no resource.
    Path(String, String),
}

/// Tries each mode that fits `user`, and then the verb `impersonate`. If all fail, the error is that of the first.
pub(super) fn authorize(
    authorizer: &Authorizer,
    caller: &User,
    user: User,
    request: Option<&RequestInfo>,
) -> Result<User> {
    if user.name.is_empty() {
        return Err(Status::bad_request("to impersonate groups, a uid or extras, also send Impersonate-User"));
    }
    let mut first_error = None;
    for (mode, request) in modes(caller, &user).into_iter().zip(request.into_iter().cycle()) {
        match authorize_constrained(authorizer, caller, &user, mode, request) {
            Ok(()) => return Ok(node_name(&user).map(User::node).unwrap_or_else(|| complete(user)).authenticated()),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    let checks = identity_checks(&user, "impersonate", "");
    let outcome = checks.iter().try_for_each(|attributes| authorizer.require(caller, attributes));
    outcome.map_err(|error| first_error.unwrap_or(error))?;
    Ok(complete(user).authenticated())
}

/// Gives a service account its groups, unless the caller has named some.
fn complete(mut user: User) -> User {
    if let Some((namespace, name)) = user.as_service_account().filter(|_| user.groups.is_empty()) {
        user.groups = User::service_account(namespace, name).groups;
    }
    user
}

fn node_name(user: &User) -> Option<&str> {
    user.node_name().filter(|name| names::dns_subdomain(name).is_empty())
}

/// Returns the constrained modes in which `caller` can ask to be `user`. A node or a service account can be impersonated
/// only by its name.
fn modes(caller: &User, user: &User) -> Vec<&'static str> {
    let is_name_only = user.uid.is_empty() && user.groups.is_empty() && user.extra.is_empty();
    match (node_name(user), user.as_service_account()) {
        (None, None) => vec!["user-info"],
        _ if !is_name_only => Vec::new(),
        (None, Some(_)) => vec!["serviceaccount"],
        (node, _) if node == caller.associated_node() => vec!["associated-node", "arbitrary-node"],
        _ => vec!["arbitrary-node"],
    }
}

fn authorize_constrained(
    authorizer: &Authorizer,
    caller: &User,
    user: &User,
    mode: &str,
    request: &RequestInfo,
) -> Result<()> {
    let action = match request {
        RequestInfo::Resource(verb, target) => AuthorizerAttributes::of(*verb, target),
        RequestInfo::Path(verb, path) => AuthorizerAttributes { verb, path, ..AuthorizerAttributes::default() },
    };
    let verb = format!("impersonate-on:{mode}:{}", action.verb);
    authorizer.require(caller, &AuthorizerAttributes { verb: &verb, ..action })?;

    let verb = format!("impersonate:{mode}");
    if let Some(node) = node_name(user) {
        let name = if mode == "associated-node" { "*" } else { node };
        return authorizer
            .require(caller, &AuthorizerAttributes { name, ..AuthorizerAttributes::new(&verb, GROUP, "nodes") });
    }
    let checks = identity_checks(user, &verb, GROUP);
    for check in &checks {
        if let Some(why) = never_allowed(check) {
            let why = format!("impersonating {why} is not allowed");
            return Err(Status::forbidden(&ResourceId::new(GROUP, "", check.resource), check.name, why));
        }
        let is_among_many =
            checks.iter().filter(|other| other.resource == check.resource).nth(MIN_NAMES_FOR_WILDCARD - 1).is_some();
        let subresource = if check.subresource.is_empty() { "" } else { "*" };
        if !(is_among_many && authorizer.allows(caller, &AuthorizerAttributes { subresource, name: "*", ..*check })) {
            authorizer.require(caller, check)?;
        }
    }
    Ok(())
}

/// Describes a group or an extra that no constrained permission can grant.
fn never_allowed(check: &AuthorizerAttributes) -> Option<&'static str> {
    let is_valid_key = |key: &str| {
        key.split_once('/').is_some_and(|(domain, path)| names::dns_subdomain(domain).is_empty() && !path.is_empty())
            && key.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "/-._~%!$&'()*+,;=:".contains(c))
    };
    match (check.resource, check.name) {
        ("groups", "system:masters") => Some("the system:masters group"),
        ("groups", "") => Some("the empty string group"),
        ("userextras", "") => Some("the empty string value in extra"),
        ("userextras", _) if !is_valid_key(check.subresource) => Some("an invalid key in extra"),
        _ => None,
    }
}

/// Returns one check for each part of `user`. `group` is the API group of users, service accounts and groups.
fn identity_checks<'a>(user: &'a User, verb: &'a str, group: &'a str) -> Vec<AuthorizerAttributes<'a>> {
    let check =
        |group, resource, name| AuthorizerAttributes { name, ..AuthorizerAttributes::new(verb, group, resource) };
    let mut checks = vec![match user.as_service_account() {
        Some((namespace, name)) => AuthorizerAttributes { namespace, ..check(group, "serviceaccounts", name) },
        None => check(group, "users", &user.name),
    }];
    checks.extend(user.groups.iter().map(|name| check(group, "groups", name)));
    checks.extend((!user.uid.is_empty()).then(|| check(GROUP, "uids", &user.uid)));
    for (subresource, values) in &user.extra {
        checks.extend(
            values.iter().map(|value| AuthorizerAttributes { subresource, ..check(GROUP, "userextras", value) }),
        );
    }
    checks
}
