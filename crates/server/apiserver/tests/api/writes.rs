//! Writes that are delayed, time out, or lose their client.

use std::time::Duration;

use coracle_scenario::{CONFIG_MAPS, TestCluster, eventually, names};
use futures::FutureExt;
use serde_json::json;

#[tokio::test]
async fn a_write_waits_before_it_commits_and_one_that_times_out_stores_nothing() {
    // The server's own writes at its start are not delayed, or this would never return.
    let api = TestCluster::start_with(|config| config.write_delay = Duration::from_secs(3600)).await;
    let late = api.request("POST", &format!("{CONFIG_MAPS}?timeout=20ms")).json(&json!({"metadata": {"name": "a"}}));
    let late = late.send().await;
    assert_eq!((late.code, &late.body["reason"]), (504, &json!("Timeout")));
    assert!(api.get(&format!("{CONFIG_MAPS}/a")).await.is_null());
}

#[tokio::test]
async fn clients_that_leave_during_a_create_cannot_overrun_a_quota() {
    let dir = tempfile::tempdir().unwrap();
    let api = TestCluster::start_with(|config| {
        config.memory = false;
        config.dir = dir.path().into();
    })
    .await;
    let quotas = "/api/v1/namespaces/default/resourcequotas";
    let hard = json!({"configmaps": "3"});
    api.create(quotas, json!({"metadata": {"name": "q"}, "spec": {"hard": hard}})).await;
    api.patch(&format!("{quotas}/q/status"), json!({"status": {"hard": hard, "used": {"configmaps": "0"}}})).await;

    let create = || api.request("POST", CONFIG_MAPS).json(&json!({"metadata": {"generateName": "a"}})).send();
    eventually("the quota is used up", async || {
        // The disk takes longer than one poll, so this drops the request while it waits for its commit.
        drop(create().now_or_never());
        (api.get(&format!("{quotas}/q")).await["status"]["used"]["configmaps"] == "3").then_some(())
    })
    .await;
    assert_eq!(create().await.code, 403);
    assert_eq!(names(&api.get(CONFIG_MAPS).await).len(), 3);
}
