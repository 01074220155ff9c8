//! Whether a caller may act as another user.

use coracle_api::{Result, Status};

use crate::attributes::User;
use crate::authz::{Action, Authorizer};

const GROUP: &str = "authentication.k8s.io";

/// Checks each part of `user` separately, and completes the groups as Kubernetes does.
pub(super) fn authorize(authorizer: &Authorizer, caller: &User, mut user: User) -> Result<User> {
    if user.name.is_empty() {
        return Err(Status::bad_request("to impersonate groups, a uid or extras, also send Impersonate-User"));
    }

    let of = |group, resource, name| Action { name, ..Action::on("impersonate", group, resource) };
    let mut actions = vec![match user.as_service_account() {
        Some((namespace, name)) => Action { namespace, ..of("", "serviceaccounts", name) },
        None => of("", "users", &user.name),
    }];
    actions.extend(user.groups.iter().map(|group| of("", "groups", group)));
    actions.extend((!user.uid.is_empty()).then(|| of(GROUP, "uids", &user.uid)));
    for (subresource, values) in &user.extra {
        actions.extend(values.iter().map(|value| Action { subresource, ..of(GROUP, "userextras", value) }));
    }
    actions.iter().try_for_each(|action| authorizer.require(caller, action))?;

    if let Some((namespace, name)) = user.as_service_account().filter(|_| user.groups.is_empty()) {
        user.groups = User::service_account(namespace, name).groups;
    }
    Ok(user.authenticated())
}
