//! The operator against a whole cluster in the test's own process.
#![cfg(test)]

use std::fmt::Debug;
use std::time::Duration;

use coracle::Cluster;
use example_operator::{DIRECTORY, FINALIZER, Website, WebsiteSpec, WebsiteStatus};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::Patch;
use kube::runtime::wait::await_condition;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Starts a cluster, and installs the Website CRD in it.
async fn start_cluster() -> (Cluster, Client) {
    let cluster = Cluster::start().await.unwrap();
    let client = cluster.client();
    example_operator::install(client.clone()).await.unwrap();
    (cluster, client)
}

async fn wait_for<K>(api: &Api<K>, name: &str, condition: impl Fn(Option<&K>) -> bool) -> Option<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    match tokio::time::timeout(WAIT_TIMEOUT, await_condition(api.clone(), name, condition)).await {
        Ok(found) => found.unwrap(),
        Err(_) => panic!("timed out waiting for {name}: {:?}", api.get_opt(name).await),
    }
}

async fn create(sites: &Api<Website>, name: &str, replicas: i32) -> kube::Result<Website> {
    sites.create(&Default::default(), &Website::new(name, WebsiteSpec { page: "hello".into(), replicas })).await
}

async fn wait_for_status(sites: &Api<Website>, name: &str, observed_generation: i64, ready_replicas: i32) -> Website {
    let status = Some(WebsiteStatus { observed_generation, ready_replicas });
    wait_for(sites, name, |site| site.is_some_and(|site| site.status == status)).await.unwrap()
}

#[tokio::test]
async fn a_site_gets_running_servers_that_follow_its_spec_and_come_back_when_deleted() {
    let (_cluster, client) = start_cluster().await;
    tokio::spawn(example_operator::run(client.clone()));
    let sites = Api::default_namespaced(client.clone());
    let deployments = Api::<Deployment>::default_namespaced(client);

    create(&sites, "blog", 2).await.unwrap();
    let site = wait_for_status(&sites, "blog", 1, 2).await;
    let first = deployments.get("blog-site").await.unwrap();
    assert_eq!(first.owner_references(), [site.controller_owner_ref(&()).unwrap()]);

    sites.patch("blog", &Default::default(), &Patch::Merge(json!({"spec": {"replicas": 3}}))).await.unwrap();
    wait_for_status(&sites, "blog", 2, 3).await;

    deployments.delete("blog-site", &Default::default()).await.unwrap();
    wait_for(&deployments, "blog-site", |now| now.is_some_and(|now| now.uid() != first.uid())).await;
}

#[tokio::test]
async fn a_deleted_site_waits_for_the_operator_and_then_leaves_nothing() {
    let (_cluster, client) = start_cluster().await;
    let operator = tokio::spawn(example_operator::run(client.clone()));
    let sites = Api::default_namespaced(client.clone());
    for name in ["blog", "shop"] {
        create(&sites, name, 1).await.unwrap();
        wait_for_status(&sites, name, 1, 1).await;
    }
    operator.abort();
    assert!(operator.await.is_err());

    sites.delete("blog", &Default::default()).await.unwrap();
    assert_eq!(sites.get("blog").await.unwrap().finalizers(), [FINALIZER]);

    tokio::spawn(example_operator::run(client.clone()));
    let config_maps = Api::<ConfigMap>::default_namespaced(client.clone());
    wait_for(&sites, "blog", |site| site.is_none()).await;
    wait_for(&config_maps, "blog-site", |page| page.is_none()).await;
    wait_for(&Api::<Deployment>::default_namespaced(client), "blog-site", |servers| servers.is_none()).await;
    assert_eq!(Vec::from_iter(config_maps.get(DIRECTORY).await.unwrap().data.unwrap().into_keys()), ["shop"]);
}

#[tokio::test]
async fn a_namespace_with_a_site_in_it_can_be_deleted() {
    let (_cluster, client) = start_cluster().await;
    tokio::spawn(example_operator::run(client.clone()));
    let namespaces = Api::<Namespace>::all(client.clone());
    let sites = Api::namespaced(client, "team");
    let team = serde_json::from_value(json!({"metadata": {"name": "team"}})).unwrap();
    namespaces.create(&Default::default(), &team).await.unwrap();
    create(&sites, "blog", 1).await.unwrap();
    wait_for_status(&sites, "blog", 1, 1).await;

    namespaces.delete("team", &Default::default()).await.unwrap();
    wait_for(&namespaces, "team", |team| team.is_none()).await;
    assert!(sites.get_opt("blog").await.unwrap().is_none());
}

#[tokio::test]
async fn the_schema_refuses_too_many_replicas() {
    let (_cluster, client) = start_cluster().await;
    let error = create(&Api::default_namespaced(client), "blog", 11).await.unwrap_err();
    let kube::Error::Api(status) = error else { panic!("{error}") };
    assert_eq!((status.code, status.details.unwrap().causes[0].field.as_str()), (422, "spec.replicas"));
}
