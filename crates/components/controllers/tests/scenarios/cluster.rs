//! An API server, the controllers, and the verbs of a scenario. Objects are in the `default` namespace.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, ObjectKey, ResourceId};
use coracle_apiserver::Identity;
use coracle_client::{Client, Context, DeleteOptions, Informer, Informers, Patch, Propagation, Selection, Transport};
use coracle_controllers::Config;
use coracle_objects::{ObjectMeta, Partial, View};
use coracle_scenario::Scenario;
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub(crate) const PODS: ResourceId = ResourceId::of("", "v1", "pods");
pub(crate) const CONFIG_MAPS: ResourceId = ResourceId::of("", "v1", "configmaps");
pub(crate) const DEPLOYMENTS: ResourceId = ResourceId::of("apps", "v1", "deployments");
pub(crate) const REPLICA_SETS: ResourceId = ResourceId::of("apps", "v1", "replicasets");
pub(crate) const JOBS: ResourceId = ResourceId::of("batch", "v1", "jobs");
const PATIENCE: Duration = Duration::from_secs(30);

/// Any object, whole.
pub(crate) struct Json(ObjectMeta, Value);

impl View for Json {
    fn parse(json: &str) -> serde_json::Result<Self> {
        Ok(Self(Partial::parse(json)?.metadata, serde_json::from_str(json)?))
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0
    }
}

pub(crate) struct Cluster {
    pub(crate) scenario: Scenario,
    pub(crate) client: Client,
    pub(crate) clock: Clock,
    pub(crate) namespace: &'static str,
    controllers: JoinSet<anyhow::Result<()>>,
}

pub(crate) fn template(app: &str, restart_policy: &str) -> Value {
    let spec = json!({"containers": [{"name": "app", "image": "first"}], "restartPolicy": restart_policy, "terminationGracePeriodSeconds": 0});
    json!({"metadata": {"labels": {"app": app}}, "spec": spec})
}

/// A Deployment or one of its like, with more fields of its `spec`.
pub(crate) fn workload(name: &str, mut spec: Value) -> Value {
    spec["selector"] = json!({"matchLabels": {"app": name}});
    spec["template"] = template(name, "Always");
    json!({"metadata": {"name": name}, "spec": spec})
}

pub(crate) fn image(image: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": image}]}}}})
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

impl Cluster {
    pub(crate) async fn start() -> Self {
        let mut cluster = Self::without_controllers().await;
        cluster.restart_controllers().await;
        cluster
    }

    pub(crate) async fn without_controllers() -> Self {
        let scenario = Scenario::with(|_| {}).await;
        let Context { client, clock, .. } = scenario.context(Identity::Admin);
        Self { scenario, client, clock, namespace: "default", controllers: JoinSet::new() }
    }

    /// Kills the controllers wherever they are, and starts others that remember nothing.
    pub(crate) async fn restart_controllers(&mut self) {
        self.controllers.shutdown().await;
        // Starting a process takes longer than a write that was already on its way.
        self.create(&CONFIG_MAPS, json!({"metadata": {"generateName": "start-"}})).await;
        self.run_controllers(self.scenario.transport(Identity::Controllers), Config::default()).await;
    }

    pub(crate) async fn run_controllers(&mut self, transport: Transport, config: Config) {
        let client = Client::new(transport, "controllers");
        let context = Context { informers: Informers::new(client.clone()), client, clock: self.clock.clone() };
        self.controllers.spawn(coracle_controllers::run(context.clone(), config.clone(), "pem".to_owned()));
        coracle_controllers::ready(&context, &config).await;
    }

    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(self.namespace, name)
    }

    pub(crate) async fn create(&self, resource: &ResourceId, object: Value) -> Value {
        self.client.create(resource, self.namespace, &object).await.unwrap().value().unwrap()
    }

    pub(crate) async fn patch(&self, resource: &ResourceId, name: &str, patch: Value) {
        self.client.patch(resource, &self.key(name), Patch::merge(patch)).await.unwrap();
    }

    pub(crate) async fn delete(&self, resource: &ResourceId, name: &str, propagation: Propagation) {
        let options = DeleteOptions { propagation: propagation.into(), ..Default::default() };
        self.client.delete(resource, &self.key(name), options).await.unwrap();
    }

    /// Puts a pod in a phase, and makes it ready if that is `Running`. The pod may have gone meanwhile.
    pub(crate) async fn report(&self, pod: &str, phase: &str) {
        let ready = if phase == "Running" { "True" } else { "False" };
        let conditions = json!([{"type": "Ready", "status": ready, "lastTransitionTime": self.clock.now()}]);
        let patch = Patch::merge(json!({"status": {"phase": phase, "conditions": conditions}})).to_status();
        let outcome = self.client.patch(&PODS, &self.key(pod), patch).await;
        assert!(outcome.as_ref().err().is_none_or(|error| error.is_not_found()), "{outcome:?}");
    }

    pub(crate) fn watch<T: View>(&self, resource: &ResourceId) -> Informer<T> {
        let selection = Selection { namespace: self.namespace.to_owned(), ..Default::default() };
        Informer::start(&self.client, resource.clone(), selection)
    }

    /// Waits until the resource's objects pass `test`, and returns them.
    pub(crate) async fn until_all(&self, resource: &ResourceId, test: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        let informer = self.watch::<Json>(resource);
        let values = |objects: Vec<Arc<Json>>| objects.iter().map(|object| object.1.clone()).collect::<Vec<_>>();
        let passed = informer.wait_for(|informer| Some(values(informer.all())).filter(|objects| test(objects)));
        let outcome = tokio::time::timeout(PATIENCE, passed).await;
        outcome.unwrap_or_else(|_| panic!("{resource} stayed at {:#}", Value::from(values(informer.all()))))
    }

    pub(crate) async fn until(&self, resource: &ResourceId, wanted: &str, test: impl Fn(&Value) -> bool) -> Value {
        let passes = |object: &Value| name(object) == wanted && test(object);
        self.until_all(resource, |objects| objects.iter().any(passes)).await.into_iter().find(passes).unwrap()
    }

    pub(crate) async fn until_gone(&self, resource: &ResourceId, gone: &str) {
        self.until_all(resource, |objects| objects.iter().all(|object| name(object) != gone)).await;
    }

    /// The name of a pod that waits to be started.
    pub(crate) async fn pending_pod(&self) -> String {
        let is_pending = |pod: &Value| pod["status"]["phase"] == "Pending";
        let pods = self.until_all(&PODS, |pods| pods.iter().any(is_pending)).await;
        name(pods.iter().find(|pod| is_pending(pod)).unwrap()).to_owned()
    }

    /// Starts the next `count` pods one by one, and returns their names.
    pub(crate) async fn start_pods(&self, count: usize) -> Vec<String> {
        let mut names = Vec::new();
        for _ in 0..count {
            let pod = self.pending_pod().await;
            self.report(&pod, "Running").await;
            names.push(pod);
        }
        names
    }
}
