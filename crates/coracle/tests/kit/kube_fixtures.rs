//! A kube-rs client that does not retry, for tests that must see the status code of each request.

use coracle::Cluster;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use kube::config::Kubeconfig;
use kube::{Api, Client};

/// The configuration of the user `ann`, whose user agent names the program `tool`.
pub(crate) async fn config(cluster: &Cluster) -> kube::Config {
    let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig_as("ann").unwrap()).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    config.default_retry = false;
    config.headers.push(("user-agent".parse().unwrap(), "tool/1.0 (test)".parse().unwrap()));
    config
}

pub(crate) async fn start() -> (Cluster, Api<ConfigMap>) {
    let cluster = Cluster::builder().api_only().start().await.unwrap();
    let client = Client::try_from(config(&cluster).await).unwrap();
    (cluster, Api::default_namespaced(client))
}

pub(crate) fn code<T>(outcome: kube::Result<T>) -> u16 {
    match outcome {
        Ok(_) => 200,
        Err(kube::Error::Api(status)) => status.code,
        Err(other) => panic!("{other}"),
    }
}

pub(crate) async fn create(maps: &Api<ConfigMap>, name: &str) -> kube::Result<ConfigMap> {
    let metadata = ObjectMeta { name: Some(name.to_owned()), ..Default::default() };
    maps.create(&Default::default(), &ConfigMap { metadata, ..Default::default() }).await
}
