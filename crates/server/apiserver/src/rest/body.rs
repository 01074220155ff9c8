//! Request bodies: their size, their media type and their syntax.

use coracle_api::{Reason, Result, Status};
use coracle_registry::attributes::{DeleteOptions, PatchType};
use coracle_registry::errors::{MAX_BODY_BYTES, too_large};
use coracle_registry::request::{Document, Request};
use coracle_schema::{Schema, builtin, protobuf, text};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http_body_util::LengthLimitError;
use serde::Deserialize;
use tonic::body::Body;

use super::Call;
use super::accept::{MediaType, PROTOBUF};
use crate::error::api_status_of;
use crate::limits;

async fn read(call: &Call<'_>, body: Body) -> Result<Vec<u8>> {
    if call.header(CONTENT_LENGTH).parse().is_ok_and(|length: usize| length > MAX_BODY_BYTES) {
        return Err(too_large());
    }
    limits::read_whole(body, MAX_BODY_BYTES).await.map_err(unread)
}

fn unread(error: tower::BoxError) -> Status {
    if error.is::<LengthLimitError>() {
        return too_large();
    }
    api_status_of(&*error)
        .cloned()
        .unwrap_or_else(|| Status::bad_request(format_args!("cannot read the body: {error}")))
}

fn unsupported(accepted: &str) -> Status {
    Status::new(Reason::UnsupportedMediaType, format_args!("the body's Content-Type must be one of: {accepted}"))
}

/// Custom resources have no protobuf form, and so no `schema` here.
fn parse(call: &Call, bytes: &[u8], schema: Option<&Schema>) -> Result<Document> {
    let unreadable =
        |error: &dyn std::fmt::Display| Status::bad_request(format_args!("cannot parse the body: {error}"));
    match (&*MediaType(call.header(CONTENT_TYPE)).essence().to_ascii_lowercase(), schema) {
        ("" | "application/json", _) => text::from_json(bytes).map(Into::into).map_err(|error| unreadable(&error)),
        ("application/yaml", _) => text::from_yaml(bytes).map(Into::into).map_err(|error| unreadable(&error)),
        (PROTOBUF, Some(schema)) => protobuf::decode(schema, bytes).map(Into::into).map_err(|error| unreadable(&error)),
        (_, Some(_)) => Err(unsupported(&format!("application/json, application/yaml, {PROTOBUF}"))),
        (_, None) => Err(unsupported("application/json, application/yaml")),
    }
}

pub(super) async fn object(call: &Call<'_>, request: &Request, body: Body) -> Result<Document> {
    let (bytes, schema) = (read(call, body).await?, request.body_type().schema);
    parse(call, &bytes, Some(schema).filter(|_| !(request.kind().custom && request.carries_object())))
}

pub(super) async fn patch(call: &Call<'_>, body: Body) -> Result<(PatchType, Document)> {
    const TYPES: [(&str, PatchType); 4] = [
        ("application/json-patch+json", PatchType::Json),
        ("application/merge-patch+json", PatchType::Merge),
        ("application/strategic-merge-patch+json", PatchType::Strategic),
        ("application/apply-patch+yaml", PatchType::Apply),
    ];
    let (bytes, sent) = (read(call, body).await?, MediaType(call.header(CONTENT_TYPE)).essence());
    let Some((_, how)) = TYPES.into_iter().find(|(name, _)| *name == sent) else {
        return Err(unsupported(&TYPES.map(|(name, _)| name).join(", ")).with_details(Default::default()));
    };
    let parsed = if how == PatchType::Apply { text::from_yaml(&bytes) } else { text::from_json(&bytes) };
    Ok((how, parsed.map_err(|error| Status::bad_request(format_args!("error decoding patch: {error}")))?.into()))
}

/// From the body if there is one, or else from the query.
pub(super) async fn delete_options(call: &Call<'_>, body: Body) -> Result<DeleteOptions> {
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
