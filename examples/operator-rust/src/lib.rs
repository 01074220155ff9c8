//! An ordinary kube-rs operator, which knows nothing of Coracle.
//!
//! A [`Website`] owns a ConfigMap with its page and a Deployment that serves it. It is also listed in its namespace's
//! [`DIRECTORY`], a shared ConfigMap. Garbage collection cannot remove that entry, so a finalizer does.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::Action;
use kube::runtime::finalizer::{self, Event, finalizer};
use kube::runtime::wait::{await_condition, conditions};
use kube::runtime::{Controller, watcher};
use kube::{Api, Client, CustomResource, CustomResourceExt, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The name of a ConfigMap with a key for each site.
pub const DIRECTORY: &str = "websites";
/// The finalizer that keeps a site until its entry in the directory has been removed.
pub const FINALIZER: &str = "examples.coracle.dev/directory";
const MANAGER: &str = "website-operator";
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(group = "examples.coracle.dev", version = "v1", kind = "Website", namespaced, status = "WebsiteStatus")]
#[kube(printcolumn = r#"{"name": "Ready", "type": "integer", "jsonPath": ".status.readyReplicas"}"#)]
pub struct WebsiteSpec {
    pub page: String,
    #[schemars(range(min = 0, max = 10))]
    pub replicas: i32,
}

/// What the operator has observed of a [`Website`].
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebsiteStatus {
    pub observed_generation: i64,
    pub ready_replicas: i32,
}

fn apply_params() -> PatchParams {
    PatchParams::apply(MANAGER).force()
}

/// Defines the Website kind, and returns once it is served.
pub async fn install(client: Client) -> anyhow::Result<()> {
    let definitions = Api::<CustomResourceDefinition>::all(client);
    definitions.patch(Website::crd_name(), &apply_params(), &Patch::Apply(Website::crd())).await?;
    await_condition(definitions, Website::crd_name(), conditions::is_crd_established()).await?;
    Ok(())
}

/// Reconciles the sites of every namespace until it is dropped.
pub async fn run(client: Client) {
    Controller::new(Api::<Website>::all(client.clone()), watcher::Config::default())
        .owns(Api::<Deployment>::all(client.clone()), watcher::Config::default())
        .owns(Api::<ConfigMap>::all(client.clone()), watcher::Config::default())
        .run(reconcile, |_, _, _| Action::requeue(RETRY_PAUSE), Arc::new(client))
        .for_each(async |outcome| {
            if let Err(error) = outcome {
                eprintln!("{:#}", anyhow::Error::from(error));
            }
        })
        .await;
}

async fn reconcile(site: Arc<Website>, client: Arc<Client>) -> Result<Action, finalizer::Error<kube::Error>> {
    let namespace = site.namespace().unwrap_or_default();
    let sites = Api::<Website>::namespaced((*client).clone(), &namespace);
    let config_maps = Api::<ConfigMap>::namespaced((*client).clone(), &namespace);
    let deployments = Api::<Deployment>::namespaced((*client).clone(), &namespace);

    finalizer(&sites, FINALIZER, site, async |event| {
        match event {
            Event::Apply(site) => {
                config_maps.patch(&child_name(&site), &apply_params(), &Patch::Apply(page_config_map(&site))).await?;
                let deployment =
                    deployments.patch(&child_name(&site), &apply_params(), &Patch::Apply(deployment(&site))).await?;
                set_listed(&config_maps, &site, true).await?;
                let status = WebsiteStatus {
                    observed_generation: site.metadata.generation.unwrap_or_default(),
                    ready_replicas: deployment.status.and_then(|status| status.ready_replicas).unwrap_or_default(),
                };
                let patch = Patch::Merge(json!({"status": status}));
                sites.patch_status(&site.name_any(), &PatchParams::default(), &patch).await?;
            }
            Event::Cleanup(site) => match set_listed(&config_maps, &site, false).await {
                // The namespace is being deleted and the directory has gone already, so there is no entry to remove.
                Err(kube::Error::Api(status)) if status.message.contains("being terminated") => {}
                outcome => outcome?,
            },
        }
        Ok(Action::await_change())
    })
    .await
}

/// Each site applies its own key under its own manager, so leaving the key out removes only that one.
async fn set_listed(config_maps: &Api<ConfigMap>, site: &Website, listed: bool) -> kube::Result<()> {
    let data = if listed { json!({site.name_any(): child_name(site)}) } else { json!({}) };
    let directory =
        Patch::Apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": DIRECTORY}, "data": data}));
    let manager = PatchParams::apply(&format!("{MANAGER}/{}", site.uid().unwrap_or_default())).force();
    config_maps.patch(DIRECTORY, &manager, &directory).await.map(drop)
}

fn child_name(site: &Website) -> String {
    format!("{}-site", site.name_any())
}

fn owned_by(site: &Website) -> Value {
    json!({"name": child_name(site), "ownerReferences": [site.controller_owner_ref(&())]})
}

fn page_config_map(site: &Website) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": owned_by(site), "data": {"index.html": site.spec.page}})
}

fn deployment(site: &Website) -> Value {
    let labels = json!({"website": site.name_any()});
    let pod = json!({
        "containers": [{
            "name": "nginx",
            "image": "nginx:1.29",
            "volumeMounts": [{"name": "page", "mountPath": "/usr/share/nginx/html"}],
        }],
        "volumes": [{"name": "page", "configMap": {"name": child_name(site)}}],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": owned_by(site),
        "spec": {
            "replicas": site.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}
