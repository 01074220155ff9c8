//! Acting as someone else, through the `Impersonate-*` headers.

use coracle_api::{Result, Status};
use http::HeaderMap;
use percent_encoding::percent_decode_str;

use super::{Access, Action, User};

const GROUP: &str = "authentication.k8s.io";

impl Access {
    /// Whom the caller asks to be, if anyone, once it is known that they may be each part of that.
    pub(super) fn impersonated(&self, caller: &User, headers: &HeaderMap) -> Result<Option<User>> {
        let mut user = User::default();
        for (name, value) in headers {
            let Some(part) = name.as_str().strip_prefix("impersonate-") else { continue };
            let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
            match (part, part.strip_prefix("extra-")) {
                ("user", _) => user.name = value,
                ("uid", _) => user.uid = value,
                ("group", _) => user.groups.push(value),
                (_, Some(key)) => {
                    user.extra.entry(percent_decode_str(key).decode_utf8_lossy().into()).or_default().push(value)
                }
                _ => {}
            }
        }
        if user == User::default() {
            return Ok(None);
        }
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
        actions.iter().try_for_each(|action| self.require(caller, action))?;

        if let Some((namespace, name)) = user.as_service_account().filter(|_| user.groups.is_empty()) {
            user.groups = User::service_account(namespace, name).groups;
        }
        Ok(Some(user.authenticated()))
    }
}
