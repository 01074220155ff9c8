//! Tests of the logs of simulated containers, read through the API server.

use coracle_scenario::{PODS, TestCluster, is_ready};
use serde_json::{Value, json};

use crate::fixtures::{advance, create_bound_pod, start_cluster};

/// Returns the log, or the code and the message of the error.
async fn log(cluster: &TestCluster, pod: &str, query: &str) -> String {
    let response = cluster.request("GET", &format!("{PODS}/{pod}/log?{query}")).send().await;
    response.body.as_str().map_or_else(|| format!("{} {}", response.code, response.message()), str::to_owned)
}

fn container_status(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

#[tokio::test]
async fn scripted_lines_appear_as_the_clock_advances_and_options_filter_them() {
    let cluster = start_cluster(&["a"]).await;
    create_bound_pod(&cluster, "p", json!({}), &[("log", "one\ntwo\n+1h three\n+9h four")]).await;
    let pod = cluster.wait_for_pod("p", is_ready).await;
    assert_eq!(log(&cluster, "p", "").await, "one\ntwo\n");
    advance(&cluster, 3600).await;
    let started = container_status(&pod)["state"]["running"]["startedAt"].as_str().unwrap();
    let stamped = started.replace('Z', ".000000000Z one");
    for (query, expected) in [
        ("", "one\ntwo\nthree\n"),
        ("tailLines=2", "two\nthree\n"),
        ("tailLines=0", ""),
        ("sinceSeconds=1800", "three\n"),
        (&format!("sinceTime={started}"), "one\ntwo\nthree\n"),
        ("limitBytes=6&follow=true", "one\ntw"),
        ("timestamps=true&limitBytes=34", &stamped),
    ] {
        assert_eq!(log(&cluster, "p", query).await, expected, "{query}");
    }
}

#[tokio::test]
async fn a_followed_log_ends_at_the_exit_and_becomes_the_previous_log() {
    let cluster = start_cluster(&["a"]).await;
    create_bound_pod(&cluster, "p", json!({}), &[("log", "1\n+30m 2\n+2h 3"), ("run-for", "1h"), ("exit-code", "3")])
        .await;
    cluster.wait_for_pod("p", is_ready).await;
    let mut lines = cluster.request("GET", &format!("{PODS}/p/log?follow=true")).watch().await;
    assert_eq!(lines.next().await, 1);
    advance(&cluster, 1800).await;
    assert_eq!(lines.next().await, 2);
    advance(&cluster, 1801).await;
    assert_eq!(lines.next().await, Value::Null);
    cluster.wait_for_pod("p", |pod| container_status(pod)["restartCount"] == 1).await;
    assert_eq!(log(&cluster, "p", "previous=true").await, "1\n2\n");
}

#[tokio::test]
async fn the_default_log_says_how_the_container_started_and_exited() {
    let cluster = start_cluster(&["a"]).await;
    create_bound_pod(&cluster, "p", json!({"restartPolicy": "Never"}), &[("exit-code", "3")]).await;
    cluster.wait_for_pod("p", |pod| pod["status"]["phase"] == "Failed").await;
    let recorded = "Simulated container app started\nSimulated container app exited with code 3 (Error)\n";
    assert_eq!(log(&cluster, "p", "follow=true").await, recorded);
}

#[tokio::test]
async fn a_log_that_cannot_be_read_says_why() {
    let cluster = start_cluster(&["a"]).await;
    let containers = json!([{"name": "x", "image": "x"}, {"name": "y", "image": "y"}]);
    create_bound_pod(&cluster, "p", json!({"containers": containers}), &[("pull-error.x", "gone")]).await;
    cluster
        .wait_for_pod("p", |pod| {
            container_status(pod)["state"]["waiting"]["reason"].as_str().is_some_and(|it| it.contains("Image"))
        })
        .await;
    for (query, expected) in [
        ("", "400 a container name must be specified for pod p, choose one of: [x y]"),
        ("container=z", "400 container z is not valid for pod p"),
        ("container=x", r#"400 container "x" in pod "p" is waiting to start: "#),
        ("container=y&previous=true", r#"400 previous terminated container "y" in pod "p" not found"#),
        ("container=y&tailLines=-1", r#"422 PodLogOptions "p" is invalid: tailLines"#),
        ("container=y&sinceTime=noon", "400 sinceTime must be"),
    ] {
        let response = log(&cluster, "p", query).await;
        assert!(response.starts_with(expected), "{response}");
    }
}
