//! Watches over REST: initial events, bookmarks and shutdown.

use coracle_scenario::{CONFIG_MAPS, TestCluster, WatchStream};
use serde_json::json;

async fn next(events: &mut WatchStream) -> String {
    let event = events.next().await;
    format!("{} {}", event["type"].as_str().unwrap(), event["object"]["metadata"]["name"].as_str().unwrap_or("-"))
}

#[tokio::test]
async fn initial_events_end_with_a_bookmark_and_changes_follow() {
    let api = TestCluster::start().await;
    let first = api.create(CONFIG_MAPS, json!({"metadata": {"name": "a"}})).await;
    let query = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let mut events = api.request("GET", &format!("{CONFIG_MAPS}?{query}")).watch().await;
    api.delete(&format!("{CONFIG_MAPS}/a")).await;
    assert_eq!(next(&mut events).await, "ADDED a");
    let metadata = json!({"resourceVersion": first["metadata"]["resourceVersion"], "annotations": {"k8s.io/initial-events-end": "true"}});
    assert_eq!(
        events.next().await,
        json!({"type": "BOOKMARK", "object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}})
    );
    assert_eq!(next(&mut events).await, "DELETED a");
}

#[tokio::test]
async fn a_quiet_watch_gets_a_recent_bookmark_before_it_times_out() {
    let api = TestCluster::start().await;
    let mut events =
        api.request("GET", "/api/v1/secrets?watch=1&allowWatchBookmarks=true&timeoutSeconds=3").watch().await;
    let elsewhere = api.create(CONFIG_MAPS, json!({"metadata": {"name": "a"}})).await;
    assert_eq!(
        events.next().await["object"]["metadata"],
        json!({"resourceVersion": elsewhere["metadata"]["resourceVersion"]})
    );
    assert!(events.next().await.is_null());
}

#[tokio::test]
async fn closing_the_server_ends_its_watches() {
    let api = TestCluster::start().await;
    let mut events = api.request("GET", "/api/v1/watch/namespaces/default").watch().await;
    assert_eq!(next(&mut events).await, "ADDED default");
    api.server.close().await;
    assert!(events.next().await.is_null());
}
