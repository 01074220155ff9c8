//! How a program of the host takes the place of a simulated container.
//!
//! The simulated runtime still keeps every pod's sandbox and instances, so that one pod can have containers of both
//! sorts. For an image that is mapped to a program, it asks a [`ProgramRuntime`] in place of a script.

use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::Time;
use coracle_client::WorkQueue;
use coracle_objects::Pod;
use coracle_objects::pod::Container;

use super::error::RuntimeFuture;
use super::provider::{ClusterInfo, NodeContext};
use super::status::ContainerExit;
use super::streaming::StreamingRuntime;

/// How the `containerID` of a program begins.
pub(crate) const PROGRAM_ID_PREFIX: &str = "exec://";

/// Gives each node of a cluster its [`ProgramRuntime`].
pub trait ProgramProvider: Send + Sync {
    fn for_node(&self, cluster: Arc<ClusterInfo>, node: NodeContext<'_>, node_ip: IpAddr) -> Arc<dyn ProgramRuntime>;
}

/// A provider of programs, and the cluster that it is to run them for.
#[derive(Clone)]
pub struct LocalPrograms {
    pub provider: Arc<dyn ProgramProvider>,
    pub cluster: Arc<ClusterInfo>,
}

impl std::fmt::Debug for LocalPrograms {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("LocalPrograms").finish_non_exhaustive()
    }
}

/// The programs of one node. Dropping it kills them. An instance is named by its pod's uid and its `containerID`.
pub trait ProgramRuntime: StreamingRuntime {
    /// Sets the queue to which a pod is added whenever one of its programs changes.
    fn set_sync_queue(&self, queue: WorkQueue);

    /// Returns whether containers of this image run a program.
    fn runs(&self, image: &str) -> bool;

    /// Starts a new instance of the container. The pod's first one also sets up its sandbox, with the address `ip`.
    fn start<'a>(&'a self, pod: &'a Pod, container: &'a Container, ip: IpAddr, id: &'a str) -> RuntimeFuture<'a>;

    /// Returns `None` for an instance that this runtime has not started.
    fn status(&self, pod: &Pod, id: &str) -> Option<ProgramStatus>;

    /// Asks an instance to stop, and kills it if it still runs at `kill_at`.
    fn stop(&self, uid: &str, id: &str, kill_at: Time);

    /// Kills an instance at once.
    fn kill(&self, uid: &str, id: &str);

    /// Returns whether the pod has started a program, and has not finished.
    fn has_sandbox(&self, uid: &str) -> bool;

    /// Kills the pod's programs and frees its sandbox. Logs that are kept last until the pod is deleted.
    fn stop_sandbox<'a>(&'a self, uid: &'a str, keeps_logs: bool) -> RuntimeFuture<'a>;
}

/// How a program is doing.
#[derive(Clone, Debug)]
pub struct ProgramStatus {
    /// Whether it has yet to start, or to pass its postStart hook or its startup probe.
    pub is_starting: bool,
    pub ready: bool,
    /// How it ended, with the reason and the message of its termination.
    pub exit: Option<(ContainerExit, &'static str, String)>,
}
