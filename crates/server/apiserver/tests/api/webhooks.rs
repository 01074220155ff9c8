//! Mutating and validating admission webhooks.

use coracle_api::{Reason, ResourceId};
use coracle_apiserver::Identity;
use coracle_apiserver::ServiceTarget;
use coracle_scenario::{CONFIG_MAPS, PODS, RestResponse, TestCluster, pod};
use rcgen::{BasicConstraints, CertificateParams, IsCa};
use serde_json::{Value, json};

use crate::webhook_server::{WebhookServer, allow, patch_response, register, rules};

async fn dry_run_config_map(api: &TestCluster, labels: Value) -> RestResponse {
    let object = json!({"metadata": {"name": "a", "labels": labels}});
    api.request("POST", &format!("{CONFIG_MAPS}?dryRun=All")).json(&object).send().await
}

#[tokio::test]
async fn patches_warnings_and_refusals_reach_rest_and_grpc_clients_word_for_word() {
    let api = TestCluster::start().await;
    let server = WebhookServer::start(|path, request| match (path, request["name"] == "bad") {
        ("add", _) => patch_response("/data", json!({"by": request["userInfo"]["username"]})),
        (_, bad) => json!({"allowed": !bad, "warnings": ["take care"], "status": {"code": 418, "reason": "Mine", "message": "not \"bad\""}}),
    })
    .await;
    register(&api, "mutating", &[server.hook("add", json!({}))]).await;
    register(&api, "validating", &[server.hook("judge", json!({}))]).await;
    let named = |name: &str| json!({"metadata": {"name": name}});
    let refusal = r#"admission webhook "judge.example.com" denied the request: not "bad""#;

    let created = api.request("POST", CONFIG_MAPS).json(&named("rest")).send().await;
    assert_eq!((created.warnings(), &created.body["data"]), (vec![r#"299 - "take care""#], &json!({"by": "admin"})));
    let refused = api.request("POST", CONFIG_MAPS).json(&named("bad")).send().await;
    assert_eq!((refused.code, &refused.body["reason"], refused.message()), (418, &json!("Mine"), refusal));

    let client = api.context(Identity::Admin).client;
    let resource = ResourceId::of("", "v1", "configmaps");
    let created = client.create(&resource, "default", &named("grpc")).await.unwrap();
    assert_eq!(created.value().unwrap()["data"], json!({"by": "admin"}));
    let refused = client.create(&resource, "default", &named("bad")).await.err().unwrap();
    assert_eq!((refused.code, refused.reason, &*refused.message), (418, Reason::Other("Mine".into()), refusal));
    assert!(api.get(&format!("{CONFIG_MAPS}/bad")).await.is_null());
    assert!(server.connections() < server.take_requests().len());
}

#[tokio::test]
async fn each_kind_of_write_is_described_as_its_own_operation() {
    let api = TestCluster::start().await;
    let server = WebhookServer::start(allow).await;
    register(&api, "validating", &[server.hook("all", json!({"rules": rules("", "pods/*")}))]).await;
    api.create(PODS, pod("p", json!({}))).await;
    api.patch(&format!("{PODS}/p/status"), json!({"status": {"message": "m"}})).await;
    api.create(&format!("{PODS}/p/binding"), json!({"metadata": {"name": "p"}, "target": {"name": "n"}})).await;
    api.create(&format!("{PODS}/p/eviction?dryRun=All"), json!({"metadata": {"name": "p"}})).await;
    api.delete(PODS).await;
    let pointers = ["/options/kind", "/name", "/subResource", "/dryRun", "/object/kind", "/oldObject/kind"];
    let summary = |(_, request): &(String, Value)| json!(pointers.map(|place| request.pointer(place)));
    let expected = json!([
        ["CreateOptions", "p", null, false, "Pod", null],
        ["UpdateOptions", "p", "status", false, "Pod", "Pod"],
        ["CreateOptions", "p", "binding", false, "Binding", null],
        ["CreateOptions", "p", "eviction", true, "Eviction", null],
        ["DeleteOptions", null, null, false, null, "Pod"],
    ]);
    assert_eq!(server.take_requests().iter().map(summary).collect::<Value>(), expected);
}

#[tokio::test]
async fn an_equivalent_resource_is_converted_there_and_back() {
    let api = TestCluster::start().await;
    let server = WebhookServer::start(|_, _| patch_response("/note", json!("new"))).await;
    for (policy, message) in [("Equivalent", "new"), ("Exact", "old")] {
        let changes = json!({"rules": rules("events.k8s.io", "events"), "matchPolicy": policy});
        register(&api, "mutating", &[server.hook("note", changes)]).await;
        let event =
            json!({"metadata": {"generateName": "e"}, "involvedObject": {"namespace": "default"}, "message": "old"});
        assert_eq!(api.create("/api/v1/namespaces/default/events", event).await["message"], message);
    }
    let [(_, request)] = &server.take_requests()[..] else { panic!("expected one call") };
    assert_eq!((&request["object"]["note"], &request["requestKind"]["group"]), (&json!("old"), &json!("")));
}

#[tokio::test]
async fn selectors_and_conditions_choose_what_a_webhook_sees() {
    let api = TestCluster::start().await;
    let server = WebhookServer::start(|_, _| json!({"allowed": false})).await;
    let when = |expression: &str| json!([{"name": "c", "expression": expression}]);
    let in_namespace = |name: &str| json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    for (changes, code) in [
        (json!({"namespaceSelector": in_namespace("default")}), 400),
        (json!({"namespaceSelector": in_namespace("other")}), 201),
        (json!({"objectSelector": {"matchLabels": {"a": "1"}}}), 400),
        (json!({"objectSelector": {"matchLabels": {"a": "2"}}}), 201),
        (json!({"matchConditions": when("authorizer.requestResource.check('get').allowed()")}), 400),
        (
            json!({"matchConditions": when("authorizer.serviceAccount('a', 'b').path('/metrics').check('get').allowed()")}),
            201,
        ),
        (json!({"matchConditions": when("object.missing == 1")}), 403),
        (json!({"matchConditions": when("object.missing == 1"), "failurePolicy": "Ignore"}), 201),
    ] {
        register(&api, "validating", &[server.hook("deny", changes.clone())]).await;
        assert_eq!(dry_run_config_map(&api, json!({"a": "1"})).await.code, code, "{changes}");
    }
}

#[tokio::test]
async fn a_later_mutation_reinvokes_built_in_plugins_and_if_needed_webhooks() {
    let api = TestCluster::start().await;
    let server = WebhookServer::start(|path, request| match path {
        "inject" => patch_response("/spec/containers/-", json!({"name": "side", "image": "side:1"})),
        _ => allow(path, request),
    })
    .await;
    let limits =
        json!({"metadata": {"name": "l"}, "spec": {"limits": [{"type": "Container", "default": {"cpu": "1"}}]}});
    api.create("/api/v1/namespaces/default/limitranges", limits).await;
    let hooks = [("again", "IfNeeded"), ("once", "Never"), ("inject", "Never")];
    let hooks = hooks
        .map(|(name, policy)| server.hook(name, json!({"rules": rules("", "pods"), "reinvocationPolicy": policy})));
    register(&api, "mutating", &hooks).await;
    let side = &api.create(PODS, pod("p", json!({}))).await["spec"]["containers"][1];
    assert_eq!(
        (&side["imagePullPolicy"], &side["resources"]["limits"]),
        (&json!("IfNotPresent"), &json!({"cpu": "1"}))
    );
    assert_eq!(
        Vec::from_iter(server.take_requests().iter().map(|(path, _)| path)),
        ["again", "once", "inject", "again"]
    );
}

#[tokio::test]
async fn a_patch_cannot_move_or_corrupt_the_object_even_if_failures_are_ignored() {
    let api = TestCluster::start().await;
    let server = WebhookServer::start(|_, request| {
        let instruction = &request["object"]["data"];
        patch_response(
            instruction["path"].as_str().unwrap(),
            serde_json::from_str(instruction["value"].as_str().unwrap()).unwrap(),
        )
    })
    .await;
    api.create(CONFIG_MAPS, json!({"metadata": {"name": "a"}})).await;
    register(&api, "mutating", &[server.hook("obey", json!({"failurePolicy": "Ignore"}))]).await;
    for (path, value, code) in [
        ("/metadata/name", json!("b"), 422),
        ("/metadata/namespace", json!("kube-system"), 400),
        ("/kind", json!("Secret"), 500),
        ("/metadata", json!(3), 422),
        ("/data", json!(3), 500),
        ("/no/such/place", json!(3), 500),
        ("/metadata/managedFields", json!([{"manager": "broken"}]), 200),
    ] {
        let object = json!({"metadata": {"name": "a"}, "data": {"path": path, "value": value.to_string()}});
        let response = api.request("PUT", &format!("{CONFIG_MAPS}/a")).json(&object).send().await;
        assert!(
            response.code == code && (code == 200 || response.message().contains("obey.example.com")),
            "{path}: {}",
            response.body
        );
        assert!(!api.get(&format!("{CONFIG_MAPS}/a")).await["metadata"].to_string().contains("broken"));
    }
}

#[tokio::test]
async fn validating_webhooks_are_called_together_and_never_about_their_own_configuration() {
    let api = TestCluster::start().await;
    let server = WebhookServer::start(allow).await;
    let barrier_hook =
        |name: &str| server.hook("meet", json!({"name": name, "rules": rules("*", "*"), "timeoutSeconds": 30}));
    for _ in 0..2 {
        register(&api, "validating", &[barrier_hook("a.example.com"), barrier_hook("b.example.com")]).await;
    }
    assert_eq!((dry_run_config_map(&api, json!({})).await.code, server.take_requests().len()), (201, 2));
}

#[tokio::test]
async fn a_webhook_that_cannot_be_called_is_explained_or_ignored() {
    let server = WebhookServer::start(allow).await;
    let other_server = WebhookServer::start(allow).await;
    let mapped = ["hook", "misnamed"].map(|name| format!("system/{name}={}", server.address).parse().unwrap());
    let api = TestCluster::start_with(|config| config.webhook_service = mapped.into()).await;
    let service = |name: &str| json!({"url": null, "service": {"namespace": "system", "name": name}});
    for (name, client_config, expected_error) in [
        ("ok", service("hook"), ""),
        ("ok", service("misnamed"), "x509: certificate is valid for hook.system.svc, not misnamed.system.svc"),
        ("ok", service("unmapped"), "--webhook-service system/unmapped:443="),
        ("ok", json!({"caBundle": other_server.authority}), "x509: certificate signed by unknown authority"),
        ("ok", json!({"caBundle": other_server.leaf}), "x509: certificate signed by unknown authority"),
        ("ok", json!({"caBundle": "Cg=="}), "holds no certificate"),
        ("hang", json!({}), "context deadline exceeded"),
    ] {
        for policy in ["Fail", "Ignore"] {
            let timeout = if name == "hang" { 1 } else { 30 };
            let changes = json!({"clientConfig": client_config, "failurePolicy": policy, "timeoutSeconds": timeout});
            register(&api, "validating", &[server.hook(name, changes)]).await;
            let response = dry_run_config_map(&api, json!({})).await;
            let (code, expected_error) =
                if policy == "Ignore" || expected_error.is_empty() { (201, "") } else { (500, expected_error) };
            assert!(
                response.code == code && response.message().contains(expected_error),
                "{client_config}: {}",
                response.body
            );
        }
    }
}

#[tokio::test]
async fn a_service_is_resolved_by_its_port_and_its_ready_endpoints_and_no_bare_address_is_dialled() {
    const SERVICES: &str = "/api/v1/namespaces/system/services";
    const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/system/endpointslices";
    let api = TestCluster::start().await;
    let server = WebhookServer::start(allow).await;
    let port = server.address.port();
    api.create("/api/v1/namespaces", json!({"metadata": {"name": "system"}})).await;
    let client_config = json!({"url": null, "service": {"namespace": "system", "name": "hook", "port": port}});
    register(&api, "validating", &[server.hook("ok", json!({"clientConfig": client_config}))]).await;
    let expect = async |error: &str| {
        let response = dry_run_config_map(&api, json!({})).await;
        assert!(response.code == 500 && response.message().contains(error), "{}", response.body);
    };
    let replace_service = async |spec: Value| {
        api.delete(&format!("{SERVICES}/hook")).await;
        api.create(SERVICES, json!({"metadata": {"name": "hook"}, "spec": spec})).await;
    };
    let add_slice = async |port_name: &str, ready: bool| {
        let slice = json!({
            "metadata": {"generateName": "hook-", "labels": {"kubernetes.io/service-name": "hook"}},
            "addressType": "IPv4",
            "ports": [{"name": port_name, "port": 9443}],
            "endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": ready}}],
        });
        api.create(SLICES, slice).await;
    };

    expect(r#"service "hook" not found"#).await;
    api.create(SERVICES, json!({"metadata": {"name": "hook"}, "spec": {"ports": [{"port": 1}]}})).await;
    expect(&format!("no service port {port} found")).await;
    replace_service(json!({"ports": [{"name": "https", "port": port}]})).await;
    add_slice("metrics", true).await;
    add_slice("https", false).await;
    expect(r#"no endpoints available for service "hook""#).await;
    add_slice("https", true).await;
    expect("belongs to no pod, and is not dialled").await;
    replace_service(json!({"type": "ExternalName", "externalName": "localhost"})).await;
    assert_eq!(dry_run_config_map(&api, json!({})).await.code, 201);
}

#[tokio::test]
async fn a_service_admits_everything_or_is_mapped_while_the_server_runs() {
    let api = TestCluster::start().await;
    let server = WebhookServer::start(allow).await;
    let client_config = json!({"url": null, "service": {"namespace": "system", "name": "hook"}});
    for kind in ["mutating", "validating"] {
        register(&api, kind, &[server.hook("ok", json!({"clientConfig": client_config}))]).await;
    }
    let mappings = api.server.service_mappings();
    for (target, calls) in [(ServiceTarget::AdmitAll, 0), (ServiceTarget::Address(server.address), 2)] {
        mappings.set("system/hook".parse().unwrap(), target);
        assert_eq!((dry_run_config_map(&api, json!({})).await.code, server.take_requests().len()), (201, calls));
    }
    mappings.remove(&"system/hook".parse().unwrap());
    let refusal = dry_run_config_map(&api, json!({})).await;
    for command in ["coracle service map system/hook", "coracle service admit system/hook"] {
        assert!(refusal.code == 500 && refusal.message().contains(command), "{}", refusal.body);
    }
}

#[tokio::test]
async fn a_redirect_is_followed_unless_it_leads_to_the_service_range_or_the_pod_range() {
    let server = WebhookServer::start(allow).await;
    let api = TestCluster::start_with(|config| {
        config.service_cluster_ip_range = "127.0.1.0/24".parse().unwrap();
        config.pod_range = "127.0.2.0/24".parse().ok();
    })
    .await;
    let [service, pod] = ["127.0.1.9:0", "127.0.2.9:0"].map(|address| std::net::TcpListener::bind(address).unwrap());
    for (address, code, refusal) in [
        (server.address, 201, ""),
        (service.local_addr().unwrap(), 500, "a cluster IP is never dialled"),
        (pod.local_addr().unwrap(), 500, "a pod's address is never dialled"),
    ] {
        let client_config = json!({"url": format!("https://{}/to-{address}", server.address)});
        register(&api, "validating", &[server.hook("moved", json!({"clientConfig": client_config}))]).await;
        let response = dry_run_config_map(&api, json!({})).await;
        assert!(response.code == code && response.message().contains(refusal), "{}", response.body);
    }
    for listener in [service, pod] {
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err(), "it was dialled");
    }
}

#[tokio::test]
async fn a_url_in_the_service_range_or_the_pod_range_is_not_dialled() {
    let loopback = "127.0.0.0/24".parse().unwrap();
    for (api, refusal) in [
        (
            TestCluster::start_with(|config| config.service_cluster_ip_range = loopback).await,
            "a cluster IP is never dialled",
        ),
        (TestCluster::start_with(|config| config.pod_range = Some(loopback)).await, "a pod's address is never dialled"),
    ] {
        let server = WebhookServer::start(allow).await;
        register(&api, "validating", &[server.hook("ok", json!({}))]).await;
        assert!(dry_run_config_map(&api, json!({})).await.message().contains(refusal));
        assert_eq!(server.connections(), 0);
    }
}

#[tokio::test]
async fn a_bundle_may_be_the_servers_own_certificate_if_that_is_current_and_names_it() {
    let api = TestCluster::start().await;
    type Adjust = fn(&mut CertificateParams);
    let certificates: [(Adjust, u16); 4] = [
        (|_| {}, 201),
        (|leaf| leaf.is_ca = IsCa::Ca(BasicConstraints::Unconstrained), 201),
        (|leaf| leaf.not_after = rcgen::date_time_ymd(2000, 1, 1), 500),
        (|leaf| drop(leaf.subject_alt_names.remove(0)), 500),
    ];
    for (adjust, code) in certificates {
        let server = WebhookServer::with_certificate(allow, adjust).await;
        register(&api, "validating", &[server.hook("ok", json!({"clientConfig": {"caBundle": server.leaf}}))]).await;
        assert_eq!(dry_run_config_map(&api, json!({})).await.code, code);
    }
}

#[tokio::test]
async fn a_webhook_that_refuses_everything_survives_a_restart_and_does_not_prevent_it() {
    const OWN_SERVICE: &str = "/api/v1/namespaces/default/services/kubernetes";
    let dir = tempfile::tempdir().unwrap();
    let server = WebhookServer::start(|_, _| json!({"allowed": false})).await;
    let start = || {
        TestCluster::start_with(|config| {
            config.memory = false;
            config.dir = dir.path().into();
        })
    };
    let api = start().await;
    api.delete(OWN_SERVICE).await;
    register(&api, "validating", &[server.hook("deny", json!({"rules": rules("*", "*")}))]).await;
    api.server.close().await;
    let api = start().await;
    assert!(api.get(OWN_SERVICE).await.is_object());
    assert_eq!(dry_run_config_map(&api, json!({})).await.code, 400);
}
