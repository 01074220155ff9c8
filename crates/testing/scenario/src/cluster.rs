//! An API server in memory, with the components that a test runs against it.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use coracle_api::Clock;
use coracle_apiserver::{Config, Identity, Server};
use coracle_client::{Client, Context, InformerFactory, Transport};
use coracle_server_controls::{Controls, start_server};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tower::ServiceExt;

use crate::objects::{PODS, name};
use crate::request::HttpService;
use crate::rest_client::RestClient;

/// A real API server in memory. It has every method of [`RestClient`], and dropping it stops its components.
pub struct TestCluster {
    /// The API server.
    pub server: Server,
    /// The test controls, if the configuration has `enable_controls`.
    pub controls: Option<Arc<Controls>>,
    /// The cluster's clock, which follows the system's time plus whatever the test advances.
    pub clock: Clock,
    rest: RestClient,
    informers: InformerFactory,
    components: Mutex<BTreeMap<String, JoinSet<anyhow::Result<()>>>>,
}

impl Deref for TestCluster {
    type Target = RestClient;

    fn deref(&self) -> &RestClient {
        &self.rest
    }
}

fn transport(server: &Server, identity: Identity) -> Transport {
    Transport::direct(server.router(), &server.kubeconfig(identity).token).unwrap()
}

impl TestCluster {
    /// Starts a server without ServiceAccount admission, so that pods can be created while no controller runs.
    pub async fn start() -> Self {
        Self::start_with(|config| config.disable_admission_plugins.push("ServiceAccount".to_owned())).await
    }

    /// Starts a server with the default configuration, as `configure` changes it.
    pub async fn start_with(configure: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::ephemeral();
        // The server uses this only if the test turns `memory` off.
        config.local_storage = Some(Arc::new(coracle_sled::Sled));
        configure(&mut config);
        let clock = Clock::system();
        let controls = config.enable_controls.then(Arc::default);
        let server = start_server(config, clock.clone(), controls.clone(), None).await.unwrap();
        let service = ServiceExt::<http::Request<tonic::body::Body>>::map_err(server.router(), Into::into);
        let rest = RestClient::new(HttpService::new(service), server.kubeconfig(Identity::Admin).token);
        let informers = InformerFactory::new(Client::new(transport(&server, Identity::Informers), "test"));
        Self { server, controls, clock, rest, informers, components: Mutex::default() }
    }

    /// Returns a transport for a gRPC client that calls as `identity`.
    pub fn transport(&self, identity: Identity) -> Transport {
        transport(&self.server, identity)
    }

    /// Returns what a component runs with. All such contexts share the cluster's informers.
    pub fn context(&self, identity: Identity) -> Context {
        let client = Client::new(self.transport(identity), identity.name());
        Context {
            client,
            informers: self.informers.clone(),
            clock: self.clock.clone(),
            profile: self.server.registry().profile(),
        }
    }

    /// Runs a component in the background, under a name by which the test can kill it.
    pub fn spawn_component(&self, name: &str, component: impl Future<Output = anyhow::Result<()>> + Send + 'static) {
        self.components.lock().entry(name.to_owned()).or_default().spawn(component);
    }

    /// Aborts the component wherever it is, as a crash would, and waits until it is gone. Does nothing if none runs.
    pub async fn kill_component(&self, name: &str) {
        let tasks = self.components.lock().remove(name);
        tasks.unwrap_or_default().shutdown().await;
    }

    /// The names of the components that have been spawned and not killed.
    pub fn component_names(&self) -> Vec<String> {
        self.components.lock().keys().cloned().collect()
    }

    /// Reports a pod's phase as an agent would, and makes the pod ready if that is `Running`. A missing pod is ignored,
    /// because a controller may have deleted it meanwhile.
    pub async fn set_pod_phase(&self, name: &str, phase: &str) {
        let ready = if phase == "Running" { "True" } else { "False" };
        let conditions = json!([{"type": "Ready", "status": ready, "lastTransitionTime": self.clock.now()}]);
        let patch = json!({"status": {"phase": phase, "conditions": conditions}});
        let request = self.request("PATCH", &format!("{PODS}/{name}/status"));
        let response = request.body("application/merge-patch+json", patch.to_string()).send().await;
        if response.code != 404 {
            response.success();
        }
    }

    /// Waits until some pod is `Pending`, and returns its name.
    pub async fn wait_for_pending_pod(&self) -> String {
        let is_pending = |pod: &Value| pod["status"]["phase"] == "Pending";
        let pods = self.wait_for_list(PODS, |pods| pods.iter().any(is_pending)).await;
        name(pods.iter().find(|pod| is_pending(pod)).unwrap()).to_owned()
    }

    /// Makes the next `count` pending pods `Running`, one at a time, and returns their names.
    pub async fn start_pods(&self, count: usize) -> Vec<String> {
        let mut names = Vec::new();
        for _ in 0..count {
            let pod = self.wait_for_pending_pod().await;
            self.set_pod_phase(&pod, "Running").await;
            names.push(pod);
        }
        names
    }
}
