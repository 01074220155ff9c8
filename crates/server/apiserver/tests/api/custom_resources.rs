//! CustomResourceDefinitions, custom resources and conversion webhooks.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::ResourceId;
use coracle_apiserver::Identity;
use coracle_scenario::{TestCluster, names};
use http_body_util::BodyExt;
use serde_json::{Value, json};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const DEFINITION: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com";
const V1: &str = "/apis/example.com/v1/widgets";
const V2: &str = "/apis/example.com/v2/widgets";

fn version(name: &str, properties: Value) -> Value {
    let schema = json!({"type": "object", "properties": properties});
    json!({"name": name, "served": true, "storage": name == "v1", "schema": {"openAPIV3Schema": schema}})
}

fn definition(plural: &str, versions: Value) -> Value {
    let names = json!({"plural": plural, "kind": "Widget"});
    let spec = json!({"group": "example.com", "scope": "Cluster", "names": names, "versions": versions});
    json!({"metadata": {"name": format!("{plural}.example.com")}, "spec": spec})
}

fn simple_definition(plural: &str) -> Value {
    definition(plural, json!([version("v1", json!({"size": {"type": "integer"}}))]))
}

fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "size": 1})
}

fn is_established(crd: &Value) -> bool {
    crd["status"]["conditions"][1]["status"] == "True"
}

async fn install(api: &TestCluster, crd: Value) {
    api.create(DEFINITIONS, crd).await;
    api.wait_for(DEFINITION, is_established).await;
}

/// Starts a webhook that converts between `size` and `count` and rejects an object named `bad`. Returns its
/// `clientConfig`.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange")]
async fn start_conversion_webhook() -> Value {
    let created = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = created.signing_key.serialize_der().try_into().unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls =
        tokio_rustls::TlsAcceptor::from(Arc::new(tls.with_single_cert(vec![created.cert.der().clone()], key).unwrap()));
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/convert", socket.local_addr().unwrap());
    let convert = hyper::service::service_fn(async |request: http::Request<hyper::body::Incoming>| {
        let mut review: Value = serde_json::from_slice(&request.collect().await?.to_bytes()).unwrap();
        let mut conversion = review["request"].take();
        let mut result = json!({"status": "Success"});
        let desired_version = conversion["desiredAPIVersion"].take();
        for object in conversion["objects"].as_array_mut().unwrap() {
            let (from, to) = if desired_version == "example.com/v2" { ("size", "count") } else { ("count", "size") };
            object[to] = object[from].take();
            object["apiVersion"] = desired_version.clone();
            if object["metadata"]["name"] == "bad" {
                result = json!({"status": "Failure", "message": "no such luck"});
            }
        }
        review["response"] =
            json!({"uid": conversion["uid"], "result": result, "convertedObjects": conversion["objects"]});
        Ok::<_, hyper::Error>(http::Response::new(review.to_string()))
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = socket.accept().await {
            let stream = hyper_util::rt::TokioIo::new(tls.accept(stream).await.unwrap());
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(stream, convert));
        }
    });
    json!({"url": url, "caBundle": BASE64_STANDARD.encode(created.cert.pem())})
}

#[tokio::test]
async fn a_kind_is_usable_once_established_and_at_once_after_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let start = async || {
        TestCluster::start_with(|config| {
            config.memory = false;
            config.dir = dir.path().to_owned();
        })
        .await
    };
    let api = start().await;
    install(&api, simple_definition("widgets")).await;
    let created = api.create(V1, widget("w")).await;
    assert_eq!(api.get("/apis/example.com/v1").await["resources"][0]["kind"], "Widget");
    api.server.close().await;

    assert_eq!(start().await.get(&format!("{V1}/w")).await, created);
}

#[tokio::test]
async fn a_new_schema_ends_watches_and_shows_in_objects_already_stored() {
    let api = TestCluster::start().await;
    install(&api, simple_definition("widgets")).await;
    api.create(V1, widget("w")).await;
    let mut watch = api.request("GET", &format!("{V1}?watch=1")).watch().await;
    assert_eq!(watch.next().await["type"], "ADDED");

    let mut changed = version("v1", json!({"color": {"type": "string", "default": "red"}}));
    changed["deprecated"] = true.into();
    api.patch(DEFINITION, json!({"spec": {"versions": [changed]}})).await;
    assert_eq!(watch.next().await, Value::Null);
    let response = api.request("GET", &format!("{V1}/w")).send().await;
    assert_eq!((&response.body["color"], &response.body["size"]), (&json!("red"), &Value::Null));
    assert!(response.warnings()[0].contains("example.com/v1 Widget is deprecated"));
}

#[tokio::test]
async fn a_deleted_definition_waits_for_its_objects_and_then_frees_its_names() {
    let api = TestCluster::start().await;
    install(&api, simple_definition("widgets")).await;
    api.create(DEFINITIONS, simple_definition("gadgets")).await;
    let conflicting = format!("{DEFINITIONS}/gadgets.example.com");
    api.wait_for(&conflicting, |crd| crd["status"]["conditions"][0]["status"] == "False").await;
    let mut held = widget("held");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    api.create(V1, held).await;
    api.create(V1, widget("free")).await;

    api.delete(DEFINITION).await;
    api.wait_for(V1, |list| names(list) == ["held"] && list["items"][0]["metadata"]["deletionTimestamp"].is_string())
        .await;
    assert_eq!(api.request("POST", V1).json(&widget("late")).send().await.code, 403);
    api.patch(&format!("{V1}/held"), json!({"metadata": {"finalizers": null}})).await;
    api.wait_for(&conflicting, is_established).await;
    assert_eq!((api.get(DEFINITION).await, api.get(V1).await), (Value::Null, Value::Null));
}

#[tokio::test]
async fn a_webhook_converts_both_ways_and_its_refusal_stores_nothing() {
    let api = TestCluster::start().await;
    let integer = json!({"type": "integer"});
    let mut crd = definition(
        "widgets",
        json!([version("v1", json!({"size": integer})), version("v2", json!({"count": integer}))]),
    );
    let webhook = json!({"clientConfig": start_conversion_webhook().await, "conversionReviewVersions": ["v1"]});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    install(&api, crd).await;
    let newer =
        |name| json!({"apiVersion": "example.com/v2", "kind": "Widget", "metadata": {"name": name}, "count": 2});

    api.create(V1, widget("a")).await;
    assert_eq!(api.create(V2, newer("b")).await["count"], 2);
    assert_eq!(api.get(&format!("{V1}/b")).await["size"], 2);
    assert_eq!(api.get(V2).await["items"][0]["count"], 1);
    let refused = api.request("POST", V2).json(&newer("bad")).send().await;
    assert!(refused.code == 500 && refused.message().ends_with("failed: no such luck"), "{}", refused.body);
    assert_eq!(names(&api.get(V1).await), ["a", "b"]);
}

#[tokio::test]
async fn a_definition_cannot_take_the_objects_of_a_built_in_kind() {
    const CLASSES: &str = "/apis/scheduling.k8s.io/v1/priorityclasses";
    let api = TestCluster::start().await;
    let mut crd = simple_definition("priorityclasses");
    let name = "priorityclasses.scheduling.k8s.io";
    crd["metadata"] = json!({"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved"}});
    crd["spec"]["group"] = "scheduling.k8s.io".into();
    let path = format!("{DEFINITIONS}/{name}");
    let before = api.get(CLASSES).await;
    api.create(DEFINITIONS, crd).await;
    api.wait_for(&path, is_established).await;
    api.delete(&path).await;
    api.wait_for(&path, Value::is_null).await;
    assert_eq!(api.get(CLASSES).await["items"], before["items"]);
}

#[tokio::test]
async fn a_custom_kind_is_discovered_validated_and_watched_over_grpc() {
    let api = TestCluster::start().await;
    install(&api, simple_definition("widgets")).await;
    let context = api.context(Identity::Admin);
    let widgets = ResourceId::of("example.com", "v1", "widgets");
    assert!(context.client.discover().await.unwrap().iter().any(|each| each.kind == "Widget"));

    let sized = |size: Value| json!({"metadata": {"name": "w"}, "size": size});
    let refused = context.client.create(&widgets, "", &sized(json!("big"))).await.unwrap_err();
    assert_eq!(refused.causes()[0].field, "size");
    let informer = context.informers.metadata(widgets.clone());
    let created = context.client.create(&widgets, "", &sized(json!(1))).await.unwrap();
    assert_eq!(informer.wait_for(|cache| cache.get(&created.key)).await.metadata.uid, created.uid);
}
