//! The allocation of cluster IPs and node ports.

use std::collections::HashSet;

use coracle_scenario::{RestResponse, TestCluster};
use futures::future::join_all;
use serde_json::json;

const SERVICES: &str = "/api/v1/namespaces/default/services";

async fn create(api: &TestCluster, name: String) -> RestResponse {
    let service = json!({"metadata": {"name": name}, "spec": {"type": "NodePort", "ports": [{"port": 80}]}});
    api.request("POST", SERVICES).json(&service).send().await
}

#[tokio::test]
async fn concurrent_creates_get_distinct_addresses_and_a_delete_frees_one() {
    let api = TestCluster::start_with(|config| config.service_cluster_ip_range = "10.96.0.0/29".parse().unwrap()).await;
    let responses = join_all((0..8).map(|n| create(&api, format!("s{n}")))).await;
    let (created, refused): (Vec<_>, Vec<_>) = responses.into_iter().partition(|response| response.code == 201);
    for field in ["/spec/clusterIP", "/spec/ports/0/nodePort"] {
        assert_eq!(
            created.iter().map(|response| response.body.pointer(field).unwrap()).collect::<HashSet<_>>().len(),
            5
        );
    }
    assert!(refused.len() == 3 && refused[0].message().contains("range is full"));

    let freed = api.delete(&format!("{SERVICES}/{}", created[0].body["metadata"]["name"].as_str().unwrap())).await;
    assert_eq!(create(&api, "next".to_owned()).await.success()["spec"]["clusterIP"], freed["spec"]["clusterIP"]);
}
