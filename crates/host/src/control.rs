//! The gRPC service `coracle.v1.ClusterControl`, by which tests control the clock, the machines and the containers.

use std::sync::{Arc, Weak};
use std::time::Duration;

use coracle_agent::PodRule;
use coracle_api::ObjectKey;
use coracle_api::selector::LabelSelector;
use coracle_client::{Client, InformerFactory};
use coracle_proto::v1::cluster_control_server::ClusterControl;
use coracle_proto::v1::*;
use coracle_scheduler::{Explanation, Verdict};
use coracle_server_controls::Controls;
use futures::stream::BoxStream;
use tonic::{Request, Response, Result, Status, Streaming};

use crate::container_commands;
use crate::errors::internal;
use crate::machines::Machines;
use crate::timekeeper::Timekeeper;

/// How long there must be no writes for `Settle` to return, unless the request says otherwise.
const DEFAULT_QUIET_MILLISECONDS: u64 = 250;
/// How long `Settle` waits at most, unless the request says otherwise.
const DEFAULT_TIMEOUT_MILLISECONDS: u64 = 10_000;
/// How long `AddNode` waits for the new node to be able to run pods.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(30);

/// The parts of a running cluster that the controls act on.
pub(crate) struct RunningCluster {
    pub(crate) controls: Arc<Controls>,
    pub(crate) timekeeper: Timekeeper,
    /// This is `None` in a cluster that runs no scheduler and no node controller.
    pub(crate) machines: Option<Machines>,
    /// A client that may read everything, for `ExplainPod`.
    pub(crate) reader: Client,
    pub(crate) scheduler: coracle_scheduler::Config,
    pub(crate) profile: coracle_api::Profile,
}

/// The service. Its reference is weak because the cluster owns the server and the server owns this service. A strong
/// one would keep both alive for ever.
pub(crate) struct ControlService(pub(crate) Weak<RunningCluster>);

impl ControlService {
    fn cluster(&self) -> Result<Arc<RunningCluster>> {
        self.0.upgrade().ok_or_else(|| Status::unavailable("the cluster is stopping"))
    }

    /// Waits until the caches are up to date, changes the machines, and returns once the components have reacted.
    async fn change_machines<T>(&self, change: impl FnOnce(&Machines) -> Result<T>) -> Result<Response<T>> {
        let cluster = self.cluster()?;
        cluster.timekeeper.wait_for_idle().await?;
        let machines = cluster.machines()?;
        let response = change(machines)?;
        machines.save().await.map_err(internal)?;
        cluster.timekeeper.wait_for_idle().await?;
        Ok(Response::new(response))
    }
}

impl RunningCluster {
    /// Returns a message for each fault, pod rule and annotation that has had no effect.
    pub(crate) fn mistakes(&self) -> Vec<String> {
        self.controls.unmatched_faults().into_iter().chain(self.machines.iter().flat_map(Machines::mistakes)).collect()
    }

    fn machines(&self) -> Result<&Machines> {
        self.machines.as_ref().ok_or_else(|| Status::failed_precondition("this cluster runs no simulated nodes"))
    }
}

fn pod_key(namespace: &str, name: &str) -> ObjectKey {
    ObjectKey::new(if namespace.is_empty() { "default" } else { namespace }, name)
}

fn pod_not_found(key: &ObjectKey) -> Status {
    Status::not_found(format!("there is no pod {:?} in the namespace {:?}", key.name, key.namespace))
}

/// Describes a rule as it is written on the command line, such as `--image="postgres" ready="false"`.
fn describe_rule(rule: &AddPodRuleRequest) -> String {
    let options = [("--image", &rule.image), ("--selector", &rule.label_selector), ("--container", &rule.container)];
    let given = options.into_iter().filter(|(_, value)| !value.is_empty());
    let words = given.chain(rule.settings.iter().map(|(setting, value)| (setting.as_str(), value)));
    Vec::from_iter(words.map(|(name, value)| format!("{name}={value:?}"))).join(" ")
}

#[tonic::async_trait]
impl ClusterControl for ControlService {
    type FollowClockStream = BoxStream<'static, Result<FollowClockResponse>>;

    async fn get_clock(&self, _: Request<GetClockRequest>) -> Result<Response<GetClockResponse>> {
        Ok(Response::new(GetClockResponse { time: self.cluster()?.timekeeper.clock.now().micros() }))
    }

    async fn advance_clock(&self, request: Request<AdvanceClockRequest>) -> Result<Response<AdvanceClockResponse>> {
        let timekeeper = &self.cluster()?.timekeeper;
        timekeeper.advance(Duration::from_millis(request.get_ref().milliseconds)).await?;
        Ok(Response::new(AdvanceClockResponse { time: timekeeper.clock.now().micros() }))
    }

    async fn follow_clock(
        &self,
        request: Request<Streaming<FollowClockRequest>>,
    ) -> Result<Response<Self::FollowClockStream>> {
        let timekeeper = &self.cluster()?.timekeeper;
        Ok(Response::new(timekeeper.followers.add(request.into_inner(), timekeeper.stopping.clone())))
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Result<Response<SettleResponse>> {
        let window = Duration::from_millis(request.get_ref().quiet_milliseconds.unwrap_or(DEFAULT_QUIET_MILLISECONDS));
        let limit =
            Duration::from_millis(request.get_ref().timeout_milliseconds.unwrap_or(DEFAULT_TIMEOUT_MILLISECONDS));
        self.cluster()?.timekeeper.settle(window, limit).await?;
        Ok(Response::new(SettleResponse {}))
    }

    async fn add_node(&self, request: Request<AddNodeRequest>) -> Result<Response<AddNodeResponse>> {
        let cluster = self.cluster()?;
        let name = request.get_ref().name.clone();
        let added =
            self.change_machines(|machines| machines.add(request.into_inner()).map(|()| AddNodeResponse {})).await?;
        let timed_out =
            |_| Status::deadline_exceeded(format!("the node {name:?} cannot take pods yet: see its events"));
        let ready = cluster.machines()?.wait_until_ready(&name);
        let ready = tokio::time::timeout(REGISTRATION_TIMEOUT, ready).await.map_err(timed_out)?;
        cluster.machines()?.save().await.map_err(internal)?;
        ready.map(|()| added).map_err(Status::invalid_argument)
    }

    async fn change_nodes(&self, request: Request<ChangeNodesRequest>) -> Result<Response<ChangeNodesResponse>> {
        let request = request.get_ref();
        let target = request.target.as_ref().ok_or_else(|| Status::invalid_argument("node or zone is required"))?;
        self.change_machines(|machines| machines.change(target, request.change()).map(|()| ChangeNodesResponse {}))
            .await
    }

    async fn change_container(
        &self,
        request: Request<ChangeContainerRequest>,
    ) -> Result<Response<ChangeContainerResponse>> {
        let request = request.get_ref();
        let key = pod_key(&request.namespace, &request.pod);
        self.change_machines(|machines| {
            let pod = machines.pods.get(&key).ok_or_else(|| pod_not_found(&key))?;
            container_commands::send(machines, &pod, request).map(|()| ChangeContainerResponse {})
        })
        .await
    }

    async fn add_pod_rule(&self, request: Request<AddPodRuleRequest>) -> Result<Response<AddPodRuleResponse>> {
        let description = (!request.get_ref().allow_unmatched).then(|| describe_rule(request.get_ref()));
        let AddPodRuleRequest { image, label_selector, container, settings, .. } = request.into_inner();
        let labels = label_selector.parse::<LabelSelector>();
        let labels = labels
            .map_err(|problem| Status::invalid_argument(format!("the selector {label_selector:?}: {problem}")))?;
        let rule = PodRule::new(image, labels, container, settings).map_err(Status::invalid_argument)?;
        self.change_machines(|machines| machines.add_rule(rule, description).map(|()| AddPodRuleResponse {})).await
    }

    async fn clear_pod_rules(&self, _: Request<ClearPodRulesRequest>) -> Result<Response<ClearPodRulesResponse>> {
        self.change_machines(|machines| Ok(ClearPodRulesResponse { unmatched: machines.clear_rules() })).await
    }

    async fn verify(&self, _: Request<VerifyRequest>) -> Result<Response<VerifyResponse>> {
        let cluster = self.cluster()?;
        cluster.timekeeper.wait_for_idle().await?;
        Ok(Response::new(VerifyResponse { mistakes: cluster.mistakes() }))
    }

    async fn explain_pod(&self, request: Request<ExplainPodRequest>) -> Result<Response<ExplainPodResponse>> {
        let cluster = self.cluster()?;
        let key = pod_key(&request.get_ref().namespace, &request.get_ref().pod);
        cluster.timekeeper.wait_for_idle().await?;
        let informers = InformerFactory::new(cluster.reader.clone());
        let explanation = coracle_scheduler::explain(&informers, &cluster.scheduler, cluster.profile, &key).await;
        let Explanation { node, summary, verdicts } = explanation.ok_or_else(|| pod_not_found(&key))?;
        let nodes =
            verdicts.into_iter().map(|Verdict { node, refusals, scores }| NodeVerdict { node, refusals, scores });
        Ok(Response::new(ExplainPodResponse { node: node.unwrap_or_default(), summary, nodes: nodes.collect() }))
    }
}
