//! The REST API: bodies, verbs, pagination and discovery.

use coracle_scenario::{CONFIG_MAPS, PODS, TestCluster, names, pod};
use futures::future::join_all;
use serde_json::{Value, json};

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause_and_stores_nothing() {
    let api = TestCluster::start().await;
    let huge = json!({"metadata": {"name": "a"}, "data": {"k": "x".repeat(3 << 20)}}).to_string();
    let bomb = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
        format!("{text}a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))
    });
    for (content_type, body, code, cause) in [
        ("application/json", huge, 413, "limit is 3145728"),
        ("application/json", "[".repeat(100_000), 400, "cannot parse"),
        ("application/yaml", "[".repeat(100_000), 400, "cannot parse"),
        ("application/yaml", bomb, 400, "cannot parse"),
        ("application/json", "[]".to_owned(), 400, "not an object"),
        ("application/json", r#"{"metadata": 1}"#.to_owned(), 400, "metadata: expected an object"),
        (
            "application/json",
            r#"{"metadata": {"name": "a"}, "data": {"k": 1}}"#.to_owned(),
            400,
            "data[k]: expected a string",
        ),
        ("application/json", named("A").to_string(), 422, "metadata.name"),
        ("application/vnd.kubernetes.protobuf", "k8s\0\x12\x7f".to_owned(), 400, "cannot parse"),
        ("text/plain", "a".to_owned(), 415, "application/json"),
    ] {
        let response = api.request("POST", CONFIG_MAPS).body(content_type, body).send().await;
        assert!(response.code == code && response.message().contains(cause), "{cause}: {}", response.body);
    }
    assert!(names(&api.get(CONFIG_MAPS).await).is_empty());
}

#[tokio::test]
async fn yaml_gives_the_same_object_however_it_was_saved() {
    let api = TestCluster::start().await;
    let clean = "metadata:\n  name: a\ndata:\n  k: é\n";
    for text in [
        clean.to_owned(),
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("---\n# note\n---\n{clean}---\n"),
    ] {
        let created = api
            .request("POST", &format!("{CONFIG_MAPS}?dryRun=All"))
            .body("application/yaml", text)
            .send()
            .await
            .success();
        assert_eq!(created["data"], json!({"k": "é"}));
    }
}

#[tokio::test]
async fn all_concurrent_patches_succeed_and_only_one_concurrent_create_does() {
    let api = TestCluster::start().await;
    let creates = join_all((0..20).map(|_| api.request("POST", CONFIG_MAPS).json(&named("a")).send())).await;
    assert_eq!([201, 409].map(|code| creates.iter().filter(|response| response.code == code).count()), [1, 19]);
    let path = format!("{CONFIG_MAPS}/a");
    join_all((0..20).map(|n| api.patch(&path, json!({"data": {format!("k{n}"): "v"}})))).await;
    assert_eq!(api.get(&path).await["data"].as_object().unwrap().len(), 20);
}

#[tokio::test]
async fn a_write_that_changes_nothing_gets_no_revision_however_late_it_comes() {
    let api = TestCluster::start().await;
    let created = api.create(PODS, pod("p", json!({}))).await;
    api.clock.advance(std::time::Duration::from_secs(60));
    let again =
        api.patch(&format!("{PODS}/p"), json!({"spec": {"dnsPolicy": null}, "status": {"phase": "Failed"}})).await;
    assert_eq!(again, created);
}

#[tokio::test]
async fn pages_come_from_one_revision() {
    let api = TestCluster::start().await;
    for name in ["a", "b", "c"] {
        api.create(CONFIG_MAPS, named(name)).await;
    }
    let first = api.get(&format!("{CONFIG_MAPS}?limit=2")).await;
    api.delete(&format!("{CONFIG_MAPS}/c")).await;
    api.create(CONFIG_MAPS, named("d")).await;
    let second =
        api.get(&format!("{CONFIG_MAPS}?limit=2&continue={}", first["metadata"]["continue"].as_str().unwrap())).await;
    assert_eq!([names(&first), names(&second)], [vec!["a", "b"], vec!["c"]]);
}

#[tokio::test]
async fn a_pod_is_removed_once_its_grace_period_is_zero_and_it_has_no_finalizers() {
    let api = TestCluster::start().await;
    let path = format!("{PODS}/p");
    let mut held = pod("p", json!({"nodeName": "n"}));
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    api.create(PODS, held).await;
    for (query, grace) in
        [("", 30), ("?gracePeriodSeconds=60", 30), ("?gracePeriodSeconds=20", 20), ("?gracePeriodSeconds=0", 0)]
    {
        assert_eq!(api.delete(&format!("{path}{query}")).await["metadata"]["deletionGracePeriodSeconds"], grace);
    }
    assert!(api.get(&path).await.is_object());
    api.patch(&path, json!({"metadata": {"finalizers": null}})).await;
    assert!(api.get(&path).await.is_null());
}

#[tokio::test]
async fn a_pod_is_bound_once_by_either_route() {
    let api = TestCluster::start().await;
    api.create(PODS, pod("p", json!({}))).await;
    let binding = json!({"metadata": {"name": "p"}, "target": {"name": "n"}});
    for (path, code) in [("/api/v1/namespaces/default/bindings", 201), (&format!("{PODS}/p/binding"), 409)] {
        assert_eq!(api.request("POST", path).json(&binding).send().await.code, code);
    }
    assert_eq!(api.get(&format!("{PODS}/p")).await["spec"]["nodeName"], "n");
}

#[tokio::test]
async fn client_input_in_a_warning_is_escaped() {
    let odd = json!({"metadata": {"name": "a"}, "x\"\r\nSet-Cookie: y": 1});
    let response = TestCluster::start().await.request("POST", CONFIG_MAPS).json(&odd).send().await;
    assert_eq!(response.warnings(), [r#"299 - "unknown field \"x\\\"\\r\\nSet-Cookie: y\"""#]);
}

#[tokio::test]
async fn every_group_in_discovery_has_resources_and_an_openapi_document() {
    let api = TestCluster::start().await;
    let groups = api.get("/apis").await;
    assert!(groups["groups"].as_array().unwrap().len() > 10);
    for group in groups["groups"].as_array().unwrap() {
        let version = group["preferredVersion"]["groupVersion"].as_str().unwrap();
        assert!(api.get(&format!("/apis/{version}")).await["resources"][0].is_object(), "{version}");
        assert_eq!(api.get(&format!("/openapi/v3/apis/{version}")).await["openapi"], "3.0.0", "{version}");
    }
}

#[tokio::test]
async fn a_value_that_a_patch_moves_is_validated_against_its_new_field() {
    let api = TestCluster::start().await;
    api.create(CONFIG_MAPS, json!({"metadata": {"name": "a"}, "data": {"k": "!"}})).await;
    let patch = json!([{"op": "move", "from": "/data", "path": "/binaryData"}]).to_string();
    let response =
        api.request("PATCH", &format!("{CONFIG_MAPS}/a")).body("application/json-patch+json", patch).send().await;
    assert!(response.code == 422 && response.message().contains("illegal base64"), "{}", response.body);
}
