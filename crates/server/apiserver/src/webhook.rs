//! Calls admission and conversion webhooks over HTTPS.

mod address;
mod connector;
mod request;
pub(crate) mod trust;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use address::ServiceRoute;
use anyhow::anyhow;
use connector::Connector;
use coracle_api::Result;
use coracle_json::{Value, json};
use coracle_registry::webhook::WebhookClient;
use futures::future::BoxFuture;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;

use crate::dialer::{DialError, Dialer, ServicePort, ServiceTarget};

/// It has the same stream and body types as the reverse proxy, so that hyper's client is compiled once for both.
type Client = hyper_util::client::legacy::Client<Connector, tonic::body::Body>;

/// The size at which the cache of clients is cleared. Test suites use a new certificate and port for each run, so the
/// cache would otherwise grow without bound.
const MAX_CLIENTS: usize = 256;

/// Calls webhooks over HTTPS, and keeps its connections to them open.
pub(crate) struct HttpsWebhookClient {
    dialer: Arc<Dialer>,
    /// A pool of connections for each `caBundle` and each backend of a Service.
    clients: Mutex<HashMap<(Option<ServiceRoute>, String), Client>>,
}

impl HttpsWebhookClient {
    pub(crate) fn new(dialer: Arc<Dialer>) -> Self {
        Self { dialer, clients: Mutex::default() }
    }

    /// Posts `body` to the webhook that `client_config` describes. The error is a complete message for the API client.
    async fn post(&self, client_config: &Value, timeout: Duration, body: &Value) -> Result<Value, String> {
        let (service, url) = address::locate(client_config, timeout)?;
        let target = service.as_ref().and_then(|service| self.dialer.mappings.find(service));
        // A conversion cannot be made up, so its review still goes to the Service's endpoints.
        if body["kind"] == "AdmissionReview" && target == Some(ServiceTarget::AdmitAll) {
            let response = json!({"uid": body["request"]["uid"], "allowed": true});
            return Ok(json!({"apiVersion": body["apiVersion"], "kind": body["kind"], "response": response}));
        }
        let round_trip = async {
            let mut route = None;
            if let Some(service) = service {
                let backend =
                    self.dialer.resolve_service(&service).await.map_err(|error| describe(&error, &service))?;
                route = Some(ServiceRoute { service, backend });
            }
            let client = self.client(route, client_config["caBundle"].as_str().unwrap_or_default())?;
            request::post(&client, &url, body).await
        };
        // Clients match on Go's wording for a timeout.
        let timed_out = |_| Err(anyhow!("context deadline exceeded: no answer in {timeout:?}"));
        let response = tokio::time::timeout(timeout, round_trip).await.unwrap_or_else(timed_out);
        response.map_err(|error| format!("Post {url:?}: {error:#}"))
    }

    fn client(&self, route: Option<ServiceRoute>, ca_bundle: &str) -> anyhow::Result<Client> {
        let key = (route, ca_bundle.to_owned());
        if let Some(client) = self.clients.lock().get(&key) {
            return Ok(client.clone());
        }
        let connector = Connector::new(key.0.clone(), trust::tls(ca_bundle)?, self.dialer.clone());
        let client = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(connector);
        let mut clients = self.clients.lock();
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        Ok(clients.entry(key).or_insert(client).clone())
    }
}

/// Says why a webhook's Service cannot be reached and, unless a real program failed to answer, what to do about it.
fn describe(error: &DialError, service: &ServicePort) -> anyhow::Error {
    match error {
        DialError::Failed(_) => anyhow!("{error}"),
        _ => anyhow!("{error}; {}", advice(service)),
    }
}

/// Lists the ways to give a webhook's Service something that answers.
fn advice(ServicePort { namespace, name, port }: &ServicePort) -> String {
    format!(
        "to skip its admission webhooks, run `coracle service admit {namespace}/{name}`. To call a program on this \
         host, as a conversion must, run `coracle service map {namespace}/{name} 127.0.0.1:PORT`, or start the cluster \
         with --webhook-service {namespace}/{name}:{port}=127.0.0.1:PORT. To run the webhook in its pod, start the \
         cluster with --exec IMAGE=COMMAND"
    )
}

impl WebhookClient for HttpsWebhookClient {
    fn call<'a>(
        &'a self,
        client_config: &'a Value,
        timeout: Duration,
        review: &'a Value,
    ) -> BoxFuture<'a, Result<Value, String>> {
        Box::pin(self.post(client_config, timeout, review))
    }
}
