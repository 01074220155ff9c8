//! The errors that several layers return, in the words that Kubernetes uses for them.

use coracle_api::{Cause, Details, Reason, Status};

/// The largest request body, and the largest stored object.
pub const MAX_BODY_BYTES: usize = 3 << 20;

/// The 404 for a resource or subresource that is not served.
pub fn no_such_route() -> Status {
    Status::new(Reason::NotFound, "the server could not find the requested resource").with_details(Details::default())
}

/// The 405 for a verb that the route does not have.
pub fn method_not_allowed() -> Status {
    Status::new(Reason::MethodNotAllowed, "the server does not allow this method on the requested resource")
        .with_details(Details::default())
}

/// The 413 for a body or an object of more than [`MAX_BODY_BYTES`].
pub fn too_large() -> Status {
    Status::new(Reason::RequestEntityTooLarge, format_args!("Request entity too large: limit is {MAX_BODY_BYTES}"))
}

/// The 504 for a request that ran for longer than `limit`.
pub fn timed_out(limit: std::time::Duration) -> Status {
    let message = format!("Timeout: request did not complete within the allotted timeout of {limit:?}");
    Status::new(Reason::Timeout, message).with_details(Details::default())
}

/// The 401 for a caller whose credentials are missing or wrong.
pub fn unauthorized() -> Status {
    Status::new(Reason::Unauthorized, "Unauthorized")
}

/// The error for a create in a terminating namespace. `forbid` builds the 403 from the message.
pub(crate) fn namespace_terminating(name: &str, forbid: impl FnOnce(String) -> Status) -> Status {
    let why = format!("unable to create new content in namespace {name} because it is being terminated");
    let cause =
        Cause::new("NamespaceTerminating", "metadata.namespace", format!("namespace {name} is being terminated"));
    forbid(why).with_cause(cause)
}

/// The error that an interceptor gives for a write that was stored, when it pretends that the reply was lost.
pub fn lost_reply() -> Status {
    let message = "Timeout: the request did not complete in time, and may yet have been carried out";
    Status::new(Reason::Timeout, message).with_details(Details::default())
}
