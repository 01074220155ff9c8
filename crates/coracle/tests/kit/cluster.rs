//! Starting and stopping clusters.

use coracle::Cluster;
use k8s_openapi::api::core::v1::Node;
use kube::Api;

#[tokio::test]
async fn a_cluster_has_the_nodes_that_were_asked_for() {
    let cluster = Cluster::builder().nodes(2).start().await.unwrap();
    let nodes = Api::<Node>::all(cluster.client()).list(&Default::default()).await.unwrap();
    assert_eq!(nodes.items.len(), 2);
}

#[tokio::test]
async fn clusters_of_one_process_can_have_different_versions() {
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {hostnameOverride: b, containers: [{name: c, image: d}]}}";
    let builder = || Cluster::builder().api_only();
    for (builder, is_kept, has_beta) in [
        (builder(), false, false),
        (builder().kubernetes_version("1.35").runtime_config("api/beta", true), true, true),
        (builder().feature_gate("HostnameOverride", true), true, false),
    ] {
        let cluster = builder.start().await.unwrap();
        cluster.apply_text(pod).await.unwrap();
        assert_eq!(cluster.get("pod/a").await.unwrap()["spec"]["hostnameOverride"] == "b", is_kept);
        assert_eq!(cluster.get("apiservice/v1beta2.resource.k8s.io").await.is_ok(), has_beta);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn clusters_that_start_together_share_no_objects() {
    let clusters = futures::future::try_join_all((0..8).map(|_| Cluster::builder().api_only().start())).await.unwrap();
    clusters[0].apply_text("{apiVersion: v1, kind: Secret, metadata: {name: mine}}").await.unwrap();
    clusters[0].delete("clusterrole/view").await.unwrap();
    for cluster in &clusters[1..] {
        assert!(cluster.get("secret/mine").await.is_err());
        cluster.get("clusterrole/view").await.unwrap();
    }
}

#[tokio::test]
async fn dropping_a_cluster_removes_its_folder_and_ends_its_connections() {
    let cluster = Cluster::start().await.unwrap();
    let controls = coracle::Controls::clone(&cluster);
    let kubeconfig = cluster.kubeconfig_as("operator").unwrap();
    controls.get("node/node01").await.unwrap();
    drop(cluster);
    assert!(!kubeconfig.parent().unwrap().exists());
    assert!(controls.get("node/node01").await.unwrap_err().to_string().contains("no answer"));
}

#[test]
fn a_cluster_outlives_the_runtime_that_started_it() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let cluster = runtime().block_on(Cluster::start()).unwrap();
    for _ in 0..2 {
        assert_eq!(runtime().block_on(cluster.get("ns/default")).unwrap()["status"]["phase"], "Active");
    }
}

#[tokio::test]
async fn a_named_client_is_an_administrator_of_that_name() {
    use k8s_openapi::api::authentication::v1::SelfSubjectReview;
    let cluster = Cluster::builder().api_only().start().await.unwrap();
    let reviews = Api::<SelfSubjectReview>::all(cluster.client_as("operator"));
    let review = reviews.create(&Default::default(), &Default::default()).await.unwrap();
    let user = review.status.unwrap().user_info.unwrap();
    assert_eq!(user.username.unwrap(), "operator");
    assert!(user.groups.unwrap().contains(&"system:masters".to_owned()));
}

#[tokio::test]
async fn a_bad_flag_is_named() {
    let error = Cluster::builder().flag("--nodez=2").start().await.unwrap_err().to_string();
    assert!(error.contains("--nodez") && !error.contains("Usage"), "{error}");
}

#[tokio::test]
async fn more_agents_than_start_at_a_time_all_come_up() {
    let cluster = Cluster::builder().nodes(70).start().await.unwrap();
    assert!(coracle_scenario::is_ready(&cluster.get("node/node70").await.unwrap()));
}

#[tokio::test]
async fn the_default_roles_begin_as_their_controller_would_leave_them() {
    let cluster = Cluster::builder().nodes(0).start().await.unwrap();
    cluster.settle().await.unwrap();
    for name in ["admin", "edit", "view"] {
        let role = cluster.get(&format!("clusterrole/{name}")).await.unwrap();
        assert!(role["rules"].is_array() && role["metadata"]["managedFields"][1].is_null(), "{role}");
    }
    cluster.delete("clusterrole/system:aggregate-to-view").await.unwrap();
    cluster.wait_for("clusterrole/view", |view| view["rules"].is_null()).await.unwrap();
}
