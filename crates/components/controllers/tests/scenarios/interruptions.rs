//! Tests that the controllers stay correct when they are killed, or when a response is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use coracle_api::Revision;
use coracle_apiserver::Identity;
use coracle_client::{Informer, Subscription, Transport};
use coracle_controllers::Config;
use coracle_objects::{Pod, Resource};
use coracle_scenario::{PODS, TestCluster, name};
use futures::TryStreamExt;
use http_body_util::{BodyStream, StreamBody};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tower::{BoxError, ServiceExt};

use crate::fixtures::{
    DEPLOYMENTS, REPLICA_SETS, image, restart_controllers, start_api_server, start_cluster, start_controllers, workload,
};

/// Records how many pods there were, and how many of them were ready, after each change.
struct PodCounts {
    pods: Informer<Pod>,
    counts: Arc<Mutex<Vec<[usize; 2]>>>,
    _subscription: Subscription,
}

impl PodCounts {
    async fn start(cluster: &TestCluster) -> Self {
        let pods = Informer::<Pod>::start(&cluster.context(Identity::Admin).client, Pod::RESOURCE, Default::default());
        let counts = Arc::<Mutex<Vec<_>>>::default();
        pods.wait_for_sync().await;
        let informer = pods.clone();
        let recorded = counts.clone();
        let _subscription = pods.on_change(move |_, _| {
            let pods = informer.all();
            recorded.lock().push([pods.len(), pods.iter().filter(|pod| pod.is_ready()).count()]);
        });
        Self { pods, counts, _subscription }
    }

    /// Returns the most pods that there have been, and the fewest ready ones.
    async fn extremes(&self, cluster: &TestCluster) -> [usize; 2] {
        let live = cluster.context(Identity::Admin).client.list(&Pod::RESOURCE, Default::default()).await.unwrap();
        self.pods.wait_for_revision(live.iter().map(|pod| pod.revision).max().unwrap_or(Revision(1))).await;
        let counts = self.counts.lock();
        [counts.iter().map(|[all, _]| *all).max().unwrap(), counts.iter().map(|[_, ready]| *ready).min().unwrap()]
    }
}

#[tokio::test]
async fn a_rollout_survives_being_killed_at_every_pod_and_keeps_its_bounds() {
    let cluster = start_cluster().await;
    let strategy = json!({"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 1}});
    cluster.create(DEPLOYMENTS, workload("d", json!({"replicas": 8, "strategy": strategy}))).await;
    cluster.start_pods(8).await;
    let pod_counts = PodCounts::start(&cluster).await;

    cluster.patch(&format!("{DEPLOYMENTS}/d"), image("second")).await;
    for turns in 0..8 {
        cluster.start_pods(1).await;
        // The yields wait for nothing. They make each kill come a little later in the controllers' reaction to the pod.
        for _ in 0..turns * turns {
            tokio::task::yield_now().await;
        }
        restart_controllers(&cluster).await;
    }
    cluster
        .wait_for_object(DEPLOYMENTS, "d", |d| {
            ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| d["status"][count] == 8)
        })
        .await;
    let [most, fewest_ready] = pod_counts.extremes(&cluster).await;
    assert!(most == 10 && fewest_ready >= 7, "up to {most} pods, down to {fewest_ready} ready");
}

/// Loses the response to the first create. From then on it holds back watch events of pods until something is listed.
fn lossy_transport(cluster: &TestCluster, has_lost: Arc<AtomicBool>) -> Transport {
    let router = cluster.server.router();
    let is_held = watch::Sender::new(false);
    let service = tower::service_fn(move |request: http::Request<tonic::body::Body>| {
        let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
        let is_lost = method == "Create" && !has_lost.swap(true, Ordering::SeqCst);
        is_held.send_modify(|is_held| *is_held = (*is_held || is_lost) && method != "List");
        let call = router.clone().oneshot(request);
        let is_held = is_held.subscribe();
        async move {
            let response = call.await?;
            if is_lost {
                return Err(BoxError::from("the connection broke"));
            }
            Ok(response.map(|body| {
                StreamBody::new(BodyStream::new(body).and_then(move |frame| {
                    let is_pod =
                        frame.data_ref().is_some_and(|data| String::from_utf8_lossy(data).contains(r#""kind":"Pod""#));
                    let must_wait = is_pod && method == "Watch";
                    let mut is_held = is_held.clone();
                    async move {
                        let _ = is_held.wait_for(|is_held| !(*is_held && must_wait)).await;
                        Ok(frame)
                    }
                }))
            }))
        }
    });
    Transport::direct(service, &cluster.server.kubeconfig(Identity::Controllers).token).unwrap()
}

#[tokio::test]
async fn a_pod_whose_reply_was_lost_is_not_made_again() {
    let cluster = start_api_server().await;
    cluster.create("/api/v1/namespaces/default/serviceaccounts", json!({"metadata": {"name": "default"}})).await;
    let pod_counts = PodCounts::start(&cluster).await;
    let has_lost = Arc::new(AtomicBool::new(false));
    let mut config = Config::default();
    config.controllers.splice(.., ["replicaset".to_owned()]);
    start_controllers(&cluster, lossy_transport(&cluster, has_lost.clone()), config).await;
    cluster.create(REPLICA_SETS, workload("r", json!({"replicas": 3}))).await;
    cluster.wait_for_object(REPLICA_SETS, "r", |set| set["status"]["replicas"] == 3).await;
    assert!(has_lost.load(Ordering::SeqCst));
    assert_eq!(pod_counts.extremes(&cluster).await[0], 3);
}

#[tokio::test]
async fn neither_time_nor_a_restart_causes_a_write_to_a_stable_workload() {
    let cluster = start_cluster().await;
    let kinds = ["deployments", "statefulsets", "daemonsets"]
        .map(|plural| format!("/apis/apps/v1/namespaces/default/{plural}"));
    let create_and_wait = async |cluster: &TestCluster, name: &str| {
        for kind in &kinds {
            cluster.create(kind, workload(name, json!({}))).await;
        }
        cluster.start_pods(2).await;
        for (kind, field) in kinds.iter().zip(["availableReplicas", "availableReplicas", "observedGeneration"]) {
            cluster.wait_for_object(kind, name, |object| object["status"][field] == 1).await;
        }
    };
    let snapshot = async |cluster: &TestCluster| {
        let mut objects = Vec::new();
        for kind in kinds.iter().map(String::as_str).chain([
            REPLICA_SETS,
            PODS,
            "/apis/apps/v1/namespaces/default/controllerrevisions",
        ]) {
            objects.extend(
                cluster
                    .wait_for_list(kind, |_| true)
                    .await
                    .into_iter()
                    .filter(|object| name(object).starts_with("idle")),
            );
        }
        objects
    };
    create_and_wait(&cluster, "idle").await;
    let before = snapshot(&cluster).await;
    cluster.clock.advance(Duration::from_secs(86_400));
    restart_controllers(&cluster).await;
    // By the time that later workloads are done, the controllers have reconciled the earlier ones too.
    create_and_wait(&cluster, "later").await;
    assert_eq!(snapshot(&cluster).await, before);
}
