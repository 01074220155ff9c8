//! A typo cannot make a test pass while it checks nothing, and a failure shows nothing that it should not.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use coracle::{Cluster, Fault, PodRule};
use coracle_scenario::PODS;
use serde_json::{Value, json};

use crate::fixtures::start_with_nodes;
use crate::kube_fixtures::{create, start};

fn panic_on_drop<T>(cluster: T) -> String {
    *catch_unwind(AssertUnwindSafe(|| drop(cluster))).unwrap_err().downcast().unwrap()
}

#[tokio::test]
async fn a_fault_that_never_matched_fails_the_test_and_hides_no_failed_wait() {
    let (cluster, maps) = start().await;
    cluster.inject(Fault::server_error().client("eve").allow_unmatched()).await.unwrap();
    cluster.inject(Fault::server_error().probability(1e-9, 0)).await.unwrap();
    create(&maps, "a").await.unwrap();
    cluster.verify().await.unwrap();

    cluster.inject(Fault::conflict().client("anne").verb("create")).await.unwrap();
    create(&maps, "b").await.unwrap();
    let error = cluster.verify().await.unwrap_err().to_string();
    assert!(error.contains(r#"conflict --client="anne" --verb="create""#) && error.contains(r#""ann""#), "{error}");
    assert!(cluster.journal("anne").await.unwrap_err().to_string().contains(r#"no client called "anne""#));
    cluster.wait_for("configmap/c", |_| true).timeout(Duration::ZERO).await.unwrap_err();
    let panic = panic_on_drop(cluster);
    assert!(panic.starts_with(&error) && panic.contains("waiting for configmap/c"), "{panic}");
}

#[tokio::test]
async fn a_rule_that_never_matched_and_a_malformed_annotation_fail_the_test() {
    let (cluster, api) = start_with_nodes(1).await;
    cluster.add_pod_rule(PodRule::new().image("ap").set("ready", "false")).await.unwrap();
    cluster.add_pod_rule(PodRule::new().image("db").set("ready", "false").allow_unmatched()).await.unwrap();
    cluster.add_pod_rule(PodRule::new().image("app").set("ready", "false")).await.unwrap();
    api.create_pod("p", json!({})).await;
    let error = cluster.clear_pod_rules().await.unwrap_err().to_string();
    assert!(error.contains(r#"--image="ap" ready="false""#) && error.lines().count() == 2, "{error}");

    api.patch(&format!("{PODS}/p"), json!({"metadata": {"annotations": {"sim.coracle.dev/redy": "false"}}})).await;
    assert!(panic_on_drop(cluster).contains("sim.coracle.dev/redy"));
}

#[tokio::test]
async fn a_reference_that_never_matched_is_not_taken_for_one_that_is_gone() {
    let cluster = Cluster::builder().api_only().start().await.unwrap();
    cluster.apply_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: web, labels: {app: web}}}").await.unwrap();
    cluster.delete("cm/web").await.unwrap();
    for (reference, has_matched) in [
        ("cm/web", true),
        ("cm -l app=web", true),
        ("pods", true),
        ("cm/wbe", false),
        ("secret/web", false),
        ("cm -l app=wbe", false),
        ("cm -n defualt", false),
    ] {
        assert_eq!(cluster.wait_for_deletion(reference).await.is_ok(), has_matched, "{reference}");
        if !reference.contains('/') {
            assert_eq!(cluster.delete(reference).await.is_ok(), has_matched, "{reference}");
            let vacuous = cluster.wait_for(reference, |_| true).timeout(Duration::from_millis(20));
            assert_eq!(vacuous.await.is_ok(), has_matched, "{reference}");
        }
    }
    assert!(cluster.get("cm -n defualt").await.unwrap_err().to_string().contains("no namespace"));
    assert_eq!(cluster.get("cm -l app=none").await.unwrap()["items"], json!([]));
}

#[tokio::test]
async fn a_failed_wait_shows_no_secret_data_and_no_raw_control_codes() {
    let cluster = Cluster::builder().api_only().start().await.unwrap();
    let annotations =
        json!({"kubectl.kubernetes.io/last-applied-configuration": r#"{"stringData":{"key":"hunter2"}}"#});
    let metadata = json!({"name": "s", "annotations": annotations});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": "hunter2"}});
    cluster.apply_text(&secret.to_string()).await.unwrap();
    let subject = json!({"namespace": "default", "uid": cluster.get("secret/s").await.unwrap()["metadata"]["uid"]});
    let event = json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "involvedObject": subject, "message": "a\x1b[31m\nb"});
    cluster.apply_text(&event.to_string()).await.unwrap();
    for reference in ["secret/s", "secrets -A"] {
        let wait = cluster.wait_for(reference, |_: &Value| false).timeout(Duration::ZERO);
        let error = wait.await.unwrap_err().to_string();
        assert!(error.contains("key: ") && !error.contains("hunter2") && !error.contains("aHVudGVy"), "{error}");
        assert!(error.contains(r"a\u001b[31m\nb"), "{error}");
    }
}
