//! The agent's handle on one helper process.

use std::io::Read;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::task::spawn_blocking;

use crate::protocol::{self, Reply};

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a helper has to clean up before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// A running helper. Dropping it waits until the helper has ended, so that no process outlives its cluster.
pub(crate) struct Helper {
    pub(crate) pid: u32,
    socket: UnixStream,
    /// This is held from a request until its reply. It is `None` once the helper has stopped.
    child: Mutex<Option<Child>>,
}

impl Helper {
    pub(crate) fn start(task: &str) -> anyhow::Result<Arc<Self>> {
        let (socket, other_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let mut command = protocol::task_command(task)?;
        command.env_clear().current_dir("/").stdin(OwnedFd::from(other_end)).stdout(Stdio::null());
        let child = command.spawn().context("cannot run coracle again as a helper")?;
        Ok(Arc::new(Self { pid: child.id(), socket, child: Mutex::new(Some(child)) }))
    }

    /// Sends a request, and returns the descriptors of the reply. The exchange has a thread of its own, so cancelling the
    /// call cannot leave a reply for the next caller.
    pub(crate) async fn call(
        self: &Arc<Self>,
        request: &impl Serialize,
        descriptors: Vec<OwnedFd>,
    ) -> anyhow::Result<Vec<OwnedFd>> {
        let helper = self.clone();
        let request = serde_json::to_string(request)?;
        spawn_blocking(move || helper.exchange(&request, &descriptors)).await?
    }

    fn exchange(&self, request: &str, descriptors: &[OwnedFd]) -> anyhow::Result<Vec<OwnedFd>> {
        const GONE: &str = "the process that holds its namespaces has ended";
        let _turn = self.child.lock();
        let borrowed = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
        protocol::send(self.socket.as_fd(), request, &borrowed).context(GONE)?;
        let (reply, descriptors) = protocol::receive(self.socket.as_fd()).context(GONE)?.context(GONE)?;
        serde_json::from_slice::<Reply>(&reply)?.map(|()| descriptors).map_err(|message| anyhow!(message))
    }

    /// Stops the helper and everything that it has started, without blocking the runtime.
    pub(crate) async fn close(self: &Arc<Self>) {
        let helper = self.clone();
        let _ = spawn_blocking(move || helper.stop()).await;
    }

    fn stop(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        let mut child = self.child.lock();
        let Some(mut running) = child.take() else { return };
        let _ = self.socket.set_read_timeout(Some(STOP_TIMEOUT));
        if (&self.socket).read_to_end(&mut Vec::new()).is_err() {
            let _ = running.kill();
        }
        let _ = running.wait();
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Copies descriptors, for a request that takes its own.
pub(crate) fn duplicate(descriptors: &[OwnedFd]) -> std::io::Result<Vec<OwnedFd>> {
    descriptors.iter().map(OwnedFd::try_clone).collect()
}
