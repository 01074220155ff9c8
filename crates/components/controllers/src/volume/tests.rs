//! Tests of the volume controllers together, against a real API server.

use coracle_apiserver::Identity;
use coracle_scenario::{NODES, PODS, TestCluster, names, pod};
use serde_json::{Value, json};

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

fn start(api: &TestCluster) {
    tokio::spawn(crate::run(api.context(Identity::Controllers), crate::Config::default(), String::new()));
}

fn asking(size: &str, class: Option<&str>) -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, "storageClassName": class})
}

async fn claim(api: &TestCluster, name: &str, class: Option<&str>) -> String {
    api.create(CLAIMS, json!({"metadata": {"name": name}, "spec": asking("1Gi", class)})).await;
    format!("{CLAIMS}/{name}")
}

async fn in_phase(api: &TestCluster, path: &str, phase: &str) -> Value {
    api.wait_for(path, |object| object["status"]["phase"] == phase).await
}

async fn volume_of(api: &TestCluster, claim: &str) -> String {
    format!("{VOLUMES}/{}", in_phase(api, claim, "Bound").await["spec"]["volumeName"].as_str().unwrap())
}

#[tokio::test]
async fn a_claim_older_than_the_default_class_is_provisioned_grown_protected_and_cleaned_up() {
    let api = TestCluster::start().await;
    let claim = claim(&api, "c", None).await;
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]);
    api.create(PODS, pod("p", json!({"nodeName": "n", "volumes": volumes}))).await;
    start(&api);
    let volume = volume_of(&api, &claim).await;
    assert_eq!(api.get(&volume).await["spec"]["storageClassName"], "standard");

    api.patch(&claim, json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}})).await;
    api.wait_for(&claim, |claim| claim["status"]["capacity"]["storage"] == "2Gi").await;

    api.delete(&claim).await;
    // By the time that a later claim is bound, the controllers have seen the deletion.
    volume_of(&api, &self::claim(&api, "later", None).await).await;
    assert_eq!(api.get(&claim).await["metadata"]["finalizers"], json!(["kubernetes.io/pvc-protection"]));
    api.delete(&format!("{PODS}/p?gracePeriodSeconds=0")).await;
    api.wait_for(&volume, Value::is_null).await;
    assert_eq!(names(&api.get(CLAIMS).await), ["later"]);
}

#[tokio::test]
async fn a_static_volume_serves_one_claim_at_a_time_and_cannot_grow() {
    let api = TestCluster::start().await;
    let volume = format!("{VOLUMES}/v");
    start(&api);
    let claims = [claim(&api, "a", Some("")).await, claim(&api, "b", Some("")).await];
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "5Gi"}, "hostPath": {"path": "/x"}});
    api.create(VOLUMES, json!({"metadata": {"name": "v"}, "spec": spec})).await;
    let is_first = in_phase(&api, &volume, "Bound").await["spec"]["claimRef"]["name"] == "a";
    let (winner, loser) = if is_first { (&claims[0], &claims[1]) } else { (&claims[1], &claims[0]) };
    assert_eq!(in_phase(&api, winner, "Bound").await["status"]["capacity"]["storage"], "5Gi");
    let growth = json!({"spec": asking("9Gi", Some(""))}).to_string();
    assert_eq!(api.request("PATCH", winner).body("application/merge-patch+json", growth).send().await.code, 403);

    api.delete(winner).await;
    in_phase(&api, &volume, "Released").await;
    assert_eq!(api.get(loser).await["status"]["phase"], "Pending");
    api.patch(&volume, json!({"spec": {"claimRef": null}})).await;
    assert_eq!(volume_of(&api, loser).await, volume);
}

#[tokio::test]
async fn an_ephemeral_volume_is_made_on_the_selected_node_and_goes_with_its_pod() {
    let api = TestCluster::start().await;
    let claim = format!("{CLAIMS}/p-scratch");
    let mut class = json!({"metadata": {"name": "late"}, "provisioner": "coracle.dev/simulated"});
    class["volumeBindingMode"] = "WaitForFirstConsumer".into();
    api.create(CLASSES, class).await;
    api.create(NODES, json!({"metadata": {"name": "n", "labels": {"kubernetes.io/hostname": "n"}}})).await;
    let source = json!({"volumeClaimTemplate": {"spec": asking("1Gi", Some("late"))}});
    api.create(PODS, pod("p", json!({"volumes": [{"name": "scratch", "ephemeral": source}]}))).await;
    start(&api);

    in_phase(&api, &claim, "Pending").await;
    api.patch(&claim, json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "n"}}})).await;
    let volume = volume_of(&api, &claim).await;
    let terms = api.get(&volume).await["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"].take();
    assert_eq!(terms[0]["matchExpressions"][0]["values"], json!(["n"]));
    assert_eq!(names(&api.get(CLASSES).await), ["late"]);

    api.delete(&format!("{PODS}/p")).await;
    api.wait_for(&volume, Value::is_null).await;
}

#[tokio::test]
async fn an_attributes_class_outlives_the_claim_that_names_it() {
    let api = TestCluster::start().await;
    let classes = "/apis/storage.k8s.io/v1/volumeattributesclasses";
    let mut spec = asking("1Gi", Some(""));
    spec["volumeAttributesClassName"] = json!("used");
    api.create(CLAIMS, json!({"metadata": {"name": "c"}, "spec": spec})).await;
    for name in ["used", "unused"] {
        api.create(classes, json!({"metadata": {"name": name}, "driverName": "d", "parameters": {"a": "b"}})).await;
        api.delete(&format!("{classes}/{name}")).await;
    }
    start(&api);
    api.wait_for(&format!("{classes}/unused"), Value::is_null).await;
    assert_eq!(names(&api.get(classes).await), ["used"]);
    api.delete(&format!("{CLAIMS}/c")).await;
    api.wait_for(&format!("{classes}/used"), Value::is_null).await;
}

#[tokio::test]
async fn many_claims_that_wait_each_get_one_of_the_volumes_that_come_later() {
    let api = TestCluster::start().await;
    start(&api);
    for number in 0..40 {
        claim(&api, &format!("c{number}"), Some("")).await;
    }
    for number in 0..40 {
        let spec =
            json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}});
        api.create(VOLUMES, json!({"metadata": {"name": format!("v{number}")}, "spec": spec})).await;
    }
    for collection in [CLAIMS, VOLUMES] {
        api.wait_for_list(collection, |all| all.iter().all(|each| each["status"]["phase"] == "Bound")).await;
    }
}
