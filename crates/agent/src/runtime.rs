//! What runs containers. It decides nothing: the pod's life cycle tells it what to do.

mod simulated;

use std::net::IpAddr;

use coracle_api::Time;
use coracle_objects::Pod;
use coracle_objects::pod::{Container, Terminated};
use futures::future::BoxFuture;

pub(crate) use self::simulated::{Simulated, check_setting};

pub(crate) type Call<'a, T = ()> = BoxFuture<'a, anyhow::Result<T>>;

pub(crate) trait Runtime: Send + Sync {
    /// As a node reports it: `NAME://VERSION`.
    fn version(&self) -> &str;

    /// What is wrong with the parts of a pod that only this runtime reads.
    fn complaints(&self, pod: &Pod) -> Vec<String>;

    /// The pod's sandbox as it is now, even if an earlier agent made it.
    fn inspect<'a>(&'a self, pod: &'a Pod) -> Call<'a, Option<Sandbox>>;

    fn create_sandbox<'a>(&'a self, pod: &'a Pod, ip: IpAddr) -> Call<'a>;

    fn has_image<'a>(&'a self, container: &'a Container) -> Call<'a, bool>;

    fn pull<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> Call<'a>;

    /// Starts a new run of the container, in place of its last.
    fn start<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> Call<'a>;

    /// Asks the container to stop, and kills it if it still runs at `kill_at`. Does not wait.
    fn stop<'a>(&'a self, pod: &'a Pod, container: &'a Container, kill_at: Time) -> Call<'a>;

    /// Kills and forgets all that there is of the pod with this uid.
    fn remove<'a>(&'a self, uid: &'a str) -> Call<'a>;
}

/// What a pod's containers share, and the latest run of each.
#[derive(Clone, Debug)]
pub(crate) struct Sandbox {
    pub(crate) ip: IpAddr,
    pub(crate) runs: Vec<Run>,
    /// When it is worth inspecting again, if the runtime can tell.
    pub(crate) next_change: Option<Time>,
}

impl Sandbox {
    pub(crate) fn run(&self, container: &str) -> Option<&Run> {
        self.runs.iter().find(|run| run.container == container)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Run {
    pub(crate) container: String,
    pub(crate) id: String,
    /// As the pod named it.
    pub(crate) image: String,
    pub(crate) image_id: String,
    /// How many runs came before.
    pub(crate) restarts: i32,
    pub(crate) started_at: Time,
    pub(crate) ready: bool,
    /// Set once it has been asked to stop.
    pub(crate) kill_at: Option<Time>,
    pub(crate) exit: Option<Exit>,
    /// How the run before this one ended.
    pub(crate) previous: Option<Box<Terminated>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Exit {
    pub(crate) at: Time,
    pub(crate) code: i32,
    pub(crate) out_of_memory: bool,
}

impl Run {
    pub(crate) fn terminated(&self) -> Option<Terminated> {
        let Exit { at, code, out_of_memory } = self.exit?;
        let reason = match (out_of_memory, code) {
            (true, _) => "OOMKilled",
            (_, 0) => "Completed",
            _ => "Error",
        };
        Some(Terminated {
            exit_code: code,
            reason: reason.to_owned(),
            message: String::new(),
            started_at: Some(self.started_at),
            finished_at: Some(at),
            container_id: self.id.clone(),
        })
    }
}
