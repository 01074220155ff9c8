//! Starts the controllers on a `TestCluster`, and builds workloads. Objects are in the namespace `default`.

use coracle_apiserver::Identity;
use coracle_client::{Client, Context, InformerFactory, Transport};
use coracle_controllers::Config;
use coracle_scenario::{CONFIG_MAPS, TestCluster};
use serde_json::{Value, json};

pub(crate) const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub(crate) const REPLICA_SETS: &str = "/apis/apps/v1/namespaces/default/replicasets";
pub(crate) const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const CONTROLLERS: &str = "controllers";

pub(crate) fn template(app: &str, restart_policy: &str) -> Value {
    let spec = json!({"containers": [{"name": "app", "image": "first"}], "restartPolicy": restart_policy, "terminationGracePeriodSeconds": 0});
    json!({"metadata": {"labels": {"app": app}}, "spec": spec})
}

/// Builds a Deployment, ReplicaSet, StatefulSet or DaemonSet: `spec` with a selector and a pod template added.
pub(crate) fn workload(name: &str, mut spec: Value) -> Value {
    spec["selector"] = json!({"matchLabels": {"app": name}});
    spec["template"] = template(name, "Always");
    json!({"metadata": {"name": name}, "spec": spec})
}

/// Builds a patch that changes a workload's image.
pub(crate) fn image(image: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": image}]}}}})
}

/// Starts an API server and every controller.
pub(crate) async fn start_cluster() -> TestCluster {
    let cluster = start_api_server().await;
    restart_controllers(&cluster).await;
    cluster
}

/// Starts an API server with its default admission plugins, and no controller.
pub(crate) async fn start_api_server() -> TestCluster {
    TestCluster::start_with(|_| {}).await
}

/// Kills the controllers wherever they are, and starts new ones with empty caches.
pub(crate) async fn restart_controllers(cluster: &TestCluster) {
    cluster.kill_component(CONTROLLERS).await;
    // A write of the killed controllers may still be in flight. A real process starts too slowly to overtake it, and
    // waiting for one write of our own has the same effect here.
    cluster.create(CONFIG_MAPS, json!({"metadata": {"generateName": "start-"}})).await;
    start_controllers(cluster, cluster.transport(Identity::Controllers), Config::default()).await;
}

/// Starts the controllers with informers of their own, and waits until they are ready.
pub(crate) async fn start_controllers(cluster: &TestCluster, transport: Transport, config: Config) {
    let client = Client::new(transport, CONTROLLERS);
    let context = Context {
        informers: InformerFactory::new(client.clone()),
        client,
        clock: cluster.clock.clone(),
        profile: Default::default(),
    };
    cluster.spawn_component(CONTROLLERS, coracle_controllers::run(context.clone(), config.clone(), "pem".to_owned()));
    coracle_controllers::ready(&context, &config).await;
}
