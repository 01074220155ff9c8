//! The OpenAPI documents.

use std::sync::Arc;

use bytes::Bytes;
use coracle_api::{Result, Status};
use coracle_json::{Map, Value, json};
use coracle_kinds::Kind;
use http::header::ACCEPT;

use super::discovery::version_path;
use super::{Call, Reply};
use crate::catalog::Kinds;

const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

#[derive(Debug)]
enum Document {
    V2,
    V2Protobuf,
    V3 { group: String, version: String },
}

/// `path` follows `/openapi`. `None` if there is no such document.
pub(super) async fn answer(call: &Call<'_>, path: &[&str]) -> Result<Option<Reply>> {
    let kinds = call.registry.catalog.snapshot();
    let v3 = |group: &str, version: &str| {
        let is_served = !kinds.in_version(group, version).is_empty();
        is_served.then(|| Document::V3 { group: group.to_owned(), version: version.to_owned() })
    };
    let document = match path {
        ["v2"] if call.header(ACCEPT).contains("proto-openapi") => Some(Document::V2Protobuf),
        ["v2"] => Some(Document::V2),
        ["v3"] => return Ok(Some(Reply::value(&index(&kinds)))),
        ["v3", "api", version] => v3("", version),
        ["v3", "apis", group, version] => v3(group, version),
        _ => None,
    };
    let Some(document) = document else { return Ok(None) };
    let content_type = if matches!(document, Document::V2Protobuf) { V2_PROTOBUF } else { "application/json" };
    let bytes = tokio::task::spawn_blocking(move || cached(&kinds, &document)).await.map_err(Status::internal)?;
    Ok(Some(Reply::raw(content_type, bytes)))
}

fn index(kinds: &Kinds) -> Value {
    let paths = kinds
        .groups()
        .into_iter()
        .flat_map(|(group, versions)| versions.into_iter().map(|version| version_path(group, version)));
    let paths: Map =
        paths.map(|path| (path.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{path}")}))).collect();
    json!({"paths": paths})
}

fn cached(kinds: &Arc<Kinds>, document: &Document) -> Bytes {
    kinds.documents.lock().entry(format!("{document:?}")).or_insert_with(|| build(kinds, document)).clone()
}

fn build(kinds: &Kinds, document: &Document) -> Bytes {
    let schema = |kind: &Kind| kinds.find(&kind.resource)?.published_schema.clone();
    let v2 = || {
        coracle_openapi::v2(
            &kinds.all().filter(|served| served.is_stored).map(|served| served.kind.clone()).collect::<Vec<_>>(),
            &schema,
        )
    };
    match document {
        Document::V2 => v2().to_string().into(),
        Document::V2Protobuf => coracle_openapi::v2_protobuf(&v2()).into(),
        Document::V3 { group, version } => {
            let described: Vec<Kind> = kinds
                .in_version(group, version)
                .iter()
                .filter(|served| served.is_stored)
                .map(|served| served.kind.clone())
                .collect();
            coracle_openapi::group_version_v3(&described, &schema).to_string().into()
        }
    }
}
