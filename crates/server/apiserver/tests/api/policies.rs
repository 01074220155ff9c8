//! ValidatingAdmissionPolicies, Pod Security, and the admission plugins for runtime classes, ingresses and signing
//! requests.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_scenario::{CONFIG_MAPS, PODS, RestResponse, TestCluster, pod};
use serde_json::{Value, json};

use crate::webhook_server::{CONFIGURATIONS, rules};

/// Replaces all policies and bindings with this policy, which matches pods, and this binding.
async fn install(api: &TestCluster, mut policy: Value, mut binding: Value) {
    policy["matchConstraints"] = json!({"resourceRules": rules("", "pods")});
    binding["policyName"] = "p".into();
    for (plural, spec) in [("policies", policy), ("policybindings", binding)] {
        let path = format!("{CONFIGURATIONS}/validatingadmission{plural}");
        api.delete(&path).await;
        api.create(&path, json!({"metadata": {"name": "p"}, "spec": spec})).await;
    }
}

async fn dry_run_pod(api: &TestCluster, spec: Value) -> RestResponse {
    api.request("POST", &format!("{PODS}?dryRun=All")).json(&pod("a", spec)).send().await
}

#[tokio::test]
async fn a_binding_denies_warns_or_audits_with_the_rules_message() {
    let api = TestCluster::start().await;
    let policy = json!({
        "variables": [{"name": "place", "expression": "namespaceObject.metadata.name"}],
        "validations": [{"expression": "false", "messageExpression": "'not in ' + variables.place", "reason": "Forbidden"}],
    });
    let denial =
        r#"pods "a" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'p' denied request: not in default"#;
    let warning = r#"299 - "Validation failed for ValidatingAdmissionPolicy 'p' with binding 'p': not in default""#;
    let excluding = json!({"excludeResourceRules": rules("", "pods")});
    for (binding, expected) in [
        (json!({"validationActions": ["Deny"]}), (403, denial, vec![])),
        (json!({"validationActions": ["Warn"]}), (201, "", vec![warning])),
        (json!({"validationActions": ["Audit"]}), (201, "", vec![])),
        (json!({"validationActions": ["Deny"], "matchResources": excluding}), (201, "", vec![])),
    ] {
        install(&api, policy.clone(), binding).await;
        let response = dry_run_pod(&api, json!({})).await;
        assert_eq!((response.code, response.message(), response.warnings()), expected);
    }
}

#[tokio::test]
async fn every_parameter_object_must_be_satisfied_and_a_missing_one_follows_the_binding() {
    let api = TestCluster::start().await;
    for name in ["lax", "strict"] {
        api.create(CONFIG_MAPS, json!({"metadata": {"name": name, "labels": {"limits": "yes"}}})).await;
    }
    let policy = json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "validations": [{"expression": "params.metadata.name == 'lax'", "message": "too strict"}],
    });
    for (mut reference, if_missing, expected_error) in [
        (json!({"name": "lax"}), "Deny", ""),
        (json!({"selector": {"matchLabels": {"limits": "yes"}}}), "Deny", "too strict"),
        (json!({"name": "lax", "namespace": "kube-system"}), "Deny", "no params found"),
        (json!({"name": "none"}), "Allow", ""),
    ] {
        reference["parameterNotFoundAction"] = if_missing.into();
        install(&api, policy.clone(), json!({"validationActions": ["Deny"], "paramRef": reference})).await;
        let response = dry_run_pod(&api, json!({})).await;
        assert!(
            response.code == if expected_error.is_empty() { 201 } else { 422 }
                && response.message().contains(expected_error),
            "{}",
            response.body
        );
    }
}

#[tokio::test]
async fn a_pod_security_label_refuses_new_pods_and_warns_of_old_ones_and_of_templates() {
    let api = TestCluster::start().await;
    let host_pid_spec = json!({"hostPID": true});
    api.create(PODS, pod("old", host_pid_spec.clone())).await;
    let enforce = async |level: &str| {
        let patch = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
        api.request("PATCH", "/api/v1/namespaces/default")
            .body("application/merge-patch+json", patch.to_string())
            .send()
            .await
    };
    assert_eq!(enforce("strict").await.code, 422);
    assert_eq!(enforce("baseline").await.warnings()[1], r#"299 - "old: host namespaces""#);
    assert!(
        dry_run_pod(&api, host_pid_spec.clone())
            .await
            .message()
            .contains(r#"violates PodSecurity "baseline:latest": host namespaces"#)
    );
    assert_eq!(dry_run_pod(&api, json!({})).await.code, 201);
    api.patch(&format!("{PODS}/old"), json!({"metadata": {"labels": {"a": "b"}}})).await;
    let template = json!({"metadata": {"name": "t"}, "template": pod("t", host_pid_spec)});
    let created = api.request("POST", "/api/v1/namespaces/default/podtemplates").json(&template).send().await;
    assert!(created.code == 201 && created.warnings()[0].contains("would violate PodSecurity"));
}

#[tokio::test]
async fn a_runtime_class_sets_overhead_and_scheduling_and_rejects_conflicts() {
    let api = TestCluster::start().await;
    let scheduling = json!({"nodeSelector": {"a": "b"}, "tolerations": [{"operator": "Exists"}]});
    let class = json!({"metadata": {"name": "c"}, "handler": "h", "overhead": {"podFixed": {"cpu": "1"}}, "scheduling": scheduling});
    api.create("/apis/node.k8s.io/v1/runtimeclasses", class).await;
    let spec = &dry_run_pod(&api, json!({"runtimeClassName": "c"})).await.success()["spec"];
    assert_eq!(spec["overhead"], json!({"cpu": "1"}));
    assert_eq!(json!({"nodeSelector": spec["nodeSelector"], "tolerations": spec["tolerations"]}), scheduling);
    for spec in [
        json!({"runtimeClassName": "missing"}),
        json!({"runtimeClassName": "c", "overhead": {"cpu": "2"}}),
        json!({"runtimeClassName": "c", "nodeSelector": {"a": "c"}}),
        json!({"overhead": {"cpu": "1"}}),
    ] {
        assert_eq!(dry_run_pod(&api, spec.clone()).await.code, 403, "{spec}");
    }
}

#[tokio::test]
async fn an_ingress_without_a_class_gets_the_default_one() {
    const GROUP: &str = "/apis/networking.k8s.io/v1";
    let api = TestCluster::start().await;
    for (name, is_default) in [("a", "false"), ("b", "true")] {
        let metadata =
            json!({"name": name, "annotations": {"ingressclass.kubernetes.io/is-default-class": is_default}});
        api.create(&format!("{GROUP}/ingressclasses"), json!({"metadata": metadata, "spec": {"controller": "a.io/b"}}))
            .await;
    }
    for (given, class) in [(Value::Null, "b"), (json!("own"), "own")] {
        let spec =
            json!({"ingressClassName": given, "defaultBackend": {"service": {"name": "s", "port": {"number": 80}}}});
        let created = api
            .create(
                &format!("{GROUP}/namespaces/default/ingresses"),
                json!({"metadata": {"name": class}, "spec": spec}),
            )
            .await;
        assert_eq!(created["spec"]["ingressClassName"], class);
    }
}

#[tokio::test]
async fn a_signing_request_may_not_name_the_masters_and_needs_an_approver_of_its_signer() {
    const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
    const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
    let api = TestCluster::start().await;
    for (group, code) in [("system:masters", 403), ("others", 201)] {
        let mut params = rcgen::CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::OrganizationName, group);
        let pem = params.serialize_request(&rcgen::KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let spec = json!({"request": BASE64_STANDARD.encode(pem), "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"]});
        assert_eq!(
            api.request("POST", REQUESTS).json(&json!({"metadata": {"name": "r"}, "spec": spec})).send().await.code,
            code
        );
    }
    let approval = json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}}).to_string();
    for (verb, code) in [("patch", 403), ("approve", 200)] {
        let rule = json!({"apiGroups": ["certificates.k8s.io"], "resources": ["*"], "verbs": [verb], "resourceNames": ["r", "kubernetes.io/*"]});
        api.create(&format!("{RBAC}/clusterroles"), json!({"metadata": {"name": verb}, "rules": [rule]})).await;
        let binding = json!({"metadata": {"name": verb}, "subjects": [{"kind": "User", "name": "ada"}], "roleRef": {"kind": "ClusterRole", "name": verb}});
        api.create(&format!("{RBAC}/clusterrolebindings"), binding).await;
        let call = api.request("PATCH", &format!("{REQUESTS}/r/approval")).header("impersonate-user", "ada");
        assert_eq!(call.body("application/merge-patch+json", &approval).send().await.code, code);
    }
}
