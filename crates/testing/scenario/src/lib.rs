//! The plumbing of this workspace's own tests: a real API server in memory, driven over REST. Anything
//! unexpected panics. Internal: see `docs/stability.md`.
#![doc(hidden)]
#![expect(clippy::unwrap_used, reason = "only tests use this crate")]

mod call;

use std::time::Duration;

pub use call::{Answer, Call, Events};
use coracle_api::Clock;
use coracle_apiserver::{Config, Identity, Server};
use coracle_client::{Client, Context, Informers, Transport};
use serde_json::{Value, json};

/// How long a wait may take on a busy machine before the test fails.
const PATIENCE: Duration = Duration::from_secs(60);

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const NODES: &str = "/api/v1/nodes";

pub struct Scenario {
    pub server: Server,
    /// Follows the system's time, plus whatever the test advances.
    pub clock: Clock,
    informers: Informers,
}

/// A pod with one container. `spec` adds to its spec, or replaces parts of it.
pub fn pod(name: &str, spec: Value) -> Value {
    let mut pod = json!({"metadata": {"name": name}, "spec": spec});
    if pod["spec"]["containers"].is_null() {
        pod["spec"]["containers"] = json!([{"name": "app", "image": "app:1"}]);
    }
    pod
}

/// The names of a list's items.
pub fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
}

/// The members of a JSON list, and none for anything else.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Null if the object has no condition of this type.
pub fn condition<'a>(object: &'a Value, r#type: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|each| each["type"] == r#type).unwrap_or(&Value::Null)
}

pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

/// Asks until `probe` gives something, and returns that.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let (real, began) = (Clock::system(), std::time::Instant::now());
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "never happened: {what}");
        real.sleep(Duration::from_millis(5)).await;
    }
}

fn transport(server: &Server, identity: Identity) -> Transport {
    Transport::direct(server.front(), &server.kubeconfig(identity).token).unwrap()
}

impl Scenario {
    /// A server without service-account admission, so that pods need no controller.
    pub async fn start() -> Self {
        Self::with(|config| config.disable_admission_plugins.push("ServiceAccount".to_owned())).await
    }

    pub async fn with(configure: impl FnOnce(&mut Config)) -> Self {
        let (mut config, clock) = (Config::ephemeral(), Clock::system());
        configure(&mut config);
        let server = Server::start_with_clock(config, clock.clone()).await.unwrap();
        let informers = Informers::new(Client::new(transport(&server, Identity::Informers), "test"));
        Self { server, clock, informers }
    }

    /// For a gRPC client.
    pub fn transport(&self, identity: Identity) -> Transport {
        transport(&self.server, identity)
    }

    /// What a component runs with.
    pub fn context(&self, identity: Identity) -> Context {
        let client = Client::new(self.transport(identity), identity.name());
        Context { client, informers: self.informers.clone(), clock: self.clock.clone() }
    }

    /// A REST request as the administrator, whose answer is the test's to judge.
    pub fn call(&self, method: &str, path: &str) -> Call {
        Call::new(self.server.front(), method, path).token(&self.server.kubeconfig(Identity::Admin).token)
    }

    /// Null if there is no such object.
    pub async fn get(&self, path: &str) -> Value {
        let answer = self.call("GET", path).send().await;
        if answer.code == 404 { Value::Null } else { answer.success() }
    }

    pub async fn create(&self, path: &str, object: Value) -> Value {
        self.call("POST", path).json(&object).send().await.success()
    }

    /// A merge patch.
    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.call("PATCH", path).body("application/merge-patch+json", patch.to_string()).send().await.success()
    }

    pub async fn delete(&self, path: &str) -> Value {
        self.call("DELETE", path).send().await.success()
    }

    /// Waits until the object or list at `path`, which is null while there is none, satisfies `holds`.
    pub async fn until(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let began = std::time::Instant::now();
        eventually(path, async || {
            let seen = self.get(path).await;
            assert!(holds(&seen) || began.elapsed() < PATIENCE / 2, "{path} never came right: {seen:#}");
            holds(&seen).then_some(seen)
        })
        .await
    }
}
