//! Converts an API `Status` to a gRPC error.

use std::sync::Arc;

use coracle_api::{Reason, Status};
use coracle_proto::v1;
use prost::Message;
use tonic::Code;

/// The size limit of an error's details. They are sent base64-encoded in trailers, and common clients reject more than
/// 8 KiB of trailers.
const MAX_DETAILS_BYTES: usize = 4096;
const TRUNCATED_MESSAGE_BYTES: usize = 400;
/// The reason of the cause that tells a resource that is not served from an object that does not exist.
const NOT_SERVED: &str = "ResourceNotServed";

/// Returns the error for a resource or a subresource that the server does not have. `field` is the request's.
pub(crate) fn not_served(field: &str, message: String) -> Status {
    Status::new(Reason::NotFound, &message).with_cause(coracle_api::Cause::new(NOT_SERVED, field, message))
}

fn grpc_code(status: &Status) -> Code {
    match status.code {
        400 | 406 | 415 | 422 => Code::InvalidArgument,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        // A client that took a mistyped resource for a missing object would carry on as if it had been deleted.
        404 if status.causes().iter().any(|cause| cause.reason == NOT_SERVED) => Code::Unimplemented,
        404 => Code::NotFound,
        405 => Code::Unimplemented,
        409 if status.reason == Reason::AlreadyExists => Code::AlreadyExists,
        409 => Code::Aborted,
        410 => Code::OutOfRange,
        413 | 429 => Code::ResourceExhausted,
        503 => Code::Unavailable,
        // The server has not reached the revision that was asked for.
        504 if status.causes().iter().any(|cause| cause.reason == "ResourceVersionTooLarge") => Code::OutOfRange,
        504 => Code::DeadlineExceeded,
        400..500 => Code::FailedPrecondition,
        _ => Code::Internal,
    }
}

/// Encodes the `google.rpc.Status` that carries the API status.
fn encode_details(status: &Status) -> Vec<u8> {
    let cause = |cause: &coracle_api::Cause| v1::Cause {
        reason: cause.reason.clone(),
        field: cause.field.clone(),
        message: cause.message.clone(),
    };
    let api_status = v1::Status {
        code: status.code.into(),
        reason: coracle_json::json!(status.reason).as_str().unwrap_or_default().to_owned(),
        message: status.message.clone(),
        causes: status.causes().iter().map(cause).collect(),
        json: status.to_json(),
    };
    let attached = prost_types::Any { type_url: v1::STATUS_TYPE_URL.to_owned(), value: api_status.encode_to_vec() };
    tonic_types::Status { code: grpc_code(status) as i32, message: status.message.clone(), details: vec![attached] }
        .encode_to_vec()
}

fn truncate_text(text: &mut String) {
    if text.len() > TRUNCATED_MESSAGE_BYTES {
        text.replace_range(text.floor_char_boundary(TRUNCATED_MESSAGE_BYTES).., "...");
    }
}

/// Converts an API error to a gRPC status, which carries it in its details and has it as its source.
pub fn to_grpc(mut status: Status) -> tonic::Status {
    if encode_details(&status).len() > MAX_DETAILS_BYTES {
        truncate_text(&mut status.message);
        if let Some(status_details) = &mut status.details {
            truncate_text(&mut status_details.name);
            status_details.causes.truncate(32);
            status_details
                .causes
                .iter_mut()
                .flat_map(|cause| [&mut cause.message, &mut cause.field])
                .for_each(truncate_text);
        }
        while encode_details(&status).len() > MAX_DETAILS_BYTES
            && status.details.as_mut().is_some_and(|status_details| status_details.causes.pop().is_some())
        {}
    }
    let mut error = tonic::Status::with_details(grpc_code(&status), &status.message, encode_details(&status).into());
    error.set_source(Arc::new(status));
    error
}

/// Returns the API status inside an error that [`to_grpc`] created, or `None` for any other error.
pub(crate) fn api_status_of<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Status> {
    error.source()?.downcast_ref()
}

#[cfg(test)]
mod tests {
    use coracle_api::Cause;

    use super::*;

    #[test]
    fn a_huge_error_is_cut_to_fit_and_keeps_its_first_causes() {
        let causes = (0..500).map(|index| Cause::invalid(format!("data[{index}]"), "x".repeat(2000), "bad")).collect();
        let error = to_grpc(Status::invalid("", "ConfigMap", "a", causes));
        assert_eq!(error.code(), Code::InvalidArgument);
        assert!(error.details().len() <= MAX_DETAILS_BYTES);
        let attached = &tonic_types::Status::decode(error.details()).unwrap().details[0];
        assert_eq!(v1::Status::decode(&*attached.value).unwrap().causes[0].field, "data[0]");
    }
}
