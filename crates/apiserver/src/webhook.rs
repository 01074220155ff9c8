//! Calling a webhook over HTTPS, for admission and for conversion.

mod address;
mod connector;
mod trust;

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use address::Peer;
pub use address::ServiceMapping;
use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use connector::{Connector, MadeUp};
use coracle_json::Value;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http_body_util::Full;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;

use crate::Config;

type Client = hyper_util::client::legacy::Client<Connector, Full<Bytes>>;

/// Room for the conversion of a long list.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// Test suites make a new certificate and port for each run, so old clients must go.
const MAX_CLIENTS: usize = 256;
const QUOTED_CHARACTERS: usize = 200;

pub(crate) struct Webhooks {
    services: Vec<ServiceMapping>,
    made_up: MadeUp,
    /// A pool of connections for each peer and `caBundle`.
    clients: Mutex<HashMap<(Peer, String), Client>>,
}

impl Webhooks {
    pub(crate) fn new(config: &Config) -> Self {
        let services = config.webhook_service.clone();
        let made_up = MadeUp { services: config.service_cluster_ip_range, pods: config.pod_range };
        Self { services, made_up, clients: Mutex::default() }
    }

    /// Posts `body` to where a `clientConfig` points. The error is a whole sentence for the client.
    pub(crate) async fn call(&self, client_config: &Value, timeout: Duration, body: &Value) -> Result<Value, String> {
        let (peer, url) = address::locate(client_config, &self.services, timeout)?;
        let exchange = async {
            let client = self.client(peer, client_config["caBundle"].as_str().unwrap_or_default())?;
            post(&client, &url, body).await
        };
        // Clients look for Go's words for a timeout.
        let late = |_| Err(anyhow!("context deadline exceeded: no answer in {timeout:?}"));
        let answer = tokio::time::timeout(timeout, exchange).await.unwrap_or_else(late);
        answer.map_err(|error| format!("Post {url:?}: {error:#}"))
    }

    fn client(&self, peer: Peer, ca_bundle: &str) -> anyhow::Result<Client> {
        let key = (peer, ca_bundle.to_owned());
        if let Some(client) = self.clients.lock().get(&key) {
            return Ok(client.clone());
        }
        let connector = Connector::new(key.0.clone(), trust::tls(ca_bundle)?, self.made_up);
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

async fn post(client: &Client, url: &str, body: &Value) -> anyhow::Result<Value> {
    let request = http::Request::post(url)
        .header(CONTENT_TYPE, "application/json")
        .header(ACCEPT, "application/json")
        .header(USER_AGENT, "coracle-apiserver")
        .body(serde_json::to_vec(body)?.into())?;
    // The client's own message says only in which phase it failed.
    let reply = client.request(request).await.map_err(|error| {
        let causes = anyhow::Chain::new(error.source().unwrap_or(&error)).map(ToString::to_string);
        anyhow!(causes.collect::<Vec<_>>().join(": "))
    })?;
    let status = reply.status();
    let bytes = crate::limits::read_whole(reply.into_body(), MAX_REPLY_BYTES).await;
    let bytes = bytes.map_err(anyhow::Error::from_boxed).context("cannot read the answer")?;
    let start = || String::from_utf8_lossy(&bytes).trim().chars().take(QUOTED_CHARACTERS).collect::<String>();
    ensure!(status.is_success(), "the webhook answered {status}: {:?}", start());
    serde_json::from_slice(&bytes).with_context(|| format!("the answer {:?} is not JSON", start()))
}
