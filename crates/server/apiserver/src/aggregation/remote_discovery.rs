//! Asks an extension server which resources it serves.

use coracle_json::{Value, json};
use coracle_registry::api_services::{ApiService, ServiceReference};

use super::extension_client::ExtensionClient;

/// The media type of aggregated discovery.
pub(crate) const AGGREGATED_DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Returns the group version's resources in the form of aggregated discovery.
pub(super) async fn fetch(
    client: &ExtensionClient,
    api: &ApiService,
    service: &ServiceReference,
) -> anyhow::Result<Value> {
    if let Ok(list) = client.document(service, "/apis", AGGREGATED_DISCOVERY).await
        && list["kind"] == "APIGroupDiscoveryList"
    {
        return Ok(version_in(&list, api)["resources"].clone());
    }
    let list = client.document(service, &format!("/apis/{}/{}", api.group, api.version), "application/json").await?;
    Ok(from_legacy(&list))
}

/// Returns an APIService's entry in an APIGroupDiscoveryList, or null.
pub(crate) fn version_in<'a>(list: &'a Value, api: &ApiService) -> &'a Value {
    let groups = list["items"].items().iter().filter(|group| group["metadata"]["name"] == api.group);
    let mut versions = groups.flat_map(|group| group["versions"].items());
    versions.find(|version| version["version"] == api.version).unwrap_or(&Value::Null)
}

/// Converts the resources of an APIResourceList.
pub(super) fn from_legacy(list: &Value) -> Value {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut resources: Vec<Value> = Vec::new();
    for legacy in list["resources"].items() {
        let name = text(&legacy["name"]);
        let (name, subresource) = name.split_once('/').unwrap_or((&name, ""));
        let position = resources.iter().position(|each| each["resource"] == name).unwrap_or_else(|| {
            // A server may list a subresource and not its parent, as the custom metrics API does.
            let scope = if legacy["namespaced"] == true { "Namespaced" } else { "Cluster" };
            let no_kind = json!({"group": "", "version": "", "kind": ""});
            resources.push(json!({"resource": name, "responseKind": no_kind, "scope": scope, "singularResource": ""}));
            resources.len() - 1
        });
        let resource = &mut resources[position];
        let [group, version, kind] = ["group", "version", "kind"].map(|field| text(&legacy[field]));
        let kind = json!({"group": group, "version": version, "kind": kind});
        if !subresource.is_empty() {
            let entry = json!({"subresource": subresource, "responseKind": kind, "verbs": legacy["verbs"]});
            coracle_registry::object::push(&mut resource["subresources"], entry);
            continue;
        }
        resource["responseKind"] = kind;
        resource["singularResource"] = text(&legacy["singularName"]).into();
        resource["verbs"] = legacy["verbs"].clone();
        for field in ["shortNames", "categories"].into_iter().filter(|field| !legacy[*field].items().is_empty()) {
            resource[field] = legacy[field].clone();
        }
    }
    resources.into()
}
