//! The programs of one node.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context as _;
use coracle_agent::lifecycle::{ContainerKind, pod_containers};
use coracle_agent::pod_certificates::PodCertificates;
use coracle_agent::runtime::{
    ClusterInfo, ExecProcess, LogStream, NodeContext, ProgramRuntime, ProgramStatus, Rejection, RuntimeFuture,
    StreamTarget, StreamingRuntime, Usage,
};
use coracle_api::Time;
use coracle_client::{Backoff, Context, EventRecorder, Informer, Subscription, WorkQueue};
use coracle_containers::pod_context::NodeHandle;
use coracle_containers::pod_spec::PodSpec;
use coracle_containers::volumes;
use coracle_objects::pod::{self, RestartPolicy};
use coracle_objects::{Node, Pod};
use coracle_proto::v1::{ExecSession, LogSession};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::container::Container;
use crate::launch::{self, LaunchInputs};
use crate::run::Run;
use crate::sandbox::{Sandbox, SandboxInputs};
use crate::settings::Settings;
use crate::{mapping, streaming, usage};

/// How long a start waits for the sources of its volumes. A new namespace gets `kube-root-ca.crt` only after a moment,
/// and a failed start would back off for ten seconds.
const VOLUME_TIMEOUT: Duration = Duration::from_secs(2);

/// What the runtime keeps for a pod that has started a program. Dropping it kills the pod's programs.
#[derive(Default)]
struct PodPrograms {
    /// The latest instance of each container, and the one before it for `kubectl logs --previous`, oldest first.
    containers: Vec<(Arc<Container>, AbortOnDropHandle<()>)>,
    /// The sandbox and the task that updates its volumes. This is `None` once the pod has finished.
    sandbox: Option<(Arc<Sandbox>, AbortOnDropHandle<()>)>,
}

pub(crate) struct ExecRuntime {
    settings: Arc<Settings>,
    cluster: Arc<ClusterInfo>,
    context: Context,
    recorder: EventRecorder,
    nodes: Informer<Node>,
    pod_certificates: PodCertificates,
    node_ip: IpAddr,
    sync_queue: OnceLock<WorkQueue>,
    /// By the pod's uid.
    pods: Arc<Mutex<HashMap<String, PodPrograms>>>,
    _pod_subscription: Subscription,
}

impl ExecRuntime {
    pub(crate) fn new(
        settings: Arc<Settings>,
        cluster: Arc<ClusterInfo>,
        node: NodeContext<'_>,
        node_ip: IpAddr,
    ) -> Self {
        let pods = Arc::<Mutex<HashMap<String, PodPrograms>>>::default();
        let weak_pods = Arc::downgrade(&pods);
        // The agent is done with a pod once it has finished, so this is what drops its logs.
        let _pod_subscription = node.pods.on_change_without_replay(move |before, after| {
            let deleted = before.filter(|before| after.is_none_or(|after| after.metadata.uid != before.metadata.uid));
            if let Some((pod, pods)) = deleted.zip(weak_pods.upgrade()) {
                pods.lock().retain(|uid, programs| *uid != pod.metadata.uid || programs.sandbox.is_some());
            }
        });
        Self {
            settings,
            cluster,
            context: node.context.clone(),
            recorder: node.context.recorder("kubelet", node.node_name),
            nodes: node.nodes,
            pod_certificates: node.pod_certificates,
            node_ip,
            sync_queue: OnceLock::new(),
            pods,
            _pod_subscription,
        }
    }

    fn sandbox(&self, uid: &str) -> Option<Arc<Sandbox>> {
        Some(self.pods.lock().get(uid)?.sandbox.as_ref()?.0.clone())
    }

    fn containers(&self, uid: &str) -> Vec<Arc<Container>> {
        let pods = self.pods.lock();
        pods.get(uid).iter().flat_map(|pod| &pod.containers).map(|(container, _)| container.clone()).collect()
    }

    fn container(&self, uid: &str, id: &str) -> Option<Arc<Container>> {
        self.containers(uid).into_iter().find(|container| container.id == id)
    }

    fn target(&self, target: StreamTarget<'_>) -> Result<Arc<Container>, Rejection> {
        let found = self.container(&target.pod.metadata.uid, target.instance_id);
        found.ok_or_else(|| Rejection(format!("the node no longer has that run of container {:?}", target.container)))
    }

    fn running(&self, target: StreamTarget<'_>) -> anyhow::Result<Arc<Run>> {
        self.target(target)?.run().with_context(|| format!("container not found ({:?})", target.container))
    }

    async fn create_sandbox(&self, pod: &Pod, mut pod_spec: PodSpec, ip: IpAddr) -> anyhow::Result<Arc<Sandbox>> {
        // The volumes of simulated containers need no files.
        let is_mapped =
            |name: &str| pod_containers(pod).any(|each| each.spec.name == name && self.runs(&each.spec.image));
        // A sandbox is first made for an ephemeral container if that is the pod's only program.
        pod_spec.containers.append(&mut pod_spec.ephemeral_containers);
        let specs = pod_spec.init_containers.iter_mut().chain(&mut pod_spec.containers);
        specs.filter(|spec| !is_mapped(&spec.name)).for_each(|spec| spec.volume_mounts.clear());
        let node = NodeHandle {
            client: self.context.client.clone(),
            clock: self.context.clock.clone(),
            profile: self.context.profile,
            recorder: self.recorder.clone(),
            nodes: self.nodes.clone(),
            pod_certificates: self.pod_certificates.clone(),
            ip: self.node_ip,
            sync_queue: self.sync_queue.get().context("the node runs no pods yet")?.clone(),
        };
        let Self { settings, cluster, context, .. } = self;
        let sandbox =
            Arc::new(Sandbox::create(SandboxInputs { settings, cluster, context, node, pod, pod_spec, ip }).await?);
        let volume_sync = AbortOnDropHandle::new(tokio::spawn(volumes::keep_in_sync(sandbox.clone())));
        self.pods.lock().entry(pod.metadata.uid.clone()).or_default().sandbox = Some((sandbox.clone(), volume_sync));
        Ok(sandbox)
    }

    async fn start_instance(&self, pod: &Pod, container: &pod::Container, ip: IpAddr, id: &str) -> anyhow::Result<()> {
        let uid = &pod.metadata.uid;
        let mapping = mapping::find(&self.settings.mappings, &container.image).context("the image is not mapped")?;
        // An instance that was ordered to exit may still hold its ports.
        for earlier in self.containers(uid).iter().filter(|earlier| earlier.name == container.name) {
            earlier.killed.cancel();
            earlier.ended.cancelled().await;
        }
        let pod_spec = PodSpec::fetch(&self.context.client, pod).await?;
        let sandbox = match self.sandbox(uid) {
            Some(sandbox) => sandbox,
            None => self.create_sandbox(pod, pod_spec.clone(), ip).await?,
        };
        let ephemeral = pod_spec.ephemeral_containers.iter().find(|spec| spec.name == container.name);
        let spec = ephemeral.map_or_else(|| pod_spec.container(&container.name), Ok)?;
        launch::check_volumes(&sandbox, spec)?;
        write_volumes(&sandbox).await?;
        let inputs = LaunchInputs {
            sandbox: &sandbox,
            cluster: &self.cluster,
            services: &self.context.informers.of(),
            pod,
            spec,
            program: &mapping.command,
            default_dir: &self.settings.working_dir,
        };
        let launch = inputs.prepare().await?;

        let is_long_running = container.restart_policy.unwrap_or(pod.spec.restart_policy) == RestartPolicy::Always
            && pod_containers(pod).any(|each| each.spec.name == container.name && each.kind == ContainerKind::Regular);
        let gate = self.settings.gate.clone().filter(|_| is_long_running);
        let instance = Arc::new(Container::new(&container.name, id));
        let may_be_held = gate.is_some();
        let task = AbortOnDropHandle::new(tokio::spawn(instance.clone().supervise(sandbox, launch, gate)));
        self.add_instance(uid, instance.clone(), task);
        // A client that sees the container running may attach to it at once.
        if !may_be_held {
            instance.launched.cancelled().await;
        }
        Ok(())
    }

    /// Records a container's new instance, and forgets all but the last of its earlier ones.
    fn add_instance(&self, uid: &str, instance: Arc<Container>, task: AbortOnDropHandle<()>) {
        let mut pods = self.pods.lock();
        let containers = &mut pods.entry(uid.to_owned()).or_default().containers;
        let previous = containers.extract_if(.., |(other, _)| other.name == instance.name).last();
        containers.extend(previous.into_iter().chain([(instance, task)]));
    }
}

async fn write_volumes(sandbox: &Sandbox) -> anyhow::Result<()> {
    let deadline = Instant::now() + VOLUME_TIMEOUT;
    let mut backoff = Backoff::default();
    loop {
        match volumes::sync(sandbox).await {
            Err(_) if Instant::now() < deadline => backoff.wait().await,
            result => return result,
        }
    }
}

impl ProgramRuntime for ExecRuntime {
    fn set_sync_queue(&self, queue: WorkQueue) {
        self.sync_queue.get_or_init(|| queue);
    }

    fn runs(&self, image: &str) -> bool {
        mapping::find(&self.settings.mappings, image).is_some()
    }

    fn start<'a>(&'a self, pod: &'a Pod, container: &'a pod::Container, ip: IpAddr, id: &'a str) -> RuntimeFuture<'a> {
        Box::pin(self.start_instance(pod, container, ip, id))
    }

    fn status(&self, pod: &Pod, id: &str) -> Option<ProgramStatus> {
        self.sandbox(&pod.metadata.uid)?.context.update_pod(pod);
        Some(self.container(&pod.metadata.uid, id)?.status())
    }

    fn stop(&self, uid: &str, id: &str, kill_at: Time) {
        if let Some(container) = self.container(uid, id) {
            container.kill_at.send_replace(Some(kill_at));
        }
    }

    fn kill(&self, uid: &str, id: &str) {
        if let Some(container) = self.container(uid, id) {
            container.killed.cancel();
        }
    }

    fn has_sandbox(&self, uid: &str) -> bool {
        self.sandbox(uid).is_some()
    }

    fn stop_sandbox<'a>(&'a self, uid: &'a str, keeps_logs: bool) -> RuntimeFuture<'a> {
        Box::pin(async move {
            for container in self.containers(uid) {
                container.killed.cancel();
                container.ended.cancelled().await;
            }
            let sandbox = self.pods.lock().get_mut(uid).and_then(|pod| pod.sandbox.take());
            if !keeps_logs {
                self.pods.lock().remove(uid);
            }
            if let Some((sandbox, volume_sync)) = sandbox {
                drop(volume_sync);
                sandbox.holder.helper.close().await;
            }
            Ok(())
        })
    }
}

impl StreamingRuntime for ExecRuntime {
    fn container_logs<'a>(
        &'a self,
        target: StreamTarget<'a>,
        options: &'a LogSession,
    ) -> RuntimeFuture<'a, LogStream<'a>> {
        Box::pin(async move { Ok(self.target(target)?.log.read(*options).map(Ok).boxed()) })
    }

    fn check_supported(&self, _: &str) -> Result<(), Rejection> {
        Ok(())
    }

    fn exec<'a>(&'a self, target: StreamTarget<'a>, command: &'a ExecSession) -> RuntimeFuture<'a, ExecProcess<'a>> {
        Box::pin(async move { streaming::exec(&*self.running(target)?, command).await })
    }

    fn attach<'a>(&'a self, target: StreamTarget<'a>, options: &'a ExecSession) -> RuntimeFuture<'a, ExecProcess<'a>> {
        Box::pin(async move { Ok(streaming::attach(&*self.running(target)?, options)?) })
    }

    fn usage<'a>(&'a self, target: StreamTarget<'a>) -> RuntimeFuture<'a, Usage> {
        Box::pin(async move {
            let root = self.running(target)?.init.pid;
            usage::measure(root).await
        })
    }

    fn port_forward<'a>(&'a self, pod: &'a Pod, port: u16) -> RuntimeFuture<'a, ExecProcess<'a>> {
        Box::pin(async move {
            let sandbox = self.sandbox(&pod.metadata.uid).context("the pod is not running")?;
            let stream =
                sandbox.connect(port).await.with_context(|| format!("cannot connect to port {port} of the pod"))?;
            Ok(streaming::forward(stream))
        })
    }
}
