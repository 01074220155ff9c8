//! Builds the `paths` of an OpenAPI document. kubectl reads them to learn which patch types and options the server
//! accepts.

use coracle_json::{Value, json};
use coracle_kinds::{Kind, Subresource};

use crate::Dialect;
use crate::definitions::{Definitions, GVK, KindReference, KindTypes, META};

const WRITE_OPTIONS: &[&str] = &["dryRun", "fieldManager", "fieldValidation"];
const DELETE_OPTIONS: &[&str] =
    &["dryRun", "gracePeriodSeconds", UNSAFE_DELETE, "orphanDependents", "propagationPolicy"];
const UNSAFE_DELETE: &str = "ignoreStoreReadErrorWithClusterBreakingPotential";
const SELECTION: &[&str] = &[
    "continue",
    "fieldSelector",
    "labelSelector",
    "limit",
    "resourceVersion",
    "resourceVersionMatch",
    "timeoutSeconds",
];
const WATCH_OPTIONS: &[&str] = &["allowWatchBookmarks", "sendInitialEvents", "watch"];
/// In this list and in `PATCH_TYPES`, the last entry is served only for built-in kinds.
const ENCODINGS: &[&str] = &["application/json", "application/yaml", "application/vnd.kubernetes.protobuf"];
const PATCH_TYPES: &[&str] = &[
    "application/json-patch+json",
    "application/merge-patch+json",
    "application/apply-patch+yaml",
    "application/strategic-merge-patch+json",
];

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Get,
    List,
    Create,
    Replace,
    Patch,
    Delete,
    DeleteCollection,
}

impl Verb {
    /// Returns the HTTP method, the `x-kubernetes-action`, and the prefix of the operation's ID.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Get => ["get", "get", "read"],
            Self::List => ["get", "list", "list"],
            Self::Create => ["post", "post", "create"],
            Self::Replace => ["put", "put", "replace"],
            Self::Patch => ["patch", "patch", "patch"],
            Self::Delete => ["delete", "delete", "delete"],
            Self::DeleteCollection => ["delete", "deletecollection", "delete"],
        }
    }

    fn options(self, is_custom: bool) -> Vec<&'static str> {
        match self {
            Self::Get if is_custom => vec!["resourceVersion"],
            Self::DeleteCollection if is_custom => Self::List.options(is_custom),
            Self::Get => Vec::new(),
            Self::List => [SELECTION, WATCH_OPTIONS].concat(),
            Self::Create | Self::Replace => WRITE_OPTIONS.to_vec(),
            Self::Patch => [WRITE_OPTIONS, &["force"]].concat(),
            Self::Delete => DELETE_OPTIONS.to_vec(),
            Self::DeleteCollection => [SELECTION, DELETE_OPTIONS].concat(),
        }
    }

    fn successes(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Create => &[("200", "OK"), ("201", "Created"), ("202", "Accepted")],
            Self::Replace => &[("200", "OK"), ("201", "Created")],
            Self::Delete => &[("200", "OK"), ("202", "Accepted")],
            _ => &[("200", "OK")],
        }
    }
}

pub(crate) fn of_kind(kind: &Kind, types: &KindTypes, definitions: &mut Definitions) -> Vec<(String, Value)> {
    use Verb::*;
    let group = &kind.resource.group;
    let version = &kind.resource.version;
    let plural = &kind.resource.plural;
    let root = if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") };
    let collection = format!("{root}{}/{plural}", if kind.namespaced { "/namespaces/{namespace}" } else { "" });
    let mut routes = Routes { kind, types, definitions, written: Vec::new() };

    if types.list.is_none() {
        routes.add(collection, "", &[Create], &types.object);
        return routes.written;
    }
    if !kind.custom && kind.name == "ComponentStatus" {
        routes.add(format!("{collection}/{{name}}"), "", &[Get], &types.object);
        routes.add(collection, "", &[List], &types.object);
        return routes.written;
    }
    if kind.namespaced {
        routes.add(format!("{root}/{plural}"), "ForAllNamespaces", &[List], &types.object);
    }
    let verbs: &[Verb] = if kind.deletes_collection { &[List, Create, DeleteCollection] } else { &[List, Create] };
    routes.add(collection.clone(), "", verbs, &types.object);
    routes.add(format!("{collection}/{{name}}"), "", &[Get, Replace, Patch, Delete], &types.object);
    for subresource in &kind.subresources {
        let (verbs, payload): (&[Verb], _) = match subresource {
            Subresource::Fields(_) => (&[Get, Replace, Patch], None),
            Subresource::Scale(_) => (&[Get, Replace, Patch], Some(("autoscaling", "Scale"))),
            Subresource::Binding => (&[Create], Some(("", "Binding"))),
            Subresource::Eviction => (&[Create], Some(("policy", "Eviction"))),
            Subresource::Token => (&[Create], Some(("authentication.k8s.io", "TokenRequest"))),
            Subresource::Proxy => continue,
            Subresource::Log | Subresource::Exec | Subresource::Attach | Subresource::PortForward => continue,
        };
        let payload = payload.map(|(group, kind)| routes.definitions.payload(group, kind));
        let name = subresource.name();
        let object = payload.as_ref().unwrap_or(&types.object);
        routes.add(format!("{collection}/{{name}}/{name}"), &camel_case(name), verbs, object);
    }
    routes.written
}

struct Routes<'a> {
    kind: &'a Kind,
    types: &'a KindTypes,
    definitions: &'a mut Definitions,
    written: Vec<(String, Value)>,
}

impl Routes<'_> {
    fn add(&mut self, path: String, id_suffix: &str, verbs: &[Verb], object: &KindReference) {
        let variables = ["name", "namespace"].into_iter().filter(|name| path.contains(&format!("{{{name}}}")));
        let shared = variables.map(|name| self.parameter(name, "path")).chain([self.parameter("pretty", "query")]);
        let mut item = json!({"parameters": shared.collect::<Value>()});
        let resource = &self.kind.resource;
        let group = if resource.group.is_empty() { "core" } else { resource.group.trim_end_matches(".k8s.io") };
        let api = camel_case(&format!("{group}.{}", resource.version));
        let mut tag = format!("{}_{}", camel_case(group), resource.version);
        tag.get_mut(..1).into_iter().for_each(str::make_ascii_lowercase);
        // Kubernetes lists the `scale` subresource of a custom kind under that kind, and not under Scale.
        let gvk = if self.kind.custom { &self.types.object.gvk } else { &object.gvk };
        let scope = if path.contains("{namespace}") { "Namespaced" } else { "" };
        for &verb in verbs {
            let [method, action, word] = verb.names();
            let collection = if verb == Verb::DeleteCollection { "Collection" } else { "" };
            let mut operation = self.operation(verb, object);
            operation["operationId"] = format!("{word}{api}{collection}{scope}{}{id_suffix}", self.kind.name).into();
            operation["x-kubernetes-action"] = action.into();
            operation["tags"] = json!([tag]);
            operation[GVK] = gvk.clone();
            item[method] = operation;
        }
        self.written.push((path, item));
    }

    fn operation(&mut self, verb: Verb, object: &KindReference) -> Value {
        let mut meta = |name: &str| self.definitions.builtin(&format!("{META}.{name}"));
        let (body, answer) = match verb {
            Verb::Get => (None, object.reference.clone()),
            Verb::List => (None, self.types.list.clone().unwrap_or_default()),
            Verb::Create | Verb::Replace => (Some(object.reference.clone()), object.reference.clone()),
            Verb::Patch => (Some(meta("Patch")), object.reference.clone()),
            Verb::Delete if self.kind.returns_deleted => (Some(meta("DeleteOptions")), object.reference.clone()),
            Verb::DeleteCollection if self.kind.custom => (None, meta("Status")),
            Verb::Delete | Verb::DeleteCollection => (Some(meta("DeleteOptions")), meta("Status")),
        };
        let served =
            |media_types: &'static [&'static str]| &media_types[..media_types.len() - usize::from(self.kind.custom)];
        let takes = served(if verb == Verb::Patch { PATCH_TYPES } else { ENCODINGS });
        let required = !matches!(verb, Verb::Delete | Verb::DeleteCollection);
        let options = verb.options(self.kind.custom);
        let mut parameters: Vec<Value> = options.iter().map(|name| self.parameter(name, "query")).collect();
        let mut operation = json!({"responses": {"401": {"description": "Unauthorized"}}});
        let success = match self.definitions.dialect {
            Dialect::V2 => {
                operation["produces"] = json!(served(ENCODINGS));
                operation["consumes"] = json!(takes);
                parameters.extend(
                    body.map(|body| json!({"name": "body", "in": "body", "required": required, "schema": body})),
                );
                json!({"schema": answer})
            }
            Dialect::V3 => {
                if let Some(body) = body {
                    operation["requestBody"] = json!({"required": required, "content": content(takes, &body)});
                }
                json!({"content": content(served(ENCODINGS), &answer)})
            }
        };
        for (code, description) in verb.successes() {
            operation["responses"][*code] = success.clone();
            operation["responses"][*code]["description"] = (*description).into();
        }
        operation["parameters"] = parameters.into();
        operation
    }

    fn parameter(&self, name: &str, place: &str) -> Value {
        let kind = match name {
            "force" | "orphanDependents" | UNSAFE_DELETE => "boolean",
            "gracePeriodSeconds" | "limit" | "timeoutSeconds" => "integer",
            _ if WATCH_OPTIONS.contains(&name) => "boolean",
            _ => "string",
        };
        let mut parameter = json!({"name": name, "in": place, "required": place == "path"});
        match self.definitions.dialect {
            Dialect::V2 => parameter["type"] = kind.into(),
            Dialect::V3 => parameter["schema"]["type"] = kind.into(),
        }
        parameter
    }
}

fn content(media_types: &[&str], schema: &Value) -> Value {
    media_types.iter().map(|media_type| (*media_type, json!({"schema": schema}))).collect()
}

fn camel_case(name: &str) -> String {
    let words = name.split(['.', '-']).filter_map(|word| word.split_at_checked(1));
    words.map(|(first, rest)| first.to_uppercase() + rest).collect()
}
