//! The interface between the agent and whatever runs containers, like Kubernetes' Container Runtime Interface (CRI).
//!
//! A runtime decides nothing about a pod's life cycle. It reports what it has, and the agent tells it what to start and
//! stop.

mod error;
mod programs;
mod provider;
mod status;
mod streaming;

use std::net::IpAddr;

use coracle_api::Time;
use coracle_client::WorkQueue;
use coracle_objects::Pod;
use coracle_objects::pod::Container;
use futures::future::BoxFuture;

pub use self::error::{Rejection, RuntimeFuture};
pub(crate) use self::programs::PROGRAM_ID_PREFIX;
pub use self::programs::{LocalPrograms, ProgramProvider, ProgramRuntime, ProgramStatus};
pub use self::provider::{ClusterInfo, ExternalRuntime, NodeContext, RuntimeProvider};
pub use self::status::{ContainerExit, ContainerInstance, SandboxStatus};
pub use self::streaming::{ExecProcess, LogStream, OutputChunk, StreamTarget, StreamingRuntime, Usage};

/// The container runtime of one node.
pub trait Runtime: StreamingRuntime {
    /// Returns the Node's `containerRuntimeVersion`, in the form `NAME://VERSION`.
    fn version(&self) -> &str;

    /// Sets the node up for its first pod. Returns the node's address, if the runtime gives it one.
    fn prepare(&self) -> RuntimeFuture<'_, Option<IpAddr>> {
        Box::pin(async { Ok(None) })
    }

    /// Returns the addresses that the runtime uses itself, which no pod may be given.
    fn reserved_addresses(&self) -> Vec<IpAddr> {
        Vec::new()
    }

    /// Does the runtime's background work until the future is dropped. It adds a pod to the queue whenever the pod
    /// changes by itself, as when a container exits.
    fn run_background_tasks(&self, _queue: WorkQueue) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Returns a message for each of the pod's annotations that is meant for this runtime and is invalid.
    fn invalid_annotations(&self, pod: &Pod) -> Vec<String>;

    /// Returns whether the pod may start without this object, or without some of its keys. `kind` is `secret` or
    /// `configmap`. Only a container that runs nothing can do without.
    fn assumes(&self, _pod: &Pod, _kind: &str, _name: &str) -> bool {
        false
    }

    /// Returns the current status of the pod's sandbox, even if an earlier agent created it, or `None` if it has none.
    fn sandbox_status<'a>(&'a self, pod: &'a Pod) -> RuntimeFuture<'a, Option<SandboxStatus>>;

    /// Creates the sandbox that the pod's containers share, with this address.
    fn create_sandbox<'a>(&'a self, pod: &'a Pod, ip: IpAddr) -> RuntimeFuture<'a>;

    /// Returns whether the container's image is on the node already.
    fn has_image<'a>(&'a self, container: &'a Container) -> RuntimeFuture<'a, bool>;

    /// Begins or checks the pull of the container's image, without waiting for it. The agent calls this again in each
    /// sync for as long as the pull is in progress.
    fn pull_image<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a, PullStatus>;

    /// Starts a new instance of the container, which replaces its last one.
    fn start_container<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a>;

    /// Gives the container's running instance, if it has one, the resources in its spec. A runtime that enforces none
    /// has nothing to do.
    fn resize_container<'a>(&'a self, _pod: &'a Pod, _container: &'a Container) -> RuntimeFuture<'a> {
        Box::pin(async { Ok(()) })
    }

    /// Asks the container to stop, and kills it if it still runs at `kill_at`. It does not wait for the exit.
    fn stop_container<'a>(&'a self, pod: &'a Pod, container: &'a Container, kill_at: Time) -> RuntimeFuture<'a>;

    /// Frees what a finished pod uses, but keeps its logs for as long as the pod exists.
    fn stop_sandbox<'a>(&'a self, uid: &'a str) -> RuntimeFuture<'a> {
        self.remove_sandbox(uid)
    }

    /// Kills and removes everything that belongs to the pod with this uid.
    fn remove_sandbox<'a>(&'a self, uid: &'a str) -> RuntimeFuture<'a>;
}

/// The progress of an image pull that has not failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PullStatus {
    /// The runtime will queue the pod when the pull ends.
    InProgress,
    /// The image is on the node.
    Complete,
}
