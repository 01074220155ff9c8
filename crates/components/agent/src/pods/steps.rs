//! Carries out the steps that a pod's life cycle calls for, and records their events.

use std::net::IpAddr;
use std::time::Duration;

use coracle_api::{Result, Status, Time};
use coracle_objects::{ObjectReference, Pod, Resource};

use super::inputs::{self, Input, Watches};
use super::{Admitted, Pods};
use crate::lifecycle::{Member, Situation, Step, members};
use crate::runtime::{Pull, Refusal, Run, Sandbox};

const CONFIG_ERROR: &str = "CreateContainerConfigError";
const SANDBOX_RETRY: Duration = Duration::from_secs(10);

/// One look at one pod.
struct Look<'a> {
    pods: &'a Pods<'a>,
    pod: &'a Pod,
    admitted: &'a mut Admitted,
    warnings: Vec<String>,
    lacks_input: bool,
    made_sandbox: bool,
}

/// Takes steps until none is left. Returns the sandbox as it is then, and the time.
pub(super) async fn take_all(pods: &Pods<'_>, pod: &Pod, admitted: &mut Admitted) -> Result<(Option<Sandbox>, Time)> {
    let agent = pods.agent;
    admitted.history.lift_holds(agent.clock.now());
    let mut look = Look { pods, pod, admitted, warnings: Vec::new(), lacks_input: false, made_sandbox: false };
    for complaint in agent.runtime.complaints(pod) {
        look.warn_once(pod.reference(), "InvalidAnnotation", complaint, "");
    }
    loop {
        let sandbox = agent.runtime.inspect(pod).await.map_err(Status::internal)?;
        let now = agent.clock.now();
        let situation = Situation { pod, sandbox: sandbox.as_ref(), history: &look.admitted.history, now };
        let steps = situation.steps();
        if steps.is_empty() {
            let expired = situation.is_expired();
            let backing_off: Vec<_> =
                situation.backing_off().into_iter().map(|(it, run)| (it, run.id.clone())).collect();
            look.conclude(expired, backing_off);
            return Ok((sandbox, now));
        }
        for step in steps {
            let last = |member: Member| sandbox.as_ref().and_then(|sandbox| sandbox.run(&member.spec.name));
            match step {
                Step::CreateSandbox => look.create_sandbox().await?,
                Step::Start(member) => look.start(member, last(member)).await?,
                Step::Stop { member, kill_at } => look.stop(member, last(member), kill_at).await?,
            }
        }
        // A simulated step never waits, so a long chain of init containers would hog the thread.
        tokio::task::coop::consume_budget().await;
    }
}

impl Look<'_> {
    fn tell(&self, member: Member, reason: &str, message: String) {
        self.pods.agent.recorder.normal(member.reference(self.pod), reason, message);
    }

    /// Warns unless the last look did, with the same message and `occasion`.
    fn warn_once(&mut self, subject: ObjectReference, reason: &str, message: String, occasion: &str) {
        let warning = format!("{occasion}{message}");
        if !self.admitted.warned.contains(&warning) {
            self.pods.agent.recorder.warning(subject, reason, message);
        }
        self.warnings.push(warning);
    }

    fn conclude(mut self, expired: bool, backing_off: Vec<(Member, String)>) {
        if expired {
            self.warn_once(self.pod.reference(), "DeadlineExceeded", Situation::EXPIRED.to_owned(), "");
        }
        for (member, run) in backing_off {
            let (name, pod) = (&member.spec.name, &self.pod.metadata.name);
            let message = format!("Back-off restarting failed container {name} in pod {pod}");
            self.warn_once(member.reference(self.pod), "BackOff", message, &run);
        }
        if !self.lacks_input {
            self.admitted.watches = Watches::default();
        }
        self.admitted.warned = self.warnings;
    }

    async fn first_lack(&mut self, inputs: Vec<Input>) -> Result<Option<String>> {
        let Pods { agent, queue, .. } = self.pods;
        let lack = self.admitted.watches.first_lack(&agent.client, queue, self.pod, inputs).await?;
        self.lacks_input |= lack.is_some();
        Ok(lack)
    }

    async fn create_sandbox(&mut self) -> Result<()> {
        let (agent, pod) = (self.pods.agent, self.pod);
        for volume in &pod.spec.volumes {
            if let Some(lack) = self.first_lack(inputs::of_volume(pod, volume)).await? {
                let message = format!("MountVolume.SetUp failed for volume {:?} : {lack}", volume.name);
                self.warn_once(pod.reference(), "FailedMount", message, "");
                // The watch on what is missing brings the next look.
                self.admitted.history.sandbox_retry = Some(Time::default());
                return Ok(());
            }
        }
        let is_second = std::mem::replace(&mut self.made_sandbox, true);
        let created = async {
            anyhow::ensure!(!is_second, "it stopped as soon as it had started");
            agent.runtime.create_sandbox(pod, self.address()?).await
        };
        if let Err(error) = created.await {
            if let Some(refusal) = error.downcast_ref::<Refusal>() {
                members(pod).for_each(|member| self.hold(member, CONFIG_ERROR, &refusal.to_string(), false));
                self.admitted.history.sandbox_retry = Some(Time::default());
                return Ok(());
            }
            let message = format!("Failed to create pod sandbox: {error:#}");
            self.warn_once(pod.reference(), "FailedCreatePodSandBox", message, "");
            self.admitted.history.sandbox_retry = Some(agent.clock.now() + SANDBOX_RETRY);
        }
        Ok(())
    }

    fn address(&self) -> anyhow::Result<IpAddr> {
        let agent = self.pods.agent;
        if self.pod.spec.host_network {
            return Ok(agent.machine.internal_ip);
        }
        let Some(subnet) = agent.node().and_then(|node| node.spec.pod_cidr.parse().ok()) else {
            anyhow::bail!("the node has no IPv4 pod subnet; the node controller assigns one");
        };
        let assigned = self.pods.ledger.lock().assign_address(&self.pod.metadata.uid, subnet);
        assigned.ok_or_else(|| anyhow::anyhow!("no IP address is left in {subnet}"))
    }

    async fn start(&mut self, member: Member<'_>, last: Option<&Run>) -> Result<()> {
        let (runtime, container) = (&self.pods.agent.runtime, member.spec);
        if let Some(lack) = self.first_lack(inputs::of_container(container)).await? {
            self.hold(member, CONFIG_ERROR, &lack, false);
            return Ok(());
        }
        let image = &container.image;
        match self.fetch_image(member).await {
            Ok(Some(Pull::Underway)) => self.admitted.history.pulling(container),
            Ok(None) => {
                let message = format!("Container image {image:?} is not present with pull policy of Never");
                self.hold(member, "ErrImageNeverPull", &message, true);
            }
            Err(error) => {
                self.hold(member, "ErrImagePull", &format!("Failed to pull image {image:?}: {error:#}"), true)
            }
            Ok(Some(Pull::Done)) => match runtime.start(self.pod, container).await {
                Err(error) => {
                    let reason = if error.is::<Refusal>() { CONFIG_ERROR } else { "RunContainerError" };
                    self.hold(member, reason, &format!("{error:#}"), true);
                }
                Ok(()) => {
                    self.tell(member, "Created", format!("Created container: {}", container.name));
                    self.tell(member, "Started", format!("Started container {}", container.name));
                    self.admitted.history.started(container, last);
                }
            },
        }
        Ok(())
    }

    fn hold(&mut self, member: Member, reason: &'static str, message: &str, back_off: bool) {
        let agent = self.pods.agent;
        if self.admitted.history.failed(member.spec, (reason, message), back_off, agent.clock.now()) {
            agent.recorder.warning(member.reference(self.pod), "Failed", format!("Error: {message}"));
        }
    }

    /// `None` if the image is missing and may not be pulled.
    async fn fetch_image(&mut self, member: Member<'_>) -> anyhow::Result<Option<Pull>> {
        let (runtime, container) = (&self.pods.agent.runtime, member.spec);
        let (image, policy) = (&container.image, &container.image_pull_policy);
        if !self.admitted.history.take_pull(container) {
            if policy != "Always" && runtime.has_image(container).await? {
                self.tell(member, "Pulled", format!("Container image {image:?} already present on machine"));
                return Ok(Some(Pull::Done));
            }
            if policy == "Never" {
                return Ok(None);
            }
            self.tell(member, "Pulling", format!("Pulling image {image:?}"));
        }
        let pull = runtime.pull(self.pod, container).await?;
        if pull == Pull::Done {
            self.tell(member, "Pulled", format!("Successfully pulled image {image:?}"));
        }
        Ok(Some(pull))
    }

    async fn stop(&self, member: Member<'_>, run: Option<&Run>, kill_at: Time) -> Result<()> {
        let name = &member.spec.name;
        match run.filter(|run| run.kill_at.is_none()) {
            Some(run) if run.image != member.spec.image && self.pod.is_active() => {
                self.tell(member, "Killing", format!("Container {name} definition changed, will be restarted"));
            }
            Some(_) => self.tell(member, "Killing", format!("Stopping container {name}")),
            None => {}
        }
        self.pods.agent.runtime.stop(self.pod, member.spec, kill_at).await.map_err(Status::internal)
    }
}
