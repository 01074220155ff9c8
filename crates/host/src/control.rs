//! `coracle.v1.ClusterControl`.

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
use tonic::{Request, Response, Result, Status};

use super::machines::Machines;
use super::timekeeper::Timekeeper;
use super::{containers, internal};

const QUIET_MILLISECONDS: u64 = 250;
const TIMEOUT_MILLISECONDS: u64 = 10_000;
const REGISTRATION: Duration = Duration::from_secs(30);

/// What the controls act on.
pub(super) struct Parts {
    pub(super) controls: Arc<Controls>,
    pub(super) time: Timekeeper,
    /// `None` where no scheduler and no node controller run.
    pub(super) machines: Option<Machines>,
    pub(super) reader: Client,
    pub(super) scheduler: coracle_scheduler::Config,
}

/// The parts hold the server, and the server holds this.
pub(super) struct Control(pub(super) Weak<Parts>);

impl Control {
    fn parts(&self) -> Result<Arc<Parts>> {
        self.0.upgrade().ok_or_else(|| Status::unavailable("the cluster is stopping"))
    }

    /// Acts on caches that are current, and returns once the components have reacted.
    async fn act<T>(&self, act: impl FnOnce(&Machines) -> Result<T>) -> Result<Response<T>> {
        let parts = self.parts()?;
        parts.time.wait_for_idle().await?;
        let machines = parts.machines()?;
        let answer = act(machines)?;
        machines.save().await.map_err(internal)?;
        parts.time.wait_for_idle().await?;
        Ok(Response::new(answer))
    }
}

impl Parts {
    /// A sentence for each fault, pod rule and annotation that has had no effect.
    pub(super) fn mistakes(&self) -> Vec<String> {
        self.controls.unmatched_faults().into_iter().chain(self.machines.iter().flat_map(Machines::mistakes)).collect()
    }

    fn machines(&self) -> Result<&Machines> {
        self.machines.as_ref().ok_or_else(|| Status::failed_precondition("this cluster runs no simulated nodes"))
    }
}

fn pod_key(namespace: &str, name: &str) -> ObjectKey {
    ObjectKey::new(if namespace.is_empty() { "default" } else { namespace }, name)
}

fn no_pod(key: &ObjectKey) -> Status {
    Status::not_found(format!("there is no pod {:?} in the namespace {:?}", key.name, key.namespace))
}

/// As on the command line: `--image="postgres" ready="false"`.
fn describe(rule: &AddPodRuleRequest) -> String {
    let options = [("--image", &rule.image), ("--selector", &rule.label_selector), ("--container", &rule.container)];
    let given = options.into_iter().filter(|(_, value)| !value.is_empty());
    let words = given.chain(rule.settings.iter().map(|(setting, value)| (setting.as_str(), value)));
    Vec::from_iter(words.map(|(name, value)| format!("{name}={value:?}"))).join(" ")
}

#[tonic::async_trait]
impl ClusterControl for Control {
    async fn get_clock(&self, _: Request<GetClockRequest>) -> Result<Response<GetClockResponse>> {
        Ok(Response::new(GetClockResponse { time: self.parts()?.time.clock.now().micros() }))
    }

    async fn advance_clock(&self, call: Request<AdvanceClockRequest>) -> Result<Response<AdvanceClockResponse>> {
        let time = &self.parts()?.time;
        time.advance(Duration::from_millis(call.get_ref().milliseconds)).await?;
        Ok(Response::new(AdvanceClockResponse { time: time.clock.now().micros() }))
    }

    async fn settle(&self, call: Request<SettleRequest>) -> Result<Response<SettleResponse>> {
        let window = Duration::from_millis(call.get_ref().quiet_milliseconds.unwrap_or(QUIET_MILLISECONDS));
        let limit = Duration::from_millis(call.get_ref().timeout_milliseconds.unwrap_or(TIMEOUT_MILLISECONDS));
        self.parts()?.time.settle(window, limit).await?;
        Ok(Response::new(SettleResponse {}))
    }

    async fn add_node(&self, call: Request<AddNodeRequest>) -> Result<Response<AddNodeResponse>> {
        let parts = self.parts()?;
        let name = call.get_ref().name.clone();
        let added = self.act(|machines| machines.add(call.into_inner()).map(|()| AddNodeResponse {})).await?;
        let late = |_| Status::deadline_exceeded(format!("the node {name:?} cannot take pods yet: see its events"));
        let ready = tokio::time::timeout(REGISTRATION, parts.machines()?.ready(&name)).await.map_err(late)?;
        parts.machines()?.save().await.map_err(internal)?;
        ready.map(|()| added).map_err(Status::invalid_argument)
    }

    async fn change_nodes(&self, call: Request<ChangeNodesRequest>) -> Result<Response<ChangeNodesResponse>> {
        let request = call.get_ref();
        let target = request.target.as_ref().ok_or_else(|| Status::invalid_argument("node or zone is required"))?;
        self.act(|machines| machines.change(target, request.change()).map(|()| ChangeNodesResponse {})).await
    }

    async fn change_container(
        &self,
        call: Request<ChangeContainerRequest>,
    ) -> Result<Response<ChangeContainerResponse>> {
        let request = call.get_ref();
        let key = pod_key(&request.namespace, &request.pod);
        self.act(|machines| {
            let pod = machines.pods.get(&key).ok_or_else(|| no_pod(&key))?;
            containers::change(machines, &pod, request).map(|()| ChangeContainerResponse {})
        })
        .await
    }

    async fn add_pod_rule(&self, call: Request<AddPodRuleRequest>) -> Result<Response<AddPodRuleResponse>> {
        let description = (!call.get_ref().allow_unmatched).then(|| describe(call.get_ref()));
        let AddPodRuleRequest { image, label_selector, container, settings, .. } = call.into_inner();
        let labels = label_selector.parse::<LabelSelector>();
        let labels =
            labels.map_err(|why| Status::invalid_argument(format!("the selector {label_selector:?}: {why}")))?;
        let rule = PodRule::new(image, labels, container, settings).map_err(Status::invalid_argument)?;
        self.act(|machines| machines.add_rule(rule, description).map(|()| AddPodRuleResponse {})).await
    }

    async fn clear_pod_rules(&self, _: Request<ClearPodRulesRequest>) -> Result<Response<ClearPodRulesResponse>> {
        self.act(|machines| Ok(ClearPodRulesResponse { unmatched: machines.clear_rules() })).await
    }

    async fn verify(&self, _: Request<VerifyRequest>) -> Result<Response<VerifyResponse>> {
        let parts = self.parts()?;
        parts.time.wait_for_idle().await?;
        Ok(Response::new(VerifyResponse { mistakes: parts.mistakes() }))
    }

    async fn explain_pod(&self, call: Request<ExplainPodRequest>) -> Result<Response<ExplainPodResponse>> {
        let (parts, key) = (self.parts()?, pod_key(&call.get_ref().namespace, &call.get_ref().pod));
        parts.time.wait_for_idle().await?;
        let fresh = InformerFactory::new(parts.reader.clone());
        let explanation = coracle_scheduler::explain(&fresh, &parts.scheduler, &key).await;
        let Explanation { node, summary, verdicts } = explanation.ok_or_else(|| no_pod(&key))?;
        let nodes =
            verdicts.into_iter().map(|Verdict { node, refusals, scores }| NodeVerdict { node, refusals, scores });
        Ok(Response::new(ExplainPodResponse { node: node.unwrap_or_default(), summary, nodes: nodes.collect() }))
    }
}
