//! RBAC, impersonation, service-account tokens and client certificates.

use std::sync::Arc;

use coracle_apiserver::Identity;
use coracle_scenario::{CONFIG_MAPS, PODS, RestResponse, TestCluster, pod};
use serde_json::{Value, json};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/default";
const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";

fn rule(verbs: &[&str], group: &str, resource: &str) -> Value {
    json!({"verbs": verbs, "apiGroups": [group], "resources": [resource]})
}

fn binding(name: &str, role: Value, kind: &str, subject: &str) -> Value {
    json!({"metadata": {"name": name}, "roleRef": role, "subjects": [{"kind": kind, "name": subject}]})
}

async fn grant(api: &TestCluster, kind: &str, subject: &str, rules: Value) {
    api.create(&format!("{RBAC}/roles"), json!({"metadata": {"name": subject}, "rules": rules})).await;
    api.create(
        &format!("{RBAC}/rolebindings"),
        binding(subject, json!({"kind": "Role", "name": subject}), kind, subject),
    )
    .await;
}

async fn as_user(api: &TestCluster, user: &str, method: &str, path: &str, body: Value) -> RestResponse {
    api.request(method, path).header("impersonate-user", user).json(&body).send().await
}

async fn token(api: &TestCluster, spec: Value) -> String {
    api.create(&format!("{ACCOUNTS}/robot/token"), json!({"spec": spec})).await["status"]["token"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[tokio::test]
async fn anonymous_callers_get_only_health_and_version() {
    let api = TestCluster::start().await;
    let other_cluster_token = TestCluster::start().await.server.kubeconfig(Identity::Admin).token;
    assert_eq!(api.request("GET", PODS).token(&other_cluster_token).send().await.code, 401);
    for (path, code) in
        [("/readyz", 200), ("/version", 200), ("/api", 403), ("/openapi/v3", 403), (PODS, 403), ("/nothing", 403)]
    {
        assert_eq!(api.request("GET", path).token("").send().await.code, code, "{path}");
        assert_eq!(api.request("GET", path).token("wrong").send().await.code, 401, "{path}");
    }
    assert_eq!(api.request("GET", PODS).token("").header("impersonate-user", "admin").send().await.code, 403);
}

#[tokio::test]
async fn a_role_grants_its_rules_only_while_it_is_bound() {
    let api = TestCluster::start().await;
    let mut by_name = rule(&["list"], "", "configmaps");
    by_name["resourceNames"] = json!(["mine"]);
    grant(&api, "User", "reader", json!([rule(&["list"], "", "pods"), by_name])).await;
    let mine = format!("{CONFIG_MAPS}?fieldSelector=metadata.name%3Dmine");
    for (path, code) in [
        (PODS, 200),
        ("/api/v1/pods", 403),
        ("/api/v1/namespaces/kube-system/pods", 403),
        (CONFIG_MAPS, 403),
        (&mine, 200),
    ] {
        assert_eq!(as_user(&api, "reader", "GET", path, json!({})).await.code, code, "{path}");
    }
    api.delete(&format!("{RBAC}/rolebindings/reader")).await;
    assert_eq!(as_user(&api, "reader", "GET", PODS, json!({})).await.code, 403);
}

#[tokio::test]
async fn rbac_prevents_privilege_escalation() {
    let api = TestCluster::start().await;
    let group = "rbac.authorization.k8s.io";
    let rules = json!([
        rule(&["create", "patch"], group, "roles"),
        rule(&["create"], group, "rolebindings"),
        rule(&["get"], "", "pods")
    ]);
    grant(&api, "User", "lead", rules).await;
    let role = |name: &str, resource| json!({"metadata": {"name": name}, "rules": [rule(&["get"], "", resource)]});
    for (resource, object, code) in [
        ("roles", role("held", "pods"), 201),
        ("roles", role("more", "secrets"), 403),
        ("rolebindings", binding("held", json!({"kind": "Role", "name": "held"}), "User", "other"), 201),
        ("rolebindings", binding("more", json!({"kind": "ClusterRole", "name": "cluster-admin"}), "User", "lead"), 403),
        ("rolebindings", binding("later", json!({"kind": "Role", "name": "later"}), "User", "lead"), 404),
    ] {
        assert_eq!(
            as_user(&api, "lead", "POST", &format!("{RBAC}/{resource}"), object.clone()).await.code,
            code,
            "{object}"
        );
    }
    let widen = api.request("PATCH", &format!("{RBAC}/roles/held")).header("impersonate-user", "lead");
    assert_eq!(widen.body("application/merge-patch+json", role("held", "*").to_string()).send().await.code, 403);
}

#[tokio::test]
async fn a_token_is_valid_for_its_audience_while_its_account_and_bound_pod_exist() {
    let api = TestCluster::start().await;
    api.create(ACCOUNTS, json!({"metadata": {"name": "robot"}})).await;
    api.create(PODS, pod("p", json!({"serviceAccountName": "robot"}))).await;
    grant(&api, "ServiceAccount", "robot", json!([rule(&["list"], "", "pods")])).await;
    let plain = token(&api, json!({})).await;
    let bound = token(&api, json!({"boundObjectRef": {"kind": "Pod", "name": "p"}})).await;
    let foreign = token(&api, json!({"audiences": ["vault"]})).await;
    let codes = async || {
        let code = async |token| api.request("GET", PODS).token(token).send().await.code;
        [code(&plain).await, code(&bound).await, code(&foreign).await]
    };
    assert_eq!(codes().await, [200, 200, 401]);
    let review = api
        .create(
            "/apis/authentication.k8s.io/v1/tokenreviews",
            json!({"spec": {"token": foreign, "audiences": ["vault"]}}),
        )
        .await;
    assert_eq!(review["status"]["user"]["username"], "system:serviceaccount:default:robot");

    api.delete(&format!("{PODS}/p")).await;
    assert_eq!(codes().await, [200, 401, 401]);
    api.delete(&format!("{ACCOUNTS}/robot")).await;
    api.create(ACCOUNTS, json!({"metadata": {"name": "robot"}})).await;
    assert_eq!(codes().await, [401, 401, 401]);
}

#[tokio::test]
async fn reviews_agree_with_the_authorizer_and_the_authenticator() {
    let api = TestCluster::start().await;
    grant(&api, "Group", "team", json!([rule(&["get"], "", "pods")])).await;
    for (verb, allowed) in [("get", true), ("delete", false)] {
        let spec = json!({"groups": ["team"], "resourceAttributes": {"verb": verb, "resource": "pods", "namespace": "default"}});
        let review = api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", json!({"spec": spec})).await;
        assert_eq!(review["status"]["allowed"], allowed);
    }
    let me = as_user(&api, "someone", "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", json!({}))
        .await
        .success();
    assert_eq!(me["status"]["userInfo"], json!({"username": "someone", "groups": ["system:authenticated"]}));
}

#[tokio::test]
async fn components_have_only_the_permissions_they_need() {
    let api = TestCluster::start().await;
    for identity in Identity::COMPONENTS {
        let token = api.server.kubeconfig(identity).token;
        let role = json!({"metadata": {"name": "r"}});
        assert_eq!(api.request("POST", &format!("{RBAC}/roles")).token(&token).json(&role).send().await.code, 403);
        let reads_secrets = api.request("GET", "/api/v1/secrets").token(&token).send().await.code == 200;
        assert_eq!(reads_secrets, matches!(identity, Identity::Agent | Identity::Controllers), "{identity:?}");
    }
}

#[tokio::test]
#[expect(deprecated, reason = "ring is the one provider in this workspace")]
async fn a_client_certificate_names_a_user_and_groups_if_the_given_authority_signed_it() {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use rustls::pki_types::pem::PemObject;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let [trusted, unknown] = [(); 2].map(|()| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, trusted.pem()).unwrap();
    let api = TestCluster::start_with(|config| config.client_ca_file = Some(file.path().to_owned())).await;

    for (issuer, group, expected) in [
        (&trusted, "system:masters", "200 OK"),
        (&trusted, "guests", r#"User \"visitor\" cannot"#),
        (&unknown, "system:masters", "401 Unauthorized"),
    ] {
        let mut params = CertificateParams::default();
        let key = KeyPair::generate().unwrap();
        params.distinguished_name.push(DnType::CommonName, "visitor");
        params.distinguished_name.push(DnType::OrganizationName, group);
        let mut roots = rustls::RootCertStore::empty();
        roots.add(PemObject::from_pem_slice(api.server.authority().as_bytes()).unwrap()).unwrap();
        let chain = vec![params.signed_by(&key, issuer).unwrap().into()];
        let tls = rustls::ClientConfig::builder().with_root_certificates(roots);
        let tls = tls.with_client_auth_cert(chain, key.serialize_der().try_into().unwrap()).unwrap();
        let tcp = tokio::net::TcpStream::connect(api.server.url().trim_start_matches("https://")).await.unwrap();
        let mut stream = tokio_rustls::TlsConnector::from(Arc::new(tls))
            .connect("localhost".try_into().unwrap(), tcp)
            .await
            .unwrap();
        let mut reply = String::new();
        let _ =
            stream.write_all(format!("GET {PODS} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n").as_bytes()).await;
        let _ = stream.read_to_string(&mut reply).await;
        assert!(reply.contains(expected), "{reply}");
    }
}
