//! The init process of a container. It mounts the volumes, starts each process that the agent asks for, and reports the
//! exit codes. When it ends, so does every process of the container.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use parking_lot::{Condvar, Mutex};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, kill_process_group, wait, waitid,
};
use tokio::signal::unix::{self, SignalKind};

use super::{agent, system};
use crate::process_tree;
use crate::protocol::{self, ContainerSetup, Spawn, TERMINATE};

/// How long the init process tries to kill descendants that no PID namespace takes with it.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
const PASSED_SIGNALS: [Signal; 6] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

/// The processes that the agent has asked for.
#[derive(Default)]
struct Children {
    /// The socket of each one that has not been reaped. While this is locked, no process ID can be reused.
    sockets: Mutex<HashMap<Pid, Arc<UnixStream>>>,
    started: Condvar,
    /// The first of them, which is the container's program.
    program: OnceLock<Pid>,
}

pub(super) fn main() -> anyhow::Result<()> {
    let mut setup = None;
    agent::serve_first(|request: ContainerSetup, _| {
        match &request.filesystem {
            Some(filesystem) => system::set_up_container(filesystem, &request.working_dir)?,
            None => system::adopt_orphans(),
        }
        setup = Some(request);
        Ok(Vec::new())
    })?;
    let setup = setup.context("the agent sent no setup")?;
    let children = Arc::new(Children::default());
    let reaper = children.clone();
    std::thread::spawn(move || reaper.reap());
    children.pass_on_signals()?;
    let result = agent::serve(|request, descriptors| children.spawn(&setup, request, descriptors).map(|()| Vec::new()));
    if setup.filesystem.is_none() {
        children.kill_all();
    }
    result
}

impl Children {
    fn spawn(
        self: &Arc<Self>,
        setup: &ContainerSetup,
        request: Spawn,
        descriptors: Vec<OwnedFd>,
    ) -> anyhow::Result<()> {
        let [socket, stdin, stdout, stderr] =
            <[OwnedFd; 4]>::try_from(descriptors).map_err(|_| anyhow!("the request lacks a descriptor"))?;
        let (program, arguments) = request.command.split_first().context("the command is empty")?;
        // Either way the process leads a group: the task starts a session.
        let mut command = if request.tty { protocol::task_command("terminal")? } else { Command::new(program) };
        if request.tty {
            command.arg(program);
        } else {
            command.process_group(0);
        }
        command.args(arguments).env_clear().envs(&setup.environment).current_dir(&setup.working_dir);
        command.stdin(stdin).stdout(stdout).stderr(stderr);

        let mut sockets = self.sockets.lock();
        let child = command.spawn().with_context(|| format!("cannot run {program:?}"))?;
        let pid = Pid::from_child(&child);
        let socket = Arc::new(UnixStream::from(socket));
        sockets.insert(pid, socket.clone());
        self.program.get_or_init(|| pid);
        self.started.notify_one();
        let children = self.clone();
        std::thread::spawn(move || children.forward_signals(pid, &socket));
        Ok(())
    }

    /// Passes the signals that this process gets on to the program. In a real container the program has the ID 1, so
    /// hooks and tests use `kill 1` to reach it.
    fn pass_on_signals(self: &Arc<Self>) -> std::io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        for signal in PASSED_SIGNALS {
            let _context = runtime.enter();
            let mut arrivals = unix::signal(SignalKind::from_raw(signal.as_raw()))?;
            let children = self.clone();
            runtime.spawn(async move {
                while arrivals.recv().await.is_some() {
                    let sockets = children.sockets.lock();
                    if let Some(program) = children.program.get().filter(|pid| sockets.contains_key(pid)) {
                        let _ = kill_process(*program, signal);
                    }
                }
            });
        }
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        Ok(())
    }

    /// Sends the signals that the agent asks for. The end of the socket asks for SIGKILL.
    fn forward_signals(&self, pid: Pid, socket: &Arc<UnixStream>) {
        let send = |signal: &dyn Fn() -> rustix::io::Result<()>| {
            let sockets = self.sockets.lock();
            if sockets.get(&pid).is_some_and(|current| Arc::ptr_eq(current, socket)) {
                let _ = signal();
            }
        };
        let mut request = [0];
        while (&**socket).read_exact(&mut request).is_ok() && request == [TERMINATE] {
            send(&|| kill_process(pid, Signal::TERM));
        }
        send(&|| kill_process_group(pid, Signal::KILL).or(kill_process(pid, Signal::KILL)));
    }

    /// Waits for every child, including the orphans that it inherits, and never returns.
    fn reap(&self) {
        loop {
            // This only looks. A child must be reaped under the lock, or `spawn` could miss the one that it has started.
            let found = waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            let mut sockets = self.sockets.lock();
            if matches!(found, Err(Errno::CHILD)) && sockets.is_empty() {
                self.started.wait(&mut sockets);
            }
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                if let Some(socket) = sockets.remove(&pid) {
                    let _ = (&*socket).write_all(&[code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)]);
                }
            }
        }
    }

    /// Does without a PID namespace what the end of its first process would do.
    fn kill_all(&self) {
        for pid in self.sockets.lock().keys() {
            let _ = kill_process_group(*pid, Signal::KILL);
        }
        let deadline = Instant::now() + KILL_TIMEOUT;
        while process_tree::kill_descendants(std::process::id()) > 0 && Instant::now() < deadline {
            std::thread::yield_now();
        }
    }
}
