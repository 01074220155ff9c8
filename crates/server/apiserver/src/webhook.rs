//! Calls admission and conversion webhooks over HTTPS.

mod address;
mod connector;
mod request;
mod trust;

use std::collections::HashMap;
use std::time::Duration;

use address::ServiceRoute;
use anyhow::anyhow;
use bytes::Bytes;
use connector::{ClusterRanges, Connector};
use coracle_api::Result;
use coracle_json::Value;
use coracle_registry::webhook::WebhookClient;
use futures::future::BoxFuture;
use http_body_util::Full;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use ipnet::Ipv4Net;
use parking_lot::Mutex;

pub use address::ServiceMapping;

type Client = hyper_util::client::legacy::Client<Connector, Full<Bytes>>;

/// The size at which the cache of clients is cleared. Test suites use a new certificate and port for each run, so the
/// cache would otherwise grow without bound.
const MAX_CLIENTS: usize = 256;

/// Calls webhooks over HTTPS, and keeps its connections to them open.
pub(crate) struct HttpsWebhookClient {
    services: Vec<ServiceMapping>,
    cluster_ranges: ClusterRanges,
    /// A pool of connections for each `caBundle` and mapped Service.
    clients: Mutex<HashMap<(Option<ServiceRoute>, String), Client>>,
}

impl HttpsWebhookClient {
    /// `services` maps Services to loopback addresses. No webhook is called in `service_range` or `pod_range`.
    pub(crate) fn new(services: Vec<ServiceMapping>, service_range: Ipv4Net, pod_range: Option<Ipv4Net>) -> Self {
        Self {
            services,
            cluster_ranges: ClusterRanges { services: service_range, pods: pod_range },
            clients: Mutex::default(),
        }
    }

    /// Posts `body` to the webhook that `client_config` describes. The error is a complete message for the API client.
    async fn post(&self, client_config: &Value, timeout: Duration, body: &Value) -> Result<Value, String> {
        let (route, url) = address::locate(client_config, &self.services, timeout)?;
        let round_trip = async {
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
        let connector = Connector::new(key.0.clone(), trust::tls(ca_bundle)?, self.cluster_ranges);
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
