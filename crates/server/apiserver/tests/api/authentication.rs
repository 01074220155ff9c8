//! The authentication flags, and the signing and verification of service-account tokens.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use clap::Parser;
use coracle_apiserver::{Config, Server};
use coracle_scenario::{PODS, TestCluster, pod};
use rcgen::{CertificateParams, KeyPair, PublicKeyData};
use ring::signature::{self, EcdsaKeyPair, RsaPublicKeyComponents, UnparsedPublicKey};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";
const SECRETS: &str = "/api/v1/namespaces/default/secrets";

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn config(flags: &str) -> Config {
    Config::parse_from(["", "--memory", "--port=0"].into_iter().chain(flags.split_whitespace()))
}

fn key_flags(signing: &NamedTempFile, verifying: &NamedTempFile) -> String {
    let [signing, verifying] = [signing, verifying].map(|file| file.path().display());
    format!("--service-account-signing-key-file={signing} --service-account-key-file={verifying}")
}

/// Starts a server with these flags, and creates the service account `robot`.
async fn start(flags: &str) -> TestCluster {
    let api = TestCluster::start_with(|given| *given = config(flags)).await;
    api.create(ACCOUNTS, json!({"metadata": {"name": "robot"}})).await;
    api
}

async fn token(api: &TestCluster, spec: Value) -> String {
    let request = api.create(&format!("{ACCOUNTS}/robot/token"), json!({"spec": spec})).await;
    request["status"]["token"].as_str().unwrap().to_owned()
}

async fn is_accepted(api: &TestCluster, token: &str) -> bool {
    api.request("GET", "/api").token(token).send().await.code == 200
}

fn jwt_segment(token: &str, index: usize) -> Value {
    serde_json::from_slice(&BASE64.decode(token.split('.').nth(index).unwrap()).unwrap()).unwrap()
}

/// Checks a token as a relying party does, with nothing but the published keys.
async fn is_signed_by_a_published_key(api: &TestCluster, token: &str) -> bool {
    let keys = api.get("/openid/v1/jwks").await;
    let Some(key) = keys["keys"].as_array().unwrap().iter().find(|key| key["kid"] == jwt_segment(token, 0)["kid"])
    else {
        return false;
    };
    let number = |name: &str| BASE64.decode(key[name].as_str().unwrap()).unwrap();
    let (signed, signature) = token.rsplit_once('.').unwrap();
    let signature = BASE64.decode(signature).unwrap();
    let algorithm = match key["alg"].as_str().unwrap() {
        "ES256" => &signature::ECDSA_P256_SHA256_FIXED,
        "ES384" => &signature::ECDSA_P384_SHA384_FIXED,
        _ => {
            let key = RsaPublicKeyComponents { n: number("n"), e: number("e") };
            return key.verify(&signature::RSA_PKCS1_2048_8192_SHA256, signed.as_bytes(), &signature).is_ok();
        }
    };
    let point = [vec![4], number("x"), number("y")].concat();
    UnparsedPublicKey::new(algorithm, point).verify(signed.as_bytes(), &signature).is_ok()
}

fn sign(key: &KeyPair, claims: &Value) -> String {
    let random = ring::rand::SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(&signature::ECDSA_P256_SHA256_FIXED_SIGNING, key.serialized_der(), &random);
    let signed = [&json!({"alg": "ES256"}), claims].map(|jwt_segment| BASE64.encode(jwt_segment.to_string())).join(".");
    format!("{signed}.{}", BASE64.encode(key.unwrap().sign(&random, signed.as_bytes()).unwrap()))
}

fn p256() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

#[tokio::test]
async fn a_token_file_names_users_and_anonymous_callers_can_be_refused() {
    let tokens = file("secret,ann,7,\"dev,ops\"\n");
    let api = start(&format!("--anonymous-auth=false --token-auth-file={}", tokens.path().display())).await;
    let me = api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews").token("secret").json(&json!({}));
    let expected = json!({"username": "ann", "uid": "7", "groups": ["dev", "ops", "system:authenticated"]});
    assert_eq!(me.send().await.success()["status"]["userInfo"], expected);
    assert_eq!(api.request("GET", "/healthz").token("").send().await.code, 401);
}

#[tokio::test]
async fn each_cluster_signs_with_a_key_of_its_own_and_publishes_it() {
    let (api, other) = tokio::join!(start(""), start(""));
    let token = token(&api, json!({})).await;
    assert!(is_signed_by_a_published_key(&api, &token).await);
    assert!(!is_signed_by_a_published_key(&other, &token).await);
    let discovery = api.request("GET", "/.well-known/openid-configuration").header("host", "api:1").token(&token);
    let discovery = discovery.send().await.success();
    assert_eq!(discovery["issuer"], jwt_segment(&token, 1)["iss"]);
    assert_eq!(discovery["jwks_uri"], "https://api:1/openid/v1/jwks");

    let unsigned = format!("{}.{}.", BASE64.encode(r#"{"alg":"none"}"#), token.split('.').nth(1).unwrap());
    assert!(!is_accepted(&api, &unsigned).await && !is_accepted(&api, &sign(&p256(), &jwt_segment(&token, 1))).await);
}

#[tokio::test]
async fn tokens_survive_a_restart_including_hs256_tokens() {
    let dir = tempfile::tempdir().unwrap();
    let on_disk = |config: &mut Config| *config = Config { memory: false, dir: dir.path().into(), ..config.clone() };
    let api = TestCluster::start_with(on_disk).await;
    api.create(ACCOUNTS, json!({"metadata": {"name": "robot"}})).await;
    let token = token(&api, json!({})).await;
    api.server.close().await;
    drop(api);

    let credentials: Value =
        serde_json::from_slice(&std::fs::read(dir.path().join("credentials.json")).unwrap()).unwrap();
    let secret = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, credentials["tokenSecret"].as_str().unwrap().as_bytes());
    let signed = format!("{}.{}", BASE64.encode(r#"{"alg":"HS256","typ":"JWT"}"#), token.split('.').nth(1).unwrap());
    let old = format!("{signed}.{}", BASE64.encode(ring::hmac::sign(&secret, signed.as_bytes())));
    let api = TestCluster::start_with(on_disk).await;
    assert!(is_accepted(&api, &token).await && is_accepted(&api, &old).await);
}

#[tokio::test]
async fn the_verification_key_may_be_a_private_key_a_certificate_or_a_public_key() {
    let p384 = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    let p256 = p256();
    let public_key = pem::encode(&pem::Pem::new("PUBLIC KEY", p384.subject_public_key_info()));
    let certificate = CertificateParams::default().self_signed(&p256).unwrap().pem();
    for (key, verifying) in [(&p256, p256.serialize_pem()), (&p256, certificate), (&p384, public_key)] {
        let files = [file(&key.serialize_pem()), file(&verifying)];
        let api = start(&key_flags(&files[0], &files[1])).await;
        let token = token(&api, json!({})).await;
        assert!(is_accepted(&api, &token).await && is_signed_by_a_published_key(&api, &token).await, "{verifying}");
        let digest = ring::digest::digest(&ring::digest::SHA256, &key.subject_public_key_info());
        assert_eq!(jwt_segment(&token, 0)["kid"], BASE64.encode(digest));
    }
}

#[tokio::test]
async fn a_file_without_a_usable_key_stops_the_start() {
    let good = file(&p256().serialize_pem());
    let ed25519 = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap().serialize_pem();
    for (text, expected_message) in [("nothing", "nothing in PEM"), (&ed25519, "RSA of 2048")] {
        let bad = file(text);
        for flags in [key_flags(&good, &bad), key_flags(&bad, &good)] {
            let error = format!("{:#}", Server::start(config(&flags), Default::default()).await.err().unwrap());
            assert!(error.contains(expected_message) && error.contains(bad.path().to_str().unwrap()), "{error}");
        }
    }
}

#[tokio::test]
async fn a_token_needs_a_known_issuer_a_known_audience_and_valid_times() {
    let key = p256();
    let key_file = file(&key.serialize_pem());
    let flags = "--service-account-issuer=new --service-account-issuer=old --api-audiences=a,b";
    let api = start(&format!("{flags} {}", key_flags(&key_file, &key_file))).await;
    let claims = jwt_segment(&token(&api, json!({})).await, 1);
    assert_eq!([&claims["iss"], &claims["aud"]], [&json!("new"), &json!(["a", "b"])]);
    let now = claims["iat"].as_i64().unwrap();
    for (claim, value, expected) in [
        ("iss", json!("old"), true),
        ("iss", json!("other"), false),
        ("aud", json!("b"), true),
        ("aud", json!(["new"]), false),
        ("exp", json!(now - 60), false),
        ("nbf", json!(now + 3000), false),
    ] {
        let mut changed = claims.clone();
        changed[claim] = value;
        assert_eq!(is_accepted(&api, &sign(&key, &changed)).await, expected, "{changed}");
    }
    assert_eq!(api.request("GET", "/openid/v1/jwks").send().await.code, 404, "the issuer is no https URL");
}

#[tokio::test]
async fn a_lifetime_is_capped_and_that_of_a_mounted_token_is_extended() {
    for (flags, requested, lifetime, warnings) in [
        ("--service-account-max-token-expiration=2h", 9000, 7200, 1),
        ("--service-account-max-token-expiration=2h", 3607, 365 * 24 * 3600, 0),
        ("--service-account-extend-token-expiration=false", 3607, 3607, 0),
    ] {
        let api = start(flags).await;
        api.create(PODS, pod("p", json!({"serviceAccountName": "robot"}))).await;
        let spec = json!({"expirationSeconds": requested, "boundObjectRef": {"kind": "Pod", "name": "p"}});
        let response =
            api.request("POST", &format!("{ACCOUNTS}/robot/token")).json(&json!({"spec": spec})).send().await;
        let claims = jwt_segment(response.body["status"]["token"].as_str().unwrap(), 1);
        assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), lifetime, "{flags}");
        assert_eq!(response.warnings().len(), warnings, "{flags}");
    }
}

#[tokio::test]
async fn a_token_ends_a_minute_after_the_deletion_time_of_an_object_that_a_finalizer_keeps() {
    let api = start("").await;
    api.create(SECRETS, json!({"metadata": {"name": "s", "finalizers": ["example.com/hold"]}})).await;
    let token = token(&api, json!({"boundObjectRef": {"kind": "Secret", "name": "s"}})).await;
    api.delete(&format!("{SECRETS}/s")).await;
    assert!(is_accepted(&api, &token).await);
    api.clock.advance(std::time::Duration::from_secs(61));
    assert!(!is_accepted(&api, &token).await);
}

#[tokio::test]
async fn a_legacy_token_needs_its_secret_unless_lookup_is_off() {
    let key = p256();
    let key_file = file(&key.serialize_pem());
    for lookup in [true, false] {
        let api = start(&format!("--service-account-lookup={lookup} {}", key_flags(&key_file, &key_file))).await;
        let claims = json!({
            "iss": "kubernetes/serviceaccount",
            "sub": "system:serviceaccount:default:robot",
            "kubernetes.io/serviceaccount/namespace": "default",
            "kubernetes.io/serviceaccount/secret.name": "s",
            "kubernetes.io/serviceaccount/service-account.name": "robot",
            "kubernetes.io/serviceaccount/service-account.uid": api.get(&format!("{ACCOUNTS}/robot")).await["metadata"]["uid"],
        });
        let token = sign(&key, &claims);
        api.create(SECRETS, json!({"metadata": {"name": "s"}, "data": {"token": BASE64_STANDARD.encode(&token)}}))
            .await;
        assert!(is_accepted(&api, &token).await);
        api.delete(&format!("{SECRETS}/s")).await;
        assert_eq!(is_accepted(&api, &token).await, !lookup);
    }
}
