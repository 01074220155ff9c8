//! Converts an API `Status` to an HTTP response.

use coracle_api::Status;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

/// Returns the JSON response that reports `status`. The REST layer may then convert the body to the encoding that the
/// client accepts.
pub(crate) fn to_http(status: &Status) -> Response<String> {
    let mut response = Response::new(status.to_json());
    *response.status_mut() = StatusCode::from_u16(status.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if let Some(seconds) = status.details.as_ref().and_then(|details| details.retry_after_seconds) {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}
