//! Reads and parses request bodies, and checks their size and media type.

use coracle_api::{Reason, Result, Status};
use coracle_registry::attributes::{DeleteOptions, PatchType};
use coracle_registry::errors::{MAX_BODY_BYTES, too_large};
use coracle_registry::request::{Document, Request};
use coracle_schema::{Schema, builtin, protobuf, text};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http_body_util::LengthLimitError;
use serde::Deserialize;
use tonic::body::Body;

use super::RestRequest;
use super::accept::{MediaType, PROTOBUF};
use crate::error::api_status_of;
use crate::limits;

async fn read(call: &RestRequest<'_>, body: Body) -> Result<Vec<u8>> {
    if call.header(CONTENT_LENGTH).parse().is_ok_and(|length: usize| length > MAX_BODY_BYTES) {
        return Err(too_large());
    }
    limits::collect_body(body, MAX_BODY_BYTES).await.map_err(read_error)
}

fn read_error(error: tower::BoxError) -> Status {
    if error.is::<LengthLimitError>() {
        return too_large();
    }
    api_status_of(&*error)
        .cloned()
        .unwrap_or_else(|| Status::bad_request(format_args!("cannot read the body: {error}")))
}

fn unsupported_media_type(accepted: &str) -> Status {
    Status::new(Reason::UnsupportedMediaType, format_args!("the body's Content-Type must be one of: {accepted}"))
}

/// Parses a body according to its `Content-Type`. `schema` is `None` for a custom resource, which has no protobuf
/// encoding.
fn parse(call: &RestRequest, bytes: &[u8], schema: Option<&Schema>) -> Result<Document> {
    let parse_error =
        |error: &dyn std::fmt::Display| Status::bad_request(format_args!("cannot parse the body: {error}"));
    match (&*MediaType::parse(call.header(CONTENT_TYPE)).essence.to_ascii_lowercase(), schema) {
        ("" | "application/json", _) => text::from_json(bytes).map(Into::into).map_err(|error| parse_error(&error)),
        ("application/yaml", _) => text::from_yaml(bytes).map(Into::into).map_err(|error| parse_error(&error)),
        (PROTOBUF, Some(schema)) => {
            protobuf::decode(schema, bytes).map(Into::into).map_err(|error| parse_error(&error))
        }
        (_, Some(_)) => Err(unsupported_media_type(&format!("application/json, application/yaml, {PROTOBUF}"))),
        (_, None) => Err(unsupported_media_type("application/json, application/yaml")),
    }
}

/// Reads the object of a create or an update.
pub(super) async fn object(call: &RestRequest<'_>, request: &Request, body: Body) -> Result<Document> {
    let bytes = read(call, body).await?;
    let schema = request.body_type().schema;
    parse(call, &bytes, Some(schema).filter(|_| !(request.kind().custom && request.carries_object())))
}

/// Reads a patch, whose type is given by the `Content-Type`.
pub(super) async fn patch(call: &RestRequest<'_>, body: Body) -> Result<(PatchType, Document)> {
    const TYPES: [(&str, PatchType); 4] = [
        ("application/json-patch+json", PatchType::Json),
        ("application/merge-patch+json", PatchType::Merge),
        ("application/strategic-merge-patch+json", PatchType::Strategic),
        ("application/apply-patch+yaml", PatchType::Apply),
    ];
    let bytes = read(call, body).await?;
    let content_type = MediaType::parse(call.header(CONTENT_TYPE)).essence;
    let Some((_, patch_type)) = TYPES.into_iter().find(|(name, _)| *name == content_type) else {
        return Err(unsupported_media_type(&TYPES.map(|(name, _)| name).join(", ")).with_details(Default::default()));
    };
    let parsed = if patch_type == PatchType::Apply { text::from_yaml(&bytes) } else { text::from_json(&bytes) };
    Ok((patch_type, parsed.map_err(|error| Status::bad_request(format_args!("error decoding patch: {error}")))?.into()))
}

/// Reads the options of a delete from the body, or from the query string if the body is empty.
pub(super) async fn delete_options(call: &RestRequest<'_>, body: Body) -> Result<DeleteOptions> {
    let bytes = read(call, body).await?;
    if bytes.is_empty() {
        return call.query.delete_options();
    }
    let mut options = parse(call, &bytes, Some(builtin::delete_options()))?.value;
    if let Some(kind) = options["kind"].as_str().filter(|kind| !matches!(*kind, "" | "DeleteOptions")) {
        return Err(Status::bad_request(format_args!("the body of a delete must be DeleteOptions, not a {kind}")));
    }
    coracle_schema::normalise(builtin::delete_options(), &mut options).map_err(Status::bad_request)?;
    DeleteOptions::deserialize(&options).map_err(Status::bad_request)
}
