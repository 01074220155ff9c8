//! What a runtime reports about a pod's sandbox and containers.

use std::net::IpAddr;

use coracle_api::Time;
use coracle_objects::pod::{ContainerStatus, Terminated};

/// The status of a pod's sandbox and of the containers in it.
#[derive(Clone, Debug)]
pub struct SandboxStatus {
    /// The pod's address.
    pub ip: IpAddr,
    /// The latest instance of each container that has ever started.
    pub instances: Vec<ContainerInstance>,
    /// When the status will next change by itself, if the runtime can predict that.
    pub next_change: Option<Time>,
    /// Why the node is evicting the pod, if it is.
    pub eviction: Option<String>,
}

impl SandboxStatus {
    /// Returns the latest instance of the container with this name.
    pub fn latest_instance(&self, container: &str) -> Option<&ContainerInstance> {
        self.instances.iter().find(|instance| instance.container == container)
    }
}

/// One execution of a container, from its start to its exit. Each restart creates a new instance with a new ID.
#[derive(Clone, Debug, Default)]
pub struct ContainerInstance {
    /// The container's name in the pod.
    pub container: String,
    /// The `containerID`, in the form `RUNTIME://ID`.
    pub id: String,
    /// The image, as the pod named it when this instance started.
    pub image: String,
    /// The `imageID`, which identifies the image's contents.
    pub image_id: String,
    /// How many instances of the container came before this one.
    pub restart_count: i32,
    /// When the instance started.
    pub started_at: Time,
    /// Whether its postStart hook or its startup probe has yet to succeed.
    pub is_starting: bool,
    /// Whether it passes its readiness probe, or has none.
    pub ready: bool,
    /// When it will be killed. This is set once it has been asked to stop.
    pub kill_at: Option<Time>,
    /// How it ended, or `None` while it runs.
    pub exit: Option<ContainerExit>,
    /// The reason and the message of its termination, where the exit code does not tell everything.
    pub termination_detail: Option<Box<(&'static str, String)>>,
    /// How the instance before this one ended.
    pub previous: Option<Box<Terminated>>,
}

/// How a container instance ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ContainerExit {
    /// When it exited.
    pub at: Time,
    /// Its exit code.
    pub code: i32,
    /// Whether it was killed for exceeding its memory limit.
    pub out_of_memory: bool,
}

impl ContainerExit {
    /// Returns the `reason` of the container's `terminated` state.
    pub fn reason(self) -> &'static str {
        match (self.out_of_memory, self.code) {
            (true, _) => "OOMKilled",
            (_, 0) => "Completed",
            _ => "Error",
        }
    }
}

impl ContainerInstance {
    /// Rebuilds the latest instance from a pod's status, as a restarted agent must. Returns `None` if the container has
    /// never started.
    pub fn from_status(status: &ContainerStatus) -> Option<Self> {
        let state = &status.state;
        let last_terminated = status.last_state.terminated.as_deref();
        let (terminated_now, previous) = match &state.waiting {
            Some(_) => (Some(last_terminated?), None),
            None => (state.terminated.as_deref(), last_terminated),
        };
        let started_at =
            terminated_now.map_or_else(|| state.running.as_ref()?.started_at, |terminated| terminated.started_at)?;
        Some(Self {
            container: status.name.clone(),
            id: status.container_id.clone(),
            image: status.image.clone(),
            image_id: status.image_id.clone(),
            restart_count: status.restart_count,
            started_at,
            exit: terminated_now.map(|terminated| ContainerExit {
                at: terminated.finished_at.unwrap_or(started_at),
                code: terminated.exit_code,
                out_of_memory: terminated.reason == "OOMKilled",
            }),
            previous: previous.cloned().map(Box::new),
            ..Self::default()
        })
    }

    /// Returns the instance's `terminated` state, or `None` while it runs.
    pub fn terminated(&self) -> Option<Terminated> {
        let exit = self.exit?;
        let (reason, message) = self.termination_detail.as_deref().cloned().unwrap_or((exit.reason(), String::new()));
        Some(Terminated {
            exit_code: exit.code,
            reason: reason.to_owned(),
            message,
            started_at: Some(self.started_at),
            finished_at: Some(exit.at),
            container_id: self.id.clone(),
        })
    }
}
