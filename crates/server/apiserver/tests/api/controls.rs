//! The test controls: who may use them, injected faults, and the record of recent writes.

use coracle_apiserver::Identity;
use coracle_client::Transport;
use coracle_proto::v1::api_client::ApiClient;
use coracle_proto::v1::server_control_client::ServerControlClient;
use coracle_proto::v1::{self, FaultEffect};
use coracle_scenario::{CONFIG_MAPS, TestCluster};
use serde_json::json;
use tonic::Code;

async fn start() -> TestCluster {
    TestCluster::start_with(|config| config.enable_controls = true).await
}

async fn inject(transport: Transport, effect: FaultEffect, duration_millis: u64) -> Result<(), Code> {
    let fault = v1::InjectFaultRequest { effect: effect.into(), duration_millis, ..Default::default() };
    ServerControlClient::new(transport).inject_fault(fault).await.map(drop).map_err(|error| error.code())
}

#[tokio::test]
async fn the_controls_need_an_administrator_and_the_flag() {
    let on = start().await;
    let off = TestCluster::start().await;
    for (api, identity, effect, expected) in [
        (&on, Identity::Admin, FaultEffect::Conflict, Ok(())),
        (&on, Identity::Admin, FaultEffect::Unspecified, Err(Code::InvalidArgument)),
        (&on, Identity::Controllers, FaultEffect::Conflict, Err(Code::PermissionDenied)),
        (&off, Identity::Admin, FaultEffect::Conflict, Err(Code::Unimplemented)),
    ] {
        assert_eq!(inject(api.transport(identity), effect, 0).await, expected);
    }
}

#[tokio::test]
async fn faults_apply_to_rest_and_grpc_but_not_to_the_kit() {
    let api = start().await;
    let admin = api.transport(Identity::Admin);
    let create = async |transport, name: &str| {
        let resource = Some(v1::Resource { group: String::new(), version: "v1".into(), plural: "configmaps".into() });
        let json = json!({"metadata": {"name": name, "namespace": "default"}}).to_string();
        let created = ApiClient::<Transport>::new(transport)
            .create(v1::CreateRequest { resource, json, ..Default::default() })
            .await;
        created.map(drop).map_err(|error| error.code())
    };
    inject(admin.clone(), FaultEffect::LostReply, 0).await.unwrap();
    assert_eq!(create(admin.clone().with_program("coracle-kit"), "a").await, Ok(()));
    assert_eq!(create(admin.clone(), "b").await, Err(Code::DeadlineExceeded));
    api.get(&format!("{CONFIG_MAPS}/b")).await;

    inject(admin, FaultEffect::Throttle, 3000).await.unwrap();
    let response = api.request("GET", CONFIG_MAPS).send().await;
    assert_eq!((response.code, response.headers["retry-after"].to_str().unwrap()), (429, "3"));
}

#[tokio::test]
async fn only_a_write_that_changes_something_is_a_recent_write() {
    let api = start().await;
    api.create(CONFIG_MAPS, json!({"metadata": {"name": "a"}})).await;
    for _ in 0..2 {
        api.patch(&format!("{CONFIG_MAPS}/a"), json!({"data": {"k": "v"}})).await;
    }
    api.delete(&format!("{CONFIG_MAPS}/a")).await;
    let verbs: Vec<_> = api.controls.as_ref().unwrap().recent_writes().iter().map(|write| write.verb).collect();
    assert_eq!(verbs, ["create", "patch", "delete"]);
}
