//! What runs containers. It decides nothing: the pod's life cycle tells it what to do.

mod provider;
mod simulated;

use std::net::IpAddr;

use coracle_api::Time;
use coracle_client::WorkQueue;
use coracle_objects::Pod;
use coracle_objects::pod::{Container, ContainerStatus, Terminated};
use futures::future::BoxFuture;

pub use self::provider::{ClusterInfo, ExternalRuntime, NodeContext, RuntimeProvider};
pub(crate) use self::simulated::{Simulated, check_setting};
pub use crate::streams::{Console, Log, Output, Process, Subject};

pub type RuntimeFuture<'a, T = ()> = BoxFuture<'a, anyhow::Result<T>>;

pub trait Runtime: Console {
    /// As a node reports it: `NAME://VERSION`.
    fn version(&self) -> &str;

    /// Sets the node up for its first pod. Returns the node's address, if the runtime gives it one.
    fn prepare(&self) -> RuntimeFuture<'_, Option<IpAddr>> {
        Box::pin(async { Ok(None) })
    }

    /// Addresses that no pod may have.
    fn reserved_addresses(&self) -> Vec<IpAddr> {
        Vec::new()
    }

    /// The runtime's work between calls. It queues each pod that changes without being asked to.
    fn attend(&self, _looks: WorkQueue) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// What is wrong with the parts of a pod that only this runtime reads.
    fn complaints(&self, pod: &Pod) -> Vec<String>;

    /// The pod's sandbox as it is now, even if an earlier agent made it.
    fn inspect<'a>(&'a self, pod: &'a Pod) -> RuntimeFuture<'a, Option<Sandbox>>;

    fn create_sandbox<'a>(&'a self, pod: &'a Pod, ip: IpAddr) -> RuntimeFuture<'a>;

    fn has_image<'a>(&'a self, container: &'a Container) -> RuntimeFuture<'a, bool>;

    /// Does not wait. While the pull is under way, it is asked again at each look.
    fn pull<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a, Pull>;

    /// Starts a new run of the container, in place of its last.
    fn start<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a>;

    /// Asks the container to stop, and kills it if it still runs at `kill_at`. Does not wait.
    fn stop<'a>(&'a self, pod: &'a Pod, container: &'a Container, kill_at: Time) -> RuntimeFuture<'a>;

    /// Frees what a finished pod holds, but keeps its logs for as long as the pod exists.
    fn retire<'a>(&'a self, uid: &'a str) -> RuntimeFuture<'a> {
        self.remove(uid)
    }

    /// Kills and forgets all that there is of the pod with this uid.
    fn remove<'a>(&'a self, uid: &'a str) -> RuntimeFuture<'a>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pull {
    Underway,
    Done,
}

/// An error that lies in the pod's spec or in a request, not in the runtime.
#[derive(Debug)]
pub struct Refusal(pub String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

/// What a pod's containers share, and the latest run of each.
#[derive(Clone, Debug)]
pub struct Sandbox {
    pub ip: IpAddr,
    pub runs: Vec<Run>,
    /// When it is worth inspecting again, if the runtime can tell.
    pub next_change: Option<Time>,
    /// Why the node is evicting the pod, if it is.
    pub eviction: Option<String>,
}

impl Sandbox {
    pub fn run(&self, container: &str) -> Option<&Run> {
        self.runs.iter().find(|run| run.container == container)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Run {
    pub container: String,
    pub id: String,
    /// As the pod named it.
    pub image: String,
    pub image_id: String,
    /// How many runs came before.
    pub restarts: i32,
    pub started_at: Time,
    /// Its postStart hook or its startup probe is still to pass.
    pub starting: bool,
    pub ready: bool,
    /// Set once it has been asked to stop.
    pub kill_at: Option<Time>,
    pub exit: Option<Exit>,
    /// The reason and the message of its exit, where the exit code does not tell all.
    pub ending: Option<Box<(&'static str, String)>>,
    /// How the run before this one ended.
    pub previous: Option<Box<Terminated>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit {
    pub at: Time,
    pub code: i32,
    pub out_of_memory: bool,
}

impl Exit {
    pub fn reason(self) -> &'static str {
        match (self.out_of_memory, self.code) {
            (true, _) => "OOMKilled",
            (_, 0) => "Completed",
            _ => "Error",
        }
    }
}

impl Run {
    /// The latest run, as far as a pod's status tells.
    pub fn recovered(status: &ContainerStatus) -> Option<Self> {
        let (state, before) = (&status.state, status.last_state.terminated.as_ref());
        let (ended, previous) = match &state.waiting {
            Some(_) => (Some(before?), None),
            None => (state.terminated.as_ref(), before),
        };
        let started_at = ended.map_or_else(|| state.running.as_ref()?.started_at, |end| end.started_at)?;
        Some(Self {
            container: status.name.clone(),
            id: status.container_id.clone(),
            image: status.image.clone(),
            image_id: status.image_id.clone(),
            restarts: status.restart_count,
            started_at,
            exit: ended.map(|end| Exit {
                at: end.finished_at.unwrap_or(started_at),
                code: end.exit_code,
                out_of_memory: end.reason == "OOMKilled",
            }),
            previous: previous.cloned().map(Box::new),
            ..Self::default()
        })
    }

    pub fn terminated(&self) -> Option<Terminated> {
        let exit = self.exit?;
        let (reason, message) = self.ending.as_deref().cloned().unwrap_or((exit.reason(), String::new()));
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
