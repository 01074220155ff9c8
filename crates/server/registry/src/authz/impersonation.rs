//! Whether a caller may act as another user.

use coracle_api::{Result, Status};

use crate::attributes::User;
use crate::authz::{Authorizer, AuthorizerAttributes};

const GROUP: &str = "authentication.k8s.io";

/// Checks each part of `user` separately, and completes the groups as Kubernetes does.
pub(super) fn authorize(authorizer: &Authorizer, caller: &User, mut user: User) -> Result<User> {
    if user.name.is_empty() {
        return Err(Status::bad_request("to impersonate groups, a uid or extras, also send Impersonate-User"));
    }

    let impersonate = |group, resource, name| AuthorizerAttributes {
        name,
        ..AuthorizerAttributes::new("impersonate", group, resource)
    };
    let mut checks = vec![match user.as_service_account() {
        Some((namespace, name)) => AuthorizerAttributes { namespace, ..impersonate("", "serviceaccounts", name) },
        None => impersonate("", "users", &user.name),
    }];
    checks.extend(user.groups.iter().map(|group| impersonate("", "groups", group)));
    checks.extend((!user.uid.is_empty()).then(|| impersonate(GROUP, "uids", &user.uid)));
    for (subresource, values) in &user.extra {
        checks.extend(
            values.iter().map(|value| AuthorizerAttributes { subresource, ..impersonate(GROUP, "userextras", value) }),
        );
    }
    checks.iter().try_for_each(|attributes| authorizer.require(caller, attributes))?;

    if let Some((namespace, name)) = user.as_service_account().filter(|_| user.groups.is_empty()) {
        user.groups = User::service_account(namespace, name).groups;
    }
    Ok(user.authenticated())
}
