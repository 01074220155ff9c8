//! The warning that NetworkPolicies are not enforced.

use coracle_api::Version;
use coracle_scenario::{NODES, TestCluster};
use serde_json::json;

#[tokio::test]
async fn a_network_policy_gets_a_warning_only_once_an_agent_runs_docker() {
    let api = TestCluster::start().await;
    let policy = json!({"metadata": {"generateName": "deny-"}, "spec": {"podSelector": {}}});
    for (name, runtime, version, warnings) in [
        ("simulated", "simulated://0.1.0", Version::DEFAULT.release(), 0),
        ("made-up", "docker://19.3.1", "v1.18.0", 0),
        ("real", "docker://20.10.24", Version::DEFAULT.release(), 1),
    ] {
        let info = json!({"containerRuntimeVersion": runtime, "kubeletVersion": version});
        api.create(NODES, json!({"metadata": {"name": name}, "status": {"nodeInfo": info}})).await;
        let path = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";
        let response = api.request("POST", path).json(&policy).send().await;
        assert_eq!((response.code, response.warnings().len()), (201, warnings), "{name}");
    }
}
