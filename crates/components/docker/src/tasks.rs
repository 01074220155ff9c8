//! The tasks that this program does when the runtime runs it inside a sandbox, a proxy container or a short-lived one.

mod ownership;

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Shutdown, TcpStream};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, ensure};
use clap::Parser;
use coracle_containers::files::{self, Volume};
use coracle_containers::{netlink, termination_message};
use ipnet::Ipv4Net;
use rustix::process::{Pid, Signal};

use crate::proxy;

/// The first argument of the program when it is to do a task.
pub(crate) const TASK_ARGUMENT: &str = "in-container";
/// The folder in which a sandbox has its pod's volumes, each under its name.
pub(crate) const VOLUMES_DIR: &str = "/volumes";

/// The volume in which a sandbox keeps termination messages. The name of a pod's own volume cannot contain a dot.
pub(crate) const TERMINATION_MESSAGE_VOLUME: &str = "termination.messages";

/// Whether `main` has called [`run_container_task`].
static CAN_RUN_TASKS: AtomicBool = AtomicBool::new(false);

/// The tasks and their arguments.
///
/// A sandbox keeps running the program of the agent that created it. So the name, the arguments and the input of an
/// existing task must stay valid for earlier releases, and an adopted sandbox may lack a newer task.
#[derive(Parser)]
enum Task {
    /// Holds a pod's namespaces and volumes.
    Pause,
    /// Adds the route to Services through the node, then writes the volumes that the first line of the input describes.
    #[command(name = "furnish")]
    SetUpSandbox { services: Ipv4Net, node: Option<Ipv4Addr> },
    /// Makes a volume's sub-path if it is missing, and prints it with its links resolved.
    Resolve { volume: String, path: String },
    /// Prints a volume's sub-path with its links resolved, and fails if it is missing.
    ResolveExisting { volume: String, path: String },
    /// Prints a file of a volume.
    Read { volume: String, path: String },
    /// Makes a new PersistentVolume writable, and gives all of its files to the pod's `fsGroup`.
    PrepareClaim {
        volume: String,
        #[arg(long)]
        group: Option<u32>,
        #[arg(long)]
        on_root_mismatch: bool,
    },
    /// Prints how many bytes of the disk a volume takes.
    Usage { volume: String },
    /// Makes an empty file for a termination message.
    CreateMessage { volume: String, file: String },
    /// Prints a termination message.
    ReadMessage { volume: String, file: String },
    /// Kills a process group, if its leader is in the container with this ID.
    Kill { pid: i32, container: String },
    /// Connects the input and the output to a port of the pod.
    Dial { port: u16 },
    /// Serves Services and their names, as each line of the input says.
    Proxy { services: Ipv4Net, node: Ipv4Addr },
}

/// Returns whether this executable can do the tasks. One that only links this crate in, such as a test, cannot.
pub(crate) fn can_run_tasks() -> bool {
    CAN_RUN_TASKS.load(Ordering::Relaxed)
}

/// Does the task that the command line names, and returns its exit code. Returns `None` if it names none.
///
/// A program calls this first in `main`. The call also tells the runtime that it may run this executable in sandboxes.
pub fn run_container_task() -> Option<ExitCode> {
    CAN_RUN_TASKS.store(true, Ordering::Relaxed);
    let path_of = |volume: &str| Path::new(VOLUMES_DIR).join(volume);
    let arguments = || std::env::args_os().skip(1);
    if arguments().next()? != TASK_ARGUMENT {
        return None;
    }
    let result = match Task::parse_from(arguments()) {
        Task::Pause => loop {
            std::thread::park();
        },
        Task::SetUpSandbox { services, node } => set_up_sandbox(services, node),
        Task::Resolve { volume, path } => {
            files::resolve(&path_of(&volume), &path).map(|path| print!("{}", path.display()))
        }
        Task::ResolveExisting { volume, path } => {
            files::resolve_existing(&path_of(&volume), &path).map(|path| print!("{}", path.display()))
        }
        Task::Read { volume, path } => files::read(&path_of(&volume), &path).map(|text| print!("{text}")),
        Task::PrepareClaim { volume, group, on_root_mismatch } => {
            ownership::prepare(&path_of(&volume), group, on_root_mismatch).map_err(Into::into)
        }
        Task::Usage { volume } => files::usage(&path_of(&volume)).map(|bytes| print!("{bytes}")),
        Task::CreateMessage { volume, file } => {
            termination_message::create(&path_of(&volume).join(file)).map_err(Into::into)
        }
        Task::ReadMessage { volume, file } => {
            termination_message::read(&path_of(&volume).join(file)).map(|text| print!("{text}")).map_err(Into::into)
        }
        Task::Kill { pid, container } => kill(pid, &container),
        Task::Dial { port } => dial(port),
        Task::Proxy { services, node } => {
            netlink::add_local_route(services).and_then(|()| proxy::main(node, proxy::upstream_server(), &|| {}))
        }
    };
    Some(result.inspect_err(|error| eprintln!("{error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn set_up_sandbox(services: Ipv4Net, node: Option<Ipv4Addr>) -> anyhow::Result<()> {
    if let Some(node) = node {
        netlink::add_gateway_route(services, node)?;
    }
    let line = io::stdin().lines().next().context("no volumes were sent")??;
    for volume in serde_json::from_str::<Vec<Volume>>(&line)? {
        let folder = Path::new(VOLUMES_DIR).join(&volume.name);
        volume.write(&folder).with_context(|| format!("cannot write the volume {:?}", volume.name))?;
    }
    Ok(())
}

/// Kills a process group after checking its container. The process may have ended since Docker named it, and a process
/// of the host may have its ID by now.
fn kill(pid: i32, container: &str) -> anyhow::Result<()> {
    let cgroups = std::fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
    ensure!(cgroups.contains(container), "process {pid} is not in the container");
    let leader = Pid::from_raw(pid).context("that is not a process ID")?;
    Ok(rustix::process::kill_process_group(leader, Signal::KILL)?)
}

fn dial(port: u16) -> anyhow::Result<()> {
    let loopbacks = [IpAddr::from(Ipv4Addr::LOCALHOST), std::net::Ipv6Addr::LOCALHOST.into()];
    let connected = TcpStream::connect((loopbacks[0], port))
        .or_else(|error| TcpStream::connect((loopbacks[1], port)).map_err(|_| error));
    let mut stream = connected.with_context(|| format!("cannot connect to port {port} of the pod"))?;
    stream.set_nodelay(true)?;
    let mut upstream = stream.try_clone()?;
    std::thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut upstream).and_then(|_| upstream.shutdown(Shutdown::Write))
    });
    let mut buffer = vec![0; 64 << 10];
    let mut output = io::stdout();
    loop {
        let length = stream.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        io::Write::write_all(&mut output, &buffer[..length])?;
        io::Write::flush(&mut output)?;
    }
}
