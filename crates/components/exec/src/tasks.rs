//! What this program does when the agent runs it as a helper.

mod agent;
mod init;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, anyhow};
use coracle_containers::proxy;
use rustix::net::{AddressFamily, SocketType};

#[cfg(target_os = "linux")]
use self::linux as system;
#[cfg(not(target_os = "linux"))]
use self::portable as system;
pub use self::system::enter_private_network;
use crate::protocol::{self, GATEWAY, Isolation, RouterSetup, SandboxSetup, SocketRequest, TASK_ARGUMENT};

/// The exit code of a shell for a command that cannot be run.
const CANNOT_RUN: u8 = 126;

/// Does the task that the command line names, and returns its exit code. Returns `None` if it names none.
///
/// A program calls this first in `main`, because a process with a second thread cannot enter a user namespace.
pub fn run_helper_task() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != TASK_ARGUMENT {
        return None;
    }
    // In a session of its own, a helper does not get the terminal's Ctrl-C, and so lives to clean up.
    let _ = rustix::process::setsid();
    let result = match arguments.next()?.to_str()? {
        "router" => router(),
        "sandbox" => sandbox(),
        "container" => container(),
        "init" => init::main(),
        "terminal" => {
            eprintln!("{:#}", run_on_terminal(arguments.collect()));
            return Some(CANNOT_RUN.into());
        }
        _ => return None,
    };
    // Any error that matters has gone to the agent as a reply. The others mean that the agent has gone.
    Some(result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn router() -> anyhow::Result<()> {
    agent::serve_first(|RouterSetup { services }, _| {
        let namespaces = system::set_up_router(services)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        Ok([listener.into()].into_iter().chain(namespaces).collect())
    })?;
    proxy::main(GATEWAY, None, &|| drop(agent::reply(&Ok(Vec::new()))))
}

fn sandbox() -> anyhow::Result<()> {
    let mut own_dir = None;
    let started = agent::serve_first(|SandboxSetup { dir, isolation }, router| {
        let namespaces = match isolation {
            Isolation::Full { hostname, addresses } => system::set_up_pod(&router, &hostname, &addresses)?,
            Isolation::HostNetwork => system::set_up_pod_on_host_network()?,
            Isolation::None => Vec::new(),
        };
        // After a failure the folder is left, since the agent tries again with fewer namespaces.
        own_dir = Some(dir);
        Ok(namespaces)
    });
    let result = started.and_then(|()| {
        agent::serve(|SocketRequest { is_ipv6 }, _| {
            let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
            Ok(vec![rustix::net::socket(family, SocketType::STREAM, None)?])
        })
    });
    own_dir.map(std::fs::remove_dir_all).transpose()?;
    result
}

/// Enters the pod's namespaces, and runs the init process. Only a child can be the first process of a PID namespace.
fn container() -> anyhow::Result<()> {
    agent::serve_first(|(), namespaces| system::enter_pod(&namespaces).map(|()| Vec::new()))?;
    protocol::task_command("init")?.status()?;
    Ok(())
}

/// Makes standard input the controlling terminal, so that Ctrl-C and job control work, and becomes the command.
fn run_on_terminal(command: Vec<OsString>) -> anyhow::Error {
    let Some((program, arguments)) = command.split_first() else { return anyhow!("the command is empty") };
    match rustix::process::ioctl_tiocsctty(std::io::stdin()).context("cannot take the terminal") {
        Ok(()) => anyhow!("cannot run {program:?}: {}", Command::new(program).args(arguments).exec()),
        Err(error) => error,
    }
}
