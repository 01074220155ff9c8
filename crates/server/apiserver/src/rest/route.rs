//! Parses a URL path into the resource, object and subresource that it names.

use std::borrow::Cow;

use coracle_api::{ObjectKey, ResourceId, Result};
use coracle_registry::attributes::{Target, Verb};
use coracle_registry::errors::method_not_allowed;
use coracle_registry::resources::PODS;
use http::Method;
use percent_encoding::percent_decode_str;

use super::query::Query;

/// A parsed URL path.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Route {
    Resource(ResourceRoute),
    /// The segments of any other path.
    Other(Vec<String>),
}

/// A path that names a collection, an object or a subresource.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ResourceRoute {
    pub(super) target: Target,
    /// Whether the path has the deprecated watch prefix, as in `/api/v1/watch/pods`.
    pub(super) watch: bool,
}

impl ResourceRoute {
    /// Returns what a request for this path is authorized as, whether or not the route exists.
    pub(super) fn attributes(self, method: &Method, query: &Query) -> Result<(Verb, Target)> {
        let Self { mut target, watch } = self;
        let has_name = !target.key.name.is_empty();
        let verb = match *method {
            Method::GET | Method::HEAD if watch || (!has_name && query.flag("watch") == Some(true)) => Verb::Watch,
            _ if watch => return Err(method_not_allowed()),
            Method::GET | Method::HEAD if has_name => Verb::Get,
            Method::GET | Method::HEAD => Verb::List,
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE if has_name => Verb::Delete,
            Method::DELETE => Verb::DeleteCollection,
            _ => return Err(method_not_allowed()),
        };
        if !has_name && matches!(verb, Verb::List | Verb::Watch) {
            target.key.name = query.selection().pinned_name();
        }
        target.subresource.truncate(target.subresource.find('/').unwrap_or(target.subresource.len()));
        Ok((verb, target))
    }

    /// Whether this is a `proxy` subresource, or a path below one.
    pub(super) fn is_proxy(&self) -> bool {
        !self.watch
            && self.target.resource.group.is_empty()
            && self.target.subresource.split('/').next() == Some("proxy")
    }
}

impl Route {
    /// Returns the group and the version that the path is under.
    pub(super) fn group_version(&self) -> Option<(&str, &str)> {
        match self {
            Self::Resource(ResourceRoute { target, .. }) => Some((&target.resource.group, &target.resource.version)),
            Self::Other(segments) => match &segments[..] {
                [root, group, version, ..] if root == "apis" => Some((group, version)),
                _ => None,
            },
        }
    }

    pub(super) fn parse(path: &str) -> Self {
        // A doubled slash is kept as an empty segment, which names nothing, as in Kubernetes.
        let mut raw = Vec::with_capacity(8);
        raw.extend(path.trim_end_matches('/').split('/').skip(1));
        if !path.contains('%') {
            return Self::from_segments(&raw);
        }
        let decoded: Vec<Cow<str>> =
            raw.iter().map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
        Self::from_segments(&Vec::from_iter(decoded.iter().map(AsRef::as_ref)))
    }

    fn from_segments(segments: &[&str]) -> Self {
        let other = || Self::Other(segments.iter().map(|segment| (*segment).to_owned()).collect());
        resource_route(segments).map_or_else(other, Self::Resource)
    }
}

/// Returns whether the path is a subresource that is served through a node's agent.
pub(crate) fn is_served_by_node(path: &str) -> bool {
    let Route::Resource(route) = Route::parse(path) else { return false };
    let Target { resource, subresource, .. } = &route.target;
    route.is_proxy() || (*resource == PODS && matches!(&**subresource, "log" | "exec" | "attach" | "portforward"))
}

fn resource_route(segments: &[&str]) -> Option<ResourceRoute> {
    let (group, version, rest) = match segments {
        ["api", version, rest @ ..] => ("", *version, rest),
        ["apis", group, version, rest @ ..] if !group.is_empty() => (*group, *version, rest),
        _ => return None,
    };
    let (watch, rest) = rest.strip_prefix(&["watch"]).map_or((false, rest), |rest| (true, rest));
    let (namespace, rest) = match rest {
        ["namespaces", _, "status" | "finalize"] if group.is_empty() => ("", rest),
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        _ => ("", rest),
    };
    // Only the namespace may be empty, and then it stands for all of them.
    // What follows `proxy` is the path on another server, and may be anything.
    let own_segments = if rest.get(2) == Some(&"proxy") { &rest[..3] } else { rest };
    if own_segments.contains(&"") {
        return None;
    }
    let key = ObjectKey::new(namespace, rest.get(1).copied().unwrap_or_default());
    let target = Target::object(ResourceId::new(group, version, *rest.first()?), key);
    Some(ResourceRoute { target: target.with_subresource(rest.get(2..).unwrap_or_default().join("/")), watch })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_name_a_resource_an_object_and_a_subresource() {
        for (path, expected) in [
            ("/api/v1/namespaces", "namespaces||"),
            ("/api/v1/namespaces/n/finalize", "namespaces|n|finalize"),
            ("/api/v1/namespaces/n/pods/p/binding/", "pods|n/p|binding"),
            ("/api/v1/watch/nodes/a%3Ab", "nodes|a:b|"),
            ("/apis/apps/v1/namespaces/n/deployments", "deployments.apps|n/|"),
            ("/api/v1/namespaces//pods", "pods||"),
            ("/api/v1/nodes//status", "api v1 nodes  status"),
            ("/apis/apps/v1", "apis apps v1"),
        ] {
            let actual = match Route::parse(path) {
                Route::Resource(ResourceRoute { target, .. }) => {
                    format!("{}|{}|{}", target.resource, target.key, target.subresource)
                }
                Route::Other(segments) => segments.join(" "),
            };
            assert_eq!(actual, expected);
        }
    }
}
