//! The discovery endpoints: the server's version, its OpenID documents, its metrics, and the resources that it serves.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{Gate, Profile, ResourceId, Result, Version};
use coracle_json::{Value, json};
use coracle_kinds::{Kind, Subresource};
use coracle_metrics::Metrics;
use coracle_registry::catalog::{Kinds, ResourceInfo};
use coracle_registry::errors::no_such_route;
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE};
use ring::digest::{SHA256, digest};

use super::accept::{self, Encoding, ResponseFormat, Shape};
use super::{Reply, RestRequest, health};
use crate::aggregation::{Aggregator, Group};

const AGGREGATED_PARAMETERS: &str = "g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

const FIXED_PATHS: [&str; 11] = [
    "/.well-known/openid-configuration",
    "/api",
    "/api/v1",
    "/apis",
    "/apis/",
    "/metrics",
    "/openapi/v2",
    "/openapi/v3",
    "/openapi/v3/",
    "/openid/v1/jwks",
    "/version",
];

/// Handles a discovery request. Returns `None` if `path` is not a discovery path.
pub(super) fn handle(call: &RestRequest, path: &[&str]) -> Result<Option<Reply>> {
    let kinds = call.registry.catalog().snapshot();
    let aggregator = &call.state.aggregator;
    let services = aggregator.api_services();
    let groups = || aggregator.groups(&kinds, &services);
    let has_aggregated_form = matches!(path, ["api" | "apis"]);
    let accepted = call
        .negotiate(|format| format.shape == Shape::Object || (format.shape == Shape::Discovery && has_aggregated_form));
    let document = match path {
        _ if accepted.as_ref().is_ok_and(|accepted| accepted.shape == Shape::Discovery) => {
            let groups =
                if path == ["api"] { vec![Group { name: "", priority: 0, versions: vec!["v1"] }] } else { groups() };
            return Ok(Some(aggregated_reply(&aggregated(&kinds, aggregator, groups), accepted?)));
        }
        ["metrics"] => return Ok(Some(Reply::raw(Metrics::CONTENT_TYPE, call.state.metrics.all.text()))),
        [".well-known", "openid-configuration"] | ["openid", "v1", "jwks"] => return openid(call, path),
        [] => return Ok(Some(Reply::value(&root_paths(&groups()), ResponseFormat::DEFAULT))),
        ["version"] => {
            let accepted = call.negotiate(|format| format.encoding == Encoding::Json)?;
            return Ok(Some(Reply::value(&version_info(call.registry.profile().version()), accepted)));
        }
        ["api"] => {
            let addresses = json!([{"clientCIDR": "0.0.0.0/0", "serverAddress": call.host()}]);
            Some(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": addresses}))
        }
        ["apis"] => {
            let groups: Value = groups().iter().map(group).collect();
            Some(json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups}))
        }
        ["apis", group_name] => groups().iter().find(|group| group.name == *group_name).map(group).map(|mut group| {
            group["kind"] = json!("APIGroup");
            group["apiVersion"] = json!("v1");
            group
        }),
        ["api", version] => {
            let mut list = resource_list(call.registry.profile(), &kinds, "", version).ok_or_else(no_such_route)?;
            list.as_object_mut().map(|fields| fields.remove("apiVersion"));
            Some(list)
        }
        ["apis", group, version] if kinds.has_builtin_group(group) => {
            Some(resource_list(call.registry.profile(), &kinds, group, version).ok_or_else(no_such_route)?)
        }
        ["apis", group, version] => resource_list(call.registry.profile(), &kinds, group, version),
        _ => None,
    };
    document.map(|document| Ok(Reply::value(&document, accepted?))).transpose()
}

/// Adds the content type by which clients recognize aggregated discovery.
fn aggregated_reply(document: &Value, accepted: ResponseFormat) -> Reply {
    let content_type = format!("{};{AGGREGATED_PARAMETERS}", accepted.encoding.media_type());
    Reply::value(document, accepted).with_header(CONTENT_TYPE, &content_type)
}

fn openid(call: &RestRequest, path: &[&str]) -> Result<Option<Reply>> {
    let Some((configuration, keys)) = call.registry.authenticator().openid_documents(call.host()) else {
        return Ok(None);
    };
    let (content_type, document) = match path {
        [.., "jwks"] => ("application/jwk-set+json", keys),
        _ => (accept::JSON, configuration),
    };
    let reply = Reply::raw(accept::choose(call.header(ACCEPT), &[content_type])?, document.to_string());
    Ok(Some(reply.with_header(CACHE_CONTROL, "public, max-age=3600")))
}

/// Returns the path of a group version, such as `api/v1` or `apis/apps/v1`.
pub(super) fn version_path(group: &str, version: &str) -> String {
    if group.is_empty() { format!("api/{version}") } else { format!("apis/{group}/{version}") }
}

fn root_paths(groups: &[Group]) -> Value {
    let mut paths: Vec<String> = FIXED_PATHS.map(String::from).into();
    for probe in health::PROBES {
        paths.push(format!("/{probe}"));
        paths.extend(health::checks(probe).map(|check| format!("/{probe}/{check}")));
    }
    for Group { name, versions, .. } in groups {
        paths.push(format!("/apis/{name}"));
        paths.extend(versions.iter().map(|version| format!("/{}", version_path(name, version))));
    }
    paths.sort();
    json!({"paths": paths})
}

fn version_info(version: Version) -> Value {
    let major = "1";
    let minor = version.minor().to_string();
    json!({
        "major": major,
        "minor": minor.as_str(),
        "emulationMajor": major,
        "emulationMinor": minor,
        "minCompatibilityMajor": major,
        "minCompatibilityMinor": (version.minor() - 1).to_string(),
        "gitVersion": format!("{}+coracle.{}", version.release(), env!("CARGO_PKG_VERSION")),
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "",
        "goVersion": "",
        "compiler": "rustc",
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
    })
}

fn group(Group { name, versions, .. }: &Group) -> Value {
    let versions: Vec<Value> = versions
        .iter()
        .map(|version| json!({"groupVersion": format!("{name}/{version}"), "version": version}))
        .collect();
    json!({"name": name, "preferredVersion": versions.first(), "versions": versions})
}

/// Returns the fields of a resource or a subresource that legacy and aggregated discovery have in common.
fn entry(info: &ResourceInfo, subresource: Option<&Subresource>) -> Value {
    let verbs: Value = info.advertised_verbs(subresource).iter().map(|verb| verb.name()).collect();
    let mut entry = json!({"verbs": verbs});
    for (field, names) in [("shortNames", &info.kind.short_names), ("categories", &info.kind.categories)] {
        if subresource.is_none() && !names.is_empty() {
            entry[field] = json!(names);
        }
    }
    entry
}

/// Returns a hash that changes with the storage version, which tells a storage migrator to rewrite the objects.
fn storage_version_hash(stored: &Kind) -> String {
    let name = format!("{}/{}/{}", stored.resource.group, stored.resource.version, stored.name);
    BASE64_STANDARD.encode(&digest(&SHA256, name.as_bytes()).as_ref()[..8])
}

/// Builds the APIResourceList of a group version, or returns `None` if it is not served.
fn resource_list(profile: Profile, kinds: &Kinds, group: &str, version: &str) -> Option<Value> {
    let found = kinds.in_version(group, version);
    let mut resources = Vec::new();
    for info in &found {
        let kind = &info.kind;
        for subresource in [None].into_iter().chain(kind.subresources.iter().map(Some)) {
            let mut entry = entry(info, subresource);
            let body = info.body_type(subresource);
            let plural = &kind.resource.plural;
            entry["name"] =
                json!(subresource.map_or(plural.to_string(), |subresource| format!("{plural}/{}", subresource.name())));
            entry["singularName"] = json!(if subresource.is_none() { &kind.singular } else { "" });
            entry["namespaced"] = json!(kind.namespaced);
            entry["kind"] = json!(body.kind);
            if body.api_version != info.api_version {
                let (group, version) = ResourceId::split_api_version(body.api_version);
                entry["group"] = json!(group);
                entry["version"] = json!(version);
            }
            if subresource.is_none() && info.is_stored && profile.has(Gate::StorageVersionHash) {
                entry["storageVersionHash"] = storage_version_hash(&info.stored).into();
            }
            resources.push(entry);
        }
    }
    resources.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
    Some(
        json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": found.first()?.api_version, "resources": resources}),
    )
}

/// Builds the APIGroupDiscoveryList of these groups.
fn aggregated(kinds: &Kinds, aggregator: &Aggregator, mut groups: Vec<Group>) -> Value {
    let describe = |info: &ResourceInfo, subresource: Option<&Subresource>| {
        let mut entry = entry(info, subresource);
        let body = info.body_type(subresource);
        let is_implied = body.api_version == info.api_version && !info.kind.custom;
        let (group, version) = if is_implied { ("", "") } else { ResourceId::split_api_version(body.api_version) };
        entry["responseKind"] = json!({"group": group, "version": version, "kind": body.kind});
        if let Some(subresource) = subresource {
            entry["subresource"] = json!(subresource.name());
        }
        entry
    };
    let resource = |info: &ResourceInfo| {
        let mut entry = describe(info, None);
        let kind = &info.kind;
        entry["resource"] = json!(kind.resource.plural);
        entry["singularResource"] = json!(kind.singular);
        entry["scope"] = json!(if kind.namespaced { "Namespaced" } else { "Cluster" });
        if !kind.subresources.is_empty() {
            entry["subresources"] =
                kind.subresources.iter().map(|subresource| describe(info, Some(subresource))).collect();
        }
        entry
    };
    let version = |group: &str, version: &str| {
        let resources = match aggregator.destination(group, version) {
            Some(destination) => aggregator.resources(&destination),
            // A local APIService for a version that has no kinds shows only in legacy discovery.
            None => {
                let served = Some(kinds.in_version(group, version)).filter(|served| !served.is_empty())?;
                Some(served.into_iter().map(|info| resource(info)).collect())
            }
        };
        let mut entry = json!({"version": version, "freshness": if resources.is_some() { "Current" } else { "Stale" }});
        if let Some(resources) = resources.filter(|resources| !resources.items().is_empty()) {
            entry["resources"] = resources;
        }
        Some(entry)
    };
    let group = |Group { name, versions, .. }: Group| {
        let versions: Vec<Value> = versions.into_iter().filter_map(|each| version(name, each)).collect();
        let metadata = if name.is_empty() { json!({}) } else { json!({"name": name}) };
        (!versions.is_empty()).then(|| json!({"metadata": metadata, "versions": versions}))
    };
    groups.sort_by_key(|group| (std::cmp::Reverse(group.priority), group.name));
    let items: Value = groups.into_iter().filter_map(group).collect();
    json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items})
}
