//! The API error type, which corresponds to `metav1.Status`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Cause, ResourceId};

/// The machine-readable reason for a failure, which corresponds to `metav1.StatusReason`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    NotAcceptable,
    AlreadyExists,
    Conflict,
    Expired,
    RequestEntityTooLarge,
    UnsupportedMediaType,
    Invalid,
    TooManyRequests,
    InternalError,
    ServiceUnavailable,
    Timeout,
    /// No reason was given.
    #[default]
    #[serde(rename = "")]
    Unknown,
    /// A reason that is not a standard one, such as one that a webhook returned.
    #[serde(untagged)]
    Other(String),
}

impl Reason {
    fn code(&self) -> u16 {
        match self {
            Self::BadRequest => 400,
            Self::Unauthorized => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::NotAcceptable => 406,
            Self::AlreadyExists | Self::Conflict => 409,
            Self::Expired => 410,
            Self::RequestEntityTooLarge => 413,
            Self::UnsupportedMediaType => 415,
            Self::Invalid => 422,
            Self::TooManyRequests => 429,
            Self::InternalError | Self::Unknown | Self::Other(_) => 500,
            Self::ServiceUnavailable => 503,
            Self::Timeout => 504,
        }
    }

    fn is_unknown(&self) -> bool {
        *self == Self::Unknown
    }
}

/// The object and the fields that a Status is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Details {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_seconds: Option<u32>,
}

impl Details {
    /// Builds details that name an object and have no causes.
    pub fn about(group: &str, kind: &str, name: &str) -> Self {
        Self { name: name.to_owned(), group: group.to_owned(), kind: kind.to_owned(), ..Self::default() }
    }
}

/// A failed request. [`Status::to_json`] gives the Kubernetes `Status` object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[serde(default)]
pub struct Status {
    pub message: String,
    #[serde(skip_serializing_if = "Reason::is_unknown")]
    pub reason: Reason,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Box<Details>>,
    /// The HTTP status code.
    pub code: u16,
    /// The value that a webhook gave for `status` in place of `Failure`. It is passed on as in Kubernetes, which makes
    /// client-go hide the message.
    #[serde(skip)]
    pub foreign_status: Option<Box<str>>,
}

impl Status {
    /// Builds a failure with the HTTP code that belongs to `reason`.
    pub fn new(reason: Reason, message: impl fmt::Display) -> Self {
        Self::with_message(reason, message.to_string())
    }

    /// The part of [`Self::new`] that is not generic, and so is compiled once.
    #[inline(never)]
    fn with_message(reason: Reason, message: String) -> Self {
        Self { code: reason.code(), message, reason, ..Self::default() }
    }

    /// Reads the body of a failed HTTP response, which may be a Status or any text.
    pub fn from_response(code: u16, body: &[u8]) -> Self {
        let mut status: Self = serde_json::from_slice(body).unwrap_or_default();
        if status.reason == Reason::Unknown {
            let common = [Reason::Unauthorized, Reason::Forbidden, Reason::NotFound, Reason::ServiceUnavailable];
            status.reason = common.into_iter().find(|reason| reason.code() == code).unwrap_or_default();
        }
        if status.message.is_empty() {
            let excerpt: String = String::from_utf8_lossy(body).trim().chars().take(200).collect();
            status.message = match code {
                404 => "the server could not find the requested resource".to_owned(),
                _ => format!("the server answered {code}: {excerpt}"),
            };
        }
        Self { code, ..status }
    }

    /// Builds a 400 for a request that cannot be understood.
    pub fn bad_request(message: impl fmt::Display) -> Self {
        Self::new(Reason::BadRequest, message)
    }

    /// Builds a 500 for an error inside the server.
    pub fn internal(error: impl fmt::Display) -> Self {
        Self::new(Reason::InternalError, format_args!("Internal error occurred: {error}")).with_cause(Cause::new(
            "",
            "",
            error.to_string(),
        ))
    }

    /// Builds a 404 for an object that does not exist.
    pub fn not_found(resource: &ResourceId, name: &str) -> Self {
        Self::new(Reason::NotFound, format_args!("{resource} {name:?} not found")).about(resource, name)
    }

    /// Builds a 409 for a create whose name is taken.
    pub fn already_exists(resource: &ResourceId, name: &str) -> Self {
        Self::new(Reason::AlreadyExists, format_args!("{resource} {name:?} already exists")).about(resource, name)
    }

    /// Builds a 409 for a write whose precondition does not hold.
    pub fn conflict(resource: &ResourceId, name: &str, why: impl fmt::Display) -> Self {
        Self::new(Reason::Conflict, format_args!("Operation cannot be fulfilled on {resource} {name:?}: {why}"))
            .about(resource, name)
    }

    /// Builds a 403. `name` is empty for a request on a collection.
    pub fn forbidden(resource: &ResourceId, name: &str, why: impl fmt::Display) -> Self {
        let subject = if name.is_empty() { resource.to_string() } else { format!("{resource} {name:?}") };
        Self::new(Reason::Forbidden, format_args!("{subject} is forbidden: {why}")).about(resource, name)
    }

    /// Builds a 422 for an object that fails validation. Unlike the other errors, it names the kind and not the
    /// resource.
    pub fn invalid(group: &str, kind: &str, name: &str, causes: Vec<Cause>) -> Self {
        let mut seen = std::collections::HashSet::new();
        let errors: Vec<String> =
            causes.iter().map(Cause::to_string).filter(|text| seen.insert(text.clone())).collect();
        let errors = if errors.len() == 1 { errors.concat() } else { format!("[{}]", errors.join(", ")) };
        let dot = if group.is_empty() { "" } else { "." };
        Self::new(Reason::Invalid, format_args!("{kind}{dot}{group} {name:?} is invalid: {errors}"))
            .with_details(Details { causes, ..Details::about(group, kind, name) })
    }

    fn about(self, resource: &ResourceId, name: &str) -> Self {
        self.with_details(Details::about(&resource.group, &resource.plural, name))
    }

    /// Replaces the details.
    #[inline(never)]
    pub fn with_details(self, details: Details) -> Self {
        Self { details: Some(Box::new(details)), ..self }
    }

    /// Appends a cause to the details.
    #[inline(never)]
    pub fn with_cause(mut self, cause: Cause) -> Self {
        self.details.get_or_insert_default().causes.push(cause);
        self
    }

    /// Returns the causes in the details, if there are any.
    pub fn causes(&self) -> &[Cause] {
        self.details.as_ref().map_or(&[], |details| &details.causes)
    }

    /// Returns whether the reason is `NotFound`.
    pub fn is_not_found(&self) -> bool {
        self.reason == Reason::NotFound
    }

    /// Returns whether the reason is `Conflict`.
    pub fn is_conflict(&self) -> bool {
        self.reason == Reason::Conflict
    }

    /// Returns whether the reason is `AlreadyExists`.
    pub fn is_already_exists(&self) -> bool {
        self.reason == Reason::AlreadyExists
    }

    /// Serializes the error as a Kubernetes `Status` object.
    pub fn to_json(&self) -> String {
        let fields = serde_json::to_string(self).unwrap_or_default();
        let fields = fields.strip_prefix('{').unwrap_or("}");
        let status = serde_json::Value::from(self.foreign_status.as_deref().unwrap_or("Failure"));
        format!(r#"{{"kind":"Status","apiVersion":"v1","metadata":{{}},"status":{status},{fields}"#)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_survives_json_whatever_its_reason() {
        let invalid = Status::invalid("apps", "Deployment", "d", vec![Cause::required("spec.selector", "")]);
        assert_eq!(invalid.message, r#"Deployment.apps "d" is invalid: spec.selector: Required value"#);
        for status in [invalid, Status::new(Reason::Unknown, "no"), Status::new(Reason::Other("Mine".into()), "no")] {
            assert_eq!(serde_json::from_str::<Status>(&status.to_json()).unwrap(), status);
        }
    }
}
