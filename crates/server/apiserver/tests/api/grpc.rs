//! The gRPC API.

use coracle_api::ResourceId;
use coracle_apiserver::Identity;
use coracle_client::{Informer, Transport};
use coracle_objects::PartialObjectMetadata;
use coracle_proto::v1::api_client::ApiClient;
use coracle_proto::v1::{self, EventType};
use coracle_scenario::{CONFIG_MAPS, PODS, TestCluster, pod};
use prost::Message;
use serde_json::{Value, json};
use tonic::{Code, Streaming};

/// Connects over TLS, as users do.
fn dial(api: &TestCluster) -> ApiClient<Transport> {
    ApiClient::new(Transport::dial(&api.server.kubeconfig(Identity::Admin)).unwrap())
}

fn core(plural: &str) -> Option<v1::Resource> {
    Some(v1::Resource { group: String::new(), version: "v1".into(), plural: plural.into() })
}

fn create(plural: &str, object: Value) -> v1::CreateRequest {
    v1::CreateRequest {
        resource: core(plural),
        namespace: "default".into(),
        json: object.to_string(),
        ..Default::default()
    }
}

fn watch(labels: &str, after_revision: u64) -> v1::WatchRequest {
    let selection = Some(v1::Selection { label_selector: labels.into(), ..Default::default() });
    v1::WatchRequest { resource: core("configmaps"), selection, after_revision, ..Default::default() }
}

async fn next(events: &mut Streaming<v1::WatchResponse>) -> (EventType, u64) {
    let event = events.message().await.unwrap().unwrap();
    (event.r#type(), event.revision)
}

#[tokio::test]
async fn rest_and_grpc_serve_the_same_objects() {
    let api = TestCluster::start().await;
    let created = dial(&api)
        .create(create("configmaps", json!({"metadata": {"name": "a", "labels": {"x": "y"}}, "odd": 1})))
        .await;
    let v1::CreateResponse { object, warnings } = created.unwrap().into_inner();
    let v1::Object { metadata, json } = object.unwrap();
    let actual = api.get(&format!("{CONFIG_MAPS}/a")).await;
    let metadata = metadata.unwrap();
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), actual);
    assert_eq!(
        json!([metadata.kind, metadata.uid, metadata.labels]),
        json!(["ConfigMap", actual["metadata"]["uid"], {"x": "y"}])
    );
    assert_eq!(warnings, ["unknown field \"odd\""]);
}

#[tokio::test]
async fn a_failure_has_a_standard_code_and_the_kubernetes_status() {
    let api = TestCluster::start().await;
    api.create(CONFIG_MAPS, json!({"metadata": {"name": "a"}})).await;
    for (request, code, reason) in [
        (create("configmaps", json!({"metadata": {"name": "a"}})), Code::AlreadyExists, "AlreadyExists"),
        (create("configmaps", json!({"metadata": {"name": "A"}})), Code::InvalidArgument, "Invalid"),
        (
            create("configmaps", json!({"data": {"k": "x".repeat(3 << 20)}})),
            Code::ResourceExhausted,
            "RequestEntityTooLarge",
        ),
        (create("gadgets", json!({})), Code::Unimplemented, "NotFound"),
        (
            v1::CreateRequest { namespace: String::new(), ..create("configmaps", json!([])) },
            Code::InvalidArgument,
            "BadRequest",
        ),
    ] {
        let error = dial(&api).create(request).await.unwrap_err();
        let attached = &tonic_types::Status::decode(error.details()).unwrap().details[0];
        assert_eq!((error.code(), &*v1::Status::decode(&*attached.value).unwrap().reason), (code, reason));
    }
    for token in ["", "wrong"] {
        let mut unauthenticated = ApiClient::new(Transport::direct(api.server.router(), token).unwrap());
        assert_eq!(unauthenticated.discover(v1::DiscoverRequest {}).await.unwrap_err().code(), Code::Unauthenticated);
    }
}

#[tokio::test]
async fn only_a_missing_object_is_not_found() {
    let api = TestCluster::start().await;
    for (version, plural, subresource, code, message) in [
        ("v1", "configmaps", "", Code::NotFound, r#"configmaps "a" not found"#),
        ("v1", "configmap", "", Code::Unimplemented, r#"the server has no resource "configmap" in "v1""#),
        ("v2", "configmaps", "", Code::Unimplemented, r#"the server has no resource "configmaps" in "v2""#),
        ("v1", "configmaps", "status", Code::Unimplemented, r#"configmaps have no subresource "status""#),
        ("v1", "nodes", "", Code::InvalidArgument, "namespace must be empty, because nodes are not namespaced"),
    ] {
        let request = v1::GetRequest {
            resource: Some(v1::Resource { group: String::new(), version: version.into(), plural: plural.into() }),
            namespace: "default".into(),
            name: "a".into(),
            subresource: subresource.into(),
            ..Default::default()
        };
        let error = dial(&api).get(request).await.unwrap_err();
        assert_eq!((error.code(), error.message()), (code, message));
    }
}

#[tokio::test]
async fn a_list_larger_than_a_message_comes_in_chunks_of_one_revision() {
    let api = TestCluster::start().await;
    for n in 0..6 {
        api.create(CONFIG_MAPS, json!({"metadata": {"name": format!("m{n}")}, "data": {"k": "x".repeat(1_000_000)}}))
            .await;
    }
    let selection = Some(v1::Selection { namespace: "default".to_owned(), ..Default::default() });
    let mut chunks = dial(&api)
        .list(v1::ListRequest { resource: core("configmaps"), selection, ..Default::default() })
        .await
        .unwrap()
        .into_inner();
    let mut revisions = Vec::new();
    while let Some(chunk) = chunks.message().await.unwrap() {
        revisions.extend(chunk.objects.iter().map(|_| chunk.revision));
    }
    assert_eq!(revisions, [revisions[0]; 6]);
}

#[tokio::test]
async fn a_watch_syncs_follows_its_selector_and_resumes() {
    let api = TestCluster::start().await;
    let path = format!("{CONFIG_MAPS}/a");
    api.create(CONFIG_MAPS, json!({"metadata": {"name": "a", "labels": {"x": "y"}}})).await;
    let mut events = dial(&api).watch(watch("x=y", 0)).await.unwrap().into_inner();
    assert_eq!(next(&mut events).await, (EventType::Added, 0));
    let (marker, synced) = next(&mut events).await;
    assert_eq!(marker, EventType::Synced);

    api.patch(&path, json!({"data": {"k": "v"}})).await;
    api.patch(&path, json!({"metadata": {"labels": null}})).await;
    for events in [&mut events, &mut dial(&api).watch(watch("x=y", synced)).await.unwrap().into_inner()] {
        assert_eq!(
            [next(events).await, next(events).await],
            [(EventType::Modified, synced + 1), (EventType::Deleted, synced + 2)]
        );
    }
    assert_eq!(dial(&api).watch(watch("", synced + 1000)).await.unwrap_err().code(), Code::OutOfRange);
}

#[tokio::test]
async fn a_pod_is_bound_patched_evicted_and_deleted() {
    let api = TestCluster::start().await;
    let path = format!("{PODS}/p");
    let mut client = dial(&api);
    let namespace = || "default".to_owned();
    let name = || "p".to_owned();
    client.create(create("pods", pod("p", json!({})))).await.unwrap();
    let bind = |dry_run| v1::BindRequest {
        namespace: namespace(),
        name: name(),
        node: "n".into(),
        dry_run,
        ..Default::default()
    };
    client.bind(bind(true)).await.unwrap();
    client.bind(bind(false)).await.unwrap();
    assert_eq!(client.bind(bind(false)).await.unwrap_err().code(), Code::Aborted);

    let patch = v1::PatchRequest {
        resource: core("pods"),
        namespace: namespace(),
        name: name(),
        subresource: "status".into(),
        r#type: v1::PatchType::Merge.into(),
        json: json!({"status": {"phase": "Running"}}).to_string(),
        ..Default::default()
    };
    client.patch(patch).await.unwrap();
    client.evict(v1::EvictRequest { namespace: namespace(), name: name(), options: None }).await.unwrap();
    let actual = api.get(&path).await;
    assert_eq!(
        json!([actual["status"]["phase"], actual["metadata"]["deletionGracePeriodSeconds"]]),
        json!(["Running", 30])
    );

    let options = Some(v1::DeleteOptions { grace_period_seconds: Some(0), ..Default::default() });
    let deleted = client
        .delete(v1::DeleteRequest { resource: core("pods"), namespace: namespace(), name: name(), options })
        .await;
    assert!(deleted.unwrap().into_inner().gone && api.get(&path).await.is_null());
}

#[tokio::test]
async fn a_watch_can_omit_managed_fields() {
    let api = TestCluster::start().await;
    let mut stored = api.create(CONFIG_MAPS, json!({"metadata": {"name": "a"}, "data": {"k": "v"}})).await;
    assert!(stored["metadata"].as_object_mut().unwrap().remove("managedFields").is_some());
    for metadata_only in [false, true] {
        let request = v1::WatchRequest { metadata_only, omit_managed_fields: true, ..watch("", 0) };
        let event = dial(&api).watch(request).await.unwrap().into_inner().message().await.unwrap().unwrap();
        let actual: Value = serde_json::from_str(&event.object.unwrap().json).unwrap();
        assert_eq!((&actual["metadata"], actual["data"].is_null()), (&stored["metadata"], metadata_only));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_informer_has_all_of_a_long_list_once_it_is_synced() {
    let api = TestCluster::start().await;
    let text = "x".repeat(100_000);
    let context = api.context(Identity::Admin);
    let secrets = ResourceId::of("", "v1", "secrets");
    let mut created = Vec::new();
    for number in 10..50 {
        let secret = json!({"metadata": {"name": format!("s{number}"), "annotations": {"text": text}}});
        created.push(context.client.create(&secrets, "default", &secret).await.unwrap().uid);
    }
    let informer = Informer::<PartialObjectMetadata>::start(&context.client, secrets, Default::default());
    informer.wait_for_sync().await;
    assert_eq!(
        Vec::from_iter(informer.in_namespace("default").iter().map(|secret| secret.metadata.uid.clone())),
        created
    );
}
