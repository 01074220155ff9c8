//! What the runtime keeps in memory for a pod that has a sandbox. All of it can be rebuilt from Docker and the API.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use coracle_api::{ObjectKey, Time};
use coracle_objects::pod::{Container, RestartPolicy};
use coracle_objects::{Pod, View};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::container_worker::{Health, Ward};
use crate::downward_api::Facts;
use crate::inspect::{self, Holder, SCHEME};
use crate::node_state::Shared;
use crate::pod_spec::Manifest;
use crate::volumes::Furnished;
use coracle_agent::lifecycle::{grace_seconds, members};
use coracle_agent::runtime::{Pull, Run};

/// A pod in one sandbox, as its background tasks see it.
pub(crate) struct Guest {
    pub(crate) shared: Arc<Shared>,
    pub(crate) key: ObjectKey,
    pub(crate) uid: String,
    pub(crate) manifest: Manifest,
    pub(crate) sandbox: String,
    pub(crate) ip: IpAddr,
    /// Its containers ran before this agent did.
    pub(crate) is_adopted: bool,
    pub(crate) furnished: tokio::sync::Mutex<Furnished>,
    /// Says that the volumes may be out of date.
    pub(crate) stale: Arc<Notify>,
    /// See [`Holder::message_dir`].
    pub(crate) message_dir: Option<String>,
    /// The termination messages that have been read, by the run's ID.
    pub(crate) messages: Mutex<HashMap<String, String>>,
    /// Why the pod is being evicted.
    pub(crate) eviction: OnceLock<String>,
    pod: Mutex<Arc<Pod>>,
}

impl Guest {
    pub(crate) fn new(shared: &Arc<Shared>, pod: &Pod, manifest: Manifest, sandbox: &Holder) -> Self {
        Self {
            shared: shared.clone(),
            key: pod.key(),
            uid: pod.metadata.uid.clone(),
            manifest,
            sandbox: sandbox.id.clone(),
            ip: sandbox.ip,
            is_adopted: false,
            furnished: Default::default(),
            stale: Arc::default(),
            message_dir: sandbox.message_dir.clone(),
            messages: Mutex::default(),
            eviction: OnceLock::new(),
            pod: Mutex::new(Arc::new(pod.clone())),
        }
    }

    pub(crate) fn pod(&self) -> Arc<Pod> {
        self.pod.lock().clone()
    }

    pub(crate) fn facts<'a>(&'a self, pod: &'a Pod) -> anyhow::Result<Facts<'a>> {
        let node = self.shared.nodes.get(&ObjectKey::cluster(&self.shared.node));
        Ok(Facts {
            pod,
            service_account: &self.manifest.service_account_name,
            pod_ip: self.ip,
            node_ip: self.shared.site()?.plan.node.into(),
            allocatable: node.map(|node| node.status.allocatable.clone()).unwrap_or_default(),
        })
    }

    fn follow(&self, pod: &Pod) {
        let (mut known, now) = (self.pod.lock(), &pod.metadata);
        if (&known.metadata.labels, &known.metadata.annotations) != (&now.labels, &now.annotations) {
            *known = Arc::new(pod.clone());
            self.stale.notify_one();
        }
    }
}

struct Pulling {
    image: String,
    outcome: oneshot::Receiver<anyhow::Result<()>>,
    _task: AbortOnDropHandle<()>,
}

/// The maps are by the container's name.
pub(crate) struct Tenant {
    pub(crate) guest: Arc<Guest>,
    latest: HashMap<String, Run>,
    wards: HashMap<String, (Arc<Ward>, AbortOnDropHandle<()>)>,
    pulls: HashMap<String, Pulling>,
    _furnishing: AbortOnDropHandle<()>,
    _size_limits: AbortOnDropHandle<()>,
}

impl Tenant {
    pub(crate) fn new(guest: Guest, pod: &Pod) -> Self {
        let guest = Arc::new(guest);
        let statuses = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
        Self {
            latest: statuses.filter_map(Run::recovered).map(|run| (run.container.clone(), run)).collect(),
            wards: HashMap::new(),
            pulls: HashMap::new(),
            _furnishing: AbortOnDropHandle::new(tokio::spawn(guest.clone().keep_furnished())),
            _size_limits: AbortOnDropHandle::new(tokio::spawn(guest.clone().enforce_size_limits())),
            guest,
        }
    }

    /// The latest run of each container, with its health. A run that nobody attends is adopted.
    pub(crate) fn runs(&mut self, pod: &Pod, in_docker: &[Run], sandbox_since: Time) -> anyhow::Result<Vec<Run>> {
        self.guest.follow(pod);
        let (mut runs, now) = (Vec::new(), self.guest.shared.clock.now());
        for container in members(pod).map(|member| member.spec) {
            let own: Vec<_> = in_docker.iter().filter(|run| run.container == container.name).collect();
            let Some(mut run) = inspect::latest(&own, self.latest.remove(&container.name), now) else { continue };
            self.latest.insert(container.name.clone(), run.clone());
            let id = run.id.trim_start_matches(SCHEME).to_owned();
            if run.exit.is_none() && self.wards.get(&container.name).is_none_or(|(ward, _)| ward.id != id) {
                self.attend(pod, container, id.clone(), Some(&run))?;
            }
            if let Some((ward, task)) = self.wards.get(&container.name).filter(|(ward, _)| ward.id == id) {
                let health = *ward.health.borrow();
                (run.starting, run.ready, run.kill_at) = (!health.started, health.ready, *ward.kill_at.borrow());
                if run.exit.is_some() {
                    task.abort();
                }
            }
            runs.push(run);
        }
        // In a new sandbox the pod begins again from its init containers, unless that would repeat finished work.
        let is_old = |run: &Run| run.exit.is_some() && run.started_at < sandbox_since.whole_seconds();
        let is_final = |run: &Run| match pod.spec.restart_policy {
            RestartPolicy::Always => false,
            RestartPolicy::OnFailure => run.exit.is_some_and(|exit| exit.code == 0),
            RestartPolicy::Never => true,
        };
        let is_main = |run: &Run| pod.spec.containers.iter().any(|container| container.name == run.container);
        if !pod.spec.init_containers.is_empty() && !runs.iter().any(|it| is_old(it) && is_main(it) && is_final(it)) {
            runs.retain(|run| !is_old(run));
        }
        Ok(runs)
    }

    pub(crate) fn next_restarts(&self, container: &Container) -> i32 {
        self.latest.get(&container.name).map_or(0, |run| run.restarts.saturating_add(1))
    }

    /// An `adopted` run keeps the health that the pod's status gives it, until its probes say otherwise.
    pub(crate) fn attend(
        &mut self,
        pod: &Pod,
        container: &Container,
        id: String,
        adopted: Option<&Run>,
    ) -> anyhow::Result<()> {
        let spec = self.guest.manifest.container(&container.name)?.clone();
        let mut statuses = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
        let started = spec.startup_probe.is_none() && spec.lifecycle.post_start.is_none();
        let health = match statuses.find(|status| adopted.is_some_and(|run| run.id == status.container_id)) {
            Some(status) => Health { started: status.started == Some(true), ready: status.ready },
            None => Health { started, ready: started && spec.readiness_probe.is_none() },
        };
        let age = adopted.map(|run| self.guest.shared.clock.now().since(run.started_at)).unwrap_or_default();
        let member = members(pod).find(|member| member.spec.name == container.name);
        let ward = Arc::new(Ward {
            guest: self.guest.clone(),
            id,
            spec,
            ports: container.ports.clone(),
            subject: member.map(|member| member.reference(pod)).unwrap_or_default(),
            grace_seconds: grace_seconds(pod),
            since: Instant::now().checked_sub(age).unwrap_or_else(Instant::now),
            health: watch::Sender::new(health),
            kill_at: watch::Sender::new(None),
        });
        let task = AbortOnDropHandle::new(tokio::spawn(ward.clone().attend(adopted.is_none())));
        self.wards.insert(container.name.clone(), (ward, task));
        Ok(())
    }

    pub(crate) fn stop(&self, container: &Container, kill_at: Time) {
        if let Some((ward, _)) = self.wards.get(&container.name) {
            ward.kill_at.send_replace(Some(kill_at));
        }
    }

    /// Begins a pull, or says how the one that was begun is doing.
    pub(crate) fn pull(&mut self, container: &Container) -> anyhow::Result<Pull> {
        let begun = self.pulls.remove(&container.name).filter(|pulling| pulling.image == container.image);
        let mut pulling = begun.unwrap_or_else(|| {
            let (guest, image, (done, outcome)) = (self.guest.clone(), container.image.clone(), oneshot::channel());
            let task = tokio::spawn(async move {
                let _ = done.send(guest.pull(&image).await);
                guest.shared.wake(&guest.key);
            });
            Pulling { image: container.image.clone(), outcome, _task: AbortOnDropHandle::new(task) }
        });
        if let Ok(outcome) = pulling.outcome.try_recv() {
            return outcome.map(|()| Pull::Done);
        }
        self.pulls.insert(container.name.clone(), pulling);
        Ok(Pull::Underway)
    }
}
