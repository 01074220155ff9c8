//! An admission webhook on loopback, for tests to register.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_scenario::TestCluster;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Barrier;
use tokio_rustls::TlsAcceptor;

pub(crate) const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1";

/// Computes the AdmissionResponse from the path, without its leading slash, and the AdmissionRequest.
type Respond = fn(&str, &Value) -> Value;

/// A webhook server with three special paths: `/hang` never responds, `/meet` responds only once two calls are in
/// flight, and `/to-ADDRESS` redirects to that address.
pub(crate) struct WebhookServer {
    pub(crate) address: SocketAddr,
    /// The certificate authority, encoded as a `caBundle`.
    pub(crate) authority: String,
    pub(crate) leaf: String,
    state: Arc<State>,
}

struct State {
    respond: Respond,
    requests: Mutex<Vec<(String, Value)>>,
    connections: AtomicUsize,
    barrier: Barrier,
}

impl WebhookServer {
    pub(crate) async fn start(respond: Respond) -> Self {
        Self::with_certificate(respond, |_| {}).await
    }

    pub(crate) async fn with_certificate(respond: Respond, adjust: fn(&mut CertificateParams)) -> Self {
        let mut authority = CertificateParams::default();
        let authority_key = KeyPair::generate().unwrap();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "authority");
        let mut leaf = CertificateParams::new(["127.0.0.1", "hook.system.svc"].map(String::from)).unwrap();
        adjust(&mut leaf);
        let key = KeyPair::generate().unwrap();
        let leaf = leaf.signed_by(&key, &Issuer::from_params(&authority, &authority_key)).unwrap();
        #[expect(deprecated, reason = "the server's own back end")]
        let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = tls.with_single_cert(vec![leaf.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()));

        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let state =
            Arc::new(State { respond, requests: Mutex::default(), connections: 0.into(), barrier: Barrier::new(2) });
        tokio::spawn(serve(socket, Arc::new(tls.unwrap()).into(), state.clone()));
        let [authority, leaf] =
            [authority.self_signed(&authority_key).unwrap(), leaf].map(|each| BASE64_STANDARD.encode(each.pem()));
        Self { address, authority, leaf, state }
    }

    /// Returns the configuration of a webhook for ConfigMaps at `/NAME`, with `changes` merged in.
    pub(crate) fn hook(&self, name: &str, changes: Value) -> Value {
        let mut hook = coracle_json::json!({
            "name": format!("{name}.example.com"),
            "clientConfig": {"url": format!("https://{}//{name}", self.address), "caBundle": self.authority},
            "rules": rules("*", "configmaps"),
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        coracle_merge::merge_patch(&mut hook, changes.into()).unwrap();
        json!(hook)
    }

    /// Returns the paths and AdmissionRequests that were received since the last call.
    pub(crate) fn take_requests(&self) -> Vec<(String, Value)> {
        std::mem::take(&mut self.state.requests.lock())
    }

    pub(crate) fn connections(&self) -> usize {
        self.state.connections.load(Ordering::SeqCst)
    }
}

async fn serve(socket: TcpListener, tls: TlsAcceptor, state: Arc<State>) {
    while let Ok((stream, _)) = socket.accept().await {
        state.connections.fetch_add(1, Ordering::SeqCst);
        let Ok(stream) = tls.accept(stream).await else { continue };
        let state = state.clone();
        let service = hyper::service::service_fn(move |call| handle(state.clone(), call));
        tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn handle(state: Arc<State>, call: http::Request<Incoming>) -> Result<http::Response<String>, Infallible> {
    let path = call.uri().path()[1..].to_owned();
    let mut review: Value = serde_json::from_slice(&call.collect().await.unwrap().to_bytes()).unwrap();
    if let Some(address) = path.strip_prefix("to-") {
        let redirect = http::Response::builder().status(307).header("location", format!("https://{address}/ok"));
        return Ok(redirect.body(String::new()).unwrap());
    }
    match &*path {
        "hang" => std::future::pending().await,
        "meet" => _ = state.barrier.wait().await,
        _ => {}
    }
    let request = review["request"].take();
    review["response"] = (state.respond)(&path, &request);
    review["response"]["uid"] = request["uid"].clone();
    state.requests.lock().push((path, request));
    Ok(http::Response::new(review.to_string()))
}

pub(crate) fn rules(group: &str, resource: &str) -> Value {
    json!([{"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": ["*"]}])
}

pub(crate) fn allow(_: &str, _: &Value) -> Value {
    json!({"allowed": true})
}

/// Returns an AdmissionResponse that sets one field of the object.
pub(crate) fn patch_response(path: &str, value: Value) -> Value {
    let patch = json!([{"op": "add", "path": path, "value": value}]);
    json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
}

/// Makes these the only webhooks of a kind, which is `mutating` or `validating`.
pub(crate) async fn register(api: &TestCluster, kind: &str, hooks: &[Value]) {
    let path = format!("{CONFIGURATIONS}/{kind}webhookconfigurations");
    api.delete(&path).await;
    api.create(&path, json!({"metadata": {"name": "c"}, "webhooks": hooks})).await;
}
