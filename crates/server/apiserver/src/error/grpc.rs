//! The one place where a Status becomes a gRPC error.

use std::sync::Arc;

use coracle_api::{Reason, Status};
use coracle_proto::v1;
use prost::Message;
use tonic::Code;

/// An error travels in trailers, base64-encoded, and common clients refuse more than 8 KiB of those.
const MAX_DETAILS_BYTES: usize = 4096;
const SHORTENED_MESSAGE_BYTES: usize = 400;

fn code(status: &Status) -> Code {
    match status.code {
        400 | 406 | 415 | 422 => Code::InvalidArgument,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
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

fn details(status: &Status) -> Vec<u8> {
    let cause = |cause: &coracle_api::Cause| v1::Cause {
        reason: cause.reason.clone(),
        field: cause.field.clone(),
        message: cause.message.clone(),
    };
    let ours = v1::Status {
        code: status.code.into(),
        reason: coracle_json::json!(status.reason).as_str().unwrap_or_default().to_owned(),
        message: status.message.clone(),
        causes: status.causes().iter().map(cause).collect(),
        json: status.to_json(),
    };
    let attached = prost_types::Any { type_url: v1::STATUS_TYPE_URL.to_owned(), value: ours.encode_to_vec() };
    tonic_types::Status { code: code(status) as i32, message: status.message.clone(), details: vec![attached] }
        .encode_to_vec()
}

fn shorten(text: &mut String) {
    if text.len() > SHORTENED_MESSAGE_BYTES {
        text.replace_range(text.floor_char_boundary(SHORTENED_MESSAGE_BYTES).., "...");
    }
}

/// Converts an API error to a gRPC status, which carries it in its details and has it as its source.
pub fn to_grpc(mut status: Status) -> tonic::Status {
    if details(&status).len() > MAX_DETAILS_BYTES {
        shorten(&mut status.message);
        if let Some(about) = &mut status.details {
            shorten(&mut about.name);
            about.causes.truncate(32);
            about.causes.iter_mut().flat_map(|cause| [&mut cause.message, &mut cause.field]).for_each(shorten);
        }
        while details(&status).len() > MAX_DETAILS_BYTES
            && status.details.as_mut().is_some_and(|about| about.causes.pop().is_some())
        {}
    }
    let mut error = tonic::Status::with_details(code(&status), &status.message, details(&status).into());
    error.set_source(Arc::new(status));
    error
}

/// The API error from which [`to_grpc`] made this error, if it did.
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
