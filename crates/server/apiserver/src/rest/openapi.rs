//! Serves the OpenAPI v2 and v3 documents.

mod extensions;

use std::sync::Arc;

use bytes::Bytes;
use coracle_api::{Gate, Profile, Result, Status};
use coracle_json::{Map, Value, json};
use coracle_kinds::{Kind, ValueExt};
use coracle_registry::attributes::User;
use coracle_registry::catalog::{Kinds, ResourceInfo};
use http::header::ACCEPT;
use tonic::body::Body;

use super::accept::{self, JSON, ResponseFormat};
use super::discovery::version_path;
use super::{Reply, RestRequest, aggregated};
use crate::aggregation::Destination;

const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
/// The media type that client-go requests. It is not syntactically valid, so responses never use it.
const V2_PROTOBUF_ALIAS: &str = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf";

#[derive(Debug)]
enum Document {
    V2,
    V2Protobuf,
    V3 { group: String, version: String },
}

/// Handles a request for `/openapi/PATH`. Returns `None` if there is no such document.
pub(super) async fn handle(call: &RestRequest<'_>, user: &User, path: &[&str]) -> Result<Option<Reply>> {
    if let ["v3", "apis", group, version] = path
        && let Some(Destination::Extension(api)) = call.state.aggregator.destination(group, version)
    {
        return aggregated::forward(call, &api, user, Body::empty(), false).await.map(Some);
    }
    let kinds = call.registry.catalog().snapshot();
    let v3 = |group: &str, version: &str| {
        let is_served = !kinds.in_version(group, version).is_empty();
        is_served.then(|| Document::V3 { group: group.to_owned(), version: version.to_owned() })
    };
    let document = match path {
        ["v2"] => match accept::choose(call.header(ACCEPT), &[JSON, V2_PROTOBUF, V2_PROTOBUF_ALIAS])? {
            JSON => Some(Document::V2),
            _ => Some(Document::V2Protobuf),
        },
        ["v3"] => {
            let mut index = index(&kinds);
            extensions::add_to_index(&mut index, &extensions::fetch(&call.state.aggregator, "/openapi/v3").await);
            return Ok(Some(Reply::value(&index, ResponseFormat::DEFAULT)));
        }
        ["v3", "api", version] => v3("", version),
        ["v3", "apis", group, version] => v3(group, version),
        _ => None,
    };
    let Some(document) = document else { return Ok(None) };
    let content_type = match document {
        Document::V2Protobuf => V2_PROTOBUF,
        _ => accept::choose(call.header(ACCEPT), &[JSON])?,
    };
    let profile = call.registry.profile();
    let descriptions = call.state.descriptions.map(|texts| texts());
    let remote = match document {
        Document::V3 { .. } => Vec::new(),
        _ => extensions::fetch(&call.state.aggregator, "/openapi/v2").await,
    };
    // An extension server's document can change at any time, so a document that includes one is not cached.
    let build = move || {
        if remote.is_empty() {
            get_or_build(profile, &kinds, &document, descriptions)
        } else {
            build(profile, &kinds, &document, descriptions, &remote)
        }
    };
    let bytes = tokio::task::spawn_blocking(build).await.map_err(Status::internal)?;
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

/// Returns a document, which is built once for each snapshot of the catalog.
fn get_or_build(profile: Profile, kinds: &Arc<Kinds>, document: &Document, descriptions: Option<&str>) -> Bytes {
    kinds
        .documents
        .lock()
        .entry(format!("{document:?}"))
        .or_insert_with(|| build(profile, kinds, document, descriptions, &[]))
        .clone()
}

/// Returns the schema to publish for a custom resource, including its selectable fields.
fn custom_schema(info: &ResourceInfo) -> Option<Value> {
    let mut schema = info.published_schema.clone()?;
    let versions = info.definition.as_ref()?.spec().list("versions");
    let version = versions.iter().find(|version| version.text("name") == info.kind.resource.version)?;
    let paths = version.list("selectableFields").iter().map(|field| field.text("jsonPath").trim_start_matches('.'));
    let fields: Vec<Value> = paths.map(|path| json!({"fieldPath": path})).collect();
    if !fields.is_empty() {
        schema[coracle_openapi::SELECTABLE_FIELDS] = fields.into();
    }
    Some(schema)
}

fn build(
    profile: Profile,
    kinds: &Kinds,
    document: &Document,
    descriptions: Option<&str>,
    remote: &[extensions::RemoteDocument],
) -> Bytes {
    let release = profile.version();
    let complete = |mut built: Value| {
        if profile.has(Gate::OpenAPIEnums) {
            coracle_openapi::add_enum_values(&mut built, release);
        }
        descriptions.inspect(|descriptions| coracle_openapi::add_descriptions(&mut built, release, descriptions));
        built
    };
    let schema = |kind: &Kind| custom_schema(kinds.find(&kind.resource)?);
    let v2 = || {
        let mut merged =
            coracle_openapi::v2(release, &kinds.all().map(|info| info.kind.clone()).collect::<Vec<_>>(), &schema);
        extensions::add_to_v2(&mut merged, remote);
        merged
    };
    match document {
        Document::V2 => complete(v2()).to_string().into(),
        Document::V2Protobuf => coracle_openapi::v2_protobuf(&complete(v2())).into(),
        Document::V3 { group, version } => {
            let described: Vec<Kind> = kinds.in_version(group, version).iter().map(|info| info.kind.clone()).collect();
            complete(coracle_openapi::group_version_v3(release, &described, &schema)).to_string().into()
        }
    }
}
