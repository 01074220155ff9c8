//! What the agent and its helpers say to each other. Each message is a line of JSON, and may carry file descriptors. A
//! request gets one reply before the next is sent. Both ends are the same executable, so the format is never old.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Ipv4Addr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::Command;

use ipnet::Ipv4Net;
use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

/// The first argument of the program when it is to be a helper.
pub(crate) const TASK_ARGUMENT: &str = "exec-helper";
/// The router's address. It is from the range for test networks, and exists only in the pods' namespaces.
pub(crate) const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// The bytes by which the agent asks, on a process's own socket, for SIGTERM and for SIGKILL. The one byte that comes
/// back is the exit code.
pub(crate) const TERMINATE: u8 = b'T';
pub(crate) const KILL: u8 = b'K';

const MAX_DESCRIPTORS: usize = 4;
#[cfg(target_os = "linux")]
const RECEIVE_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const RECEIVE_FLAGS: RecvFlags = RecvFlags::empty();

/// The answer to any request. What a request yields comes as descriptors.
pub(crate) type Reply = Result<(), String>;

/// The first request to a router. The reply has a listener for connections to the API server, and the router's user and
/// network namespaces. Each later request is a `ProxyTable`.
#[derive(Serialize, Deserialize)]
pub(crate) struct RouterSetup {
    pub(crate) services: Ipv4Net,
}

/// The first request to a sandbox. The reply has the namespaces that the pod's containers join, in order. Each later
/// request is a [`SocketRequest`].
#[derive(Serialize, Deserialize)]
pub(crate) struct SandboxSetup {
    /// The pod's folder, which the sandbox removes at its end.
    pub(crate) dir: PathBuf,
    pub(crate) isolation: Isolation,
}

/// How far a pod is kept apart from the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Isolation {
    /// Its own mounts, processes and network. The request carries the router's two namespaces.
    Full { hostname: String, addresses: Vec<Ipv4Addr> },
    /// Its own mounts and processes, on the host's network.
    HostNetwork,
    /// No namespace, because the host allows none.
    None,
}

/// Asks a sandbox for a new TCP socket in the pod's network.
#[derive(Serialize, Deserialize)]
pub(crate) struct SocketRequest {
    pub(crate) is_ipv6: bool,
}

/// The first request to an init process. Each later request is a [`Spawn`].
#[derive(Serialize, Deserialize)]
pub(crate) struct ContainerSetup {
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) working_dir: PathBuf,
    /// This is `None` without namespaces.
    pub(crate) filesystem: Option<Filesystem>,
}

/// How a container's view of the files differs from the host's.
#[derive(Serialize, Deserialize)]
pub(crate) struct Filesystem {
    /// An empty folder, in which mounts are put together.
    pub(crate) staging: PathBuf,
    pub(crate) mounts: Vec<Mount>,
    /// The host's paths that the command needs, even if a writable volume covers them.
    pub(crate) kept: Vec<PathBuf>,
    pub(crate) is_read_only: bool,
    /// The user and the group as whom the host's user appears.
    pub(crate) user: u32,
    pub(crate) group: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Mount {
    pub(crate) source: PathBuf,
    pub(crate) target: PathBuf,
    pub(crate) is_read_only: bool,
}

/// Starts a process in a container. The request carries the process's own socket, and its three standard streams.
#[derive(Serialize, Deserialize)]
pub(crate) struct Spawn {
    pub(crate) command: Vec<String>,
    pub(crate) tty: bool,
}

/// Returns a command that runs this executable as a helper.
pub(crate) fn task_command(task: &str) -> io::Result<Command> {
    use std::os::unix::process::CommandExt;

    // This link still leads to the running executable after a build has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("coracle").args([TASK_ARGUMENT, task]);
    Ok(command)
}

/// Sends one message, which must have no line break.
pub(crate) fn send(socket: BorrowedFd, message: &str, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let line = format!("{message}\n");
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors"));
    }
    let mut rest = line.as_bytes();
    while !rest.is_empty() {
        let sent = retry_on_intr(|| sendmsg(socket, &[IoSlice::new(rest)], &mut ancillary, SendFlags::empty()))?;
        ancillary.clear();
        rest = &rest[sent..];
    }
    Ok(())
}

/// Receives one message. Returns `None` once the other end has closed the socket.
pub(crate) fn receive(socket: BorrowedFd) -> io::Result<Option<(Vec<u8>, Vec<OwnedFd>)>> {
    let mut line = Vec::new();
    let mut descriptors = Vec::new();
    let mut buffer = [0; 8192];
    while !line.ends_with(b"\n") {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received =
            retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(&mut buffer)], &mut ancillary, RECEIVE_FLAGS))?;
        if received.bytes == 0 {
            return Ok(None);
        }
        line.extend_from_slice(&buffer[..received.bytes]);
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
    }
    descriptors.iter().try_for_each(|descriptor| fcntl_setfd(descriptor, FdFlags::CLOEXEC))?;
    Ok(Some((line, descriptors)))
}
