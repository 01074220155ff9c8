//! The process of the controller under test.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use coracle_exec::Gate;
use rustix::process::{Pid, Signal, kill_process_group};

const LOG_TAIL_BYTES: u64 = 16 << 10;
const LOG_TAIL_LINES: usize = 60;

/// Runs the user's command, `$0`, beside a shell that kills the whole process group once standard input closes.
/// So the controller ends even if the worker is killed with SIGKILL.
const WRAPPER: &str = r#"exec 3<&0 </dev/null; (read _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec sh -c "$0" 3<&-"#;

/// Kills a controller at once, from any thread.
#[derive(Clone)]
pub(super) enum KillSwitch {
    ProcessGroup(Pid),
    Gate(Arc<Gate>),
}

impl KillSwitch {
    pub(super) fn kill(&self) {
        match self {
            // The group may have ended already.
            Self::ProcessGroup(group) => kill_process_group(*group, Signal::KILL).unwrap_or_default(),
            Self::Gate(gate) => gate.close(),
        }
    }
}

/// One start of the controller. Dropping it kills the controller.
pub(super) enum Controller {
    /// A shell command, in a process group of its own.
    Command { child: Child, _lifeline: Option<ChildStdin> },
    /// The program of a pod.
    Pod(Arc<Gate>),
}

impl Controller {
    /// Lets the program of the controller's pod start.
    pub(super) fn start_in_pod(gate: Arc<Gate>) -> Self {
        gate.open();
        Self::Pod(gate)
    }

    /// Starts `command`, and appends its output to `log`.
    pub(super) fn start(command: &str, kubeconfig: &Path, log: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        let mut shell = Command::new("sh");
        shell.args(["-c", WRAPPER, command]).process_group(0);
        shell.env("KUBECONFIG", kubeconfig).env("PYTHONUNBUFFERED", "1");
        // With these, a client library would talk to the real cluster that this machine is a pod of.
        shell.env_remove("KUBERNETES_SERVICE_HOST").env_remove("KUBERNETES_SERVICE_PORT");
        shell.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log);
        let mut child = shell.spawn().context("cannot start sh")?;
        Ok(Self::Command { _lifeline: child.stdin.take(), child })
    }

    pub(super) fn kill_switch(&self) -> KillSwitch {
        match self {
            Self::Command { child, .. } => KillSwitch::ProcessGroup(Pid::from_child(child)),
            Self::Pod(gate) => KillSwitch::Gate(gate.clone()),
        }
    }

    /// Whether one of its threads is running or waiting for a CPU right now.
    pub(super) fn is_busy(&self) -> bool {
        let roots = match self {
            Self::Command { child, .. } => vec![child.id()],
            Self::Pod(gate) => gate.roots(),
        };
        roots.into_iter().any(|root| crate::processes::runnable_threads(root) > 0)
    }

    /// How it has ended, if it has.
    pub(super) fn exit_status(&mut self) -> Option<String> {
        match self {
            Self::Command { child, .. } => child.try_wait().ok().flatten().map(|status| status.to_string()),
            Self::Pod(gate) => gate.exit_code().map(|code| format!("exit status: {code}")),
        }
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.kill_switch().kill();
        if let Self::Command { child, .. } = self {
            let _ = child.wait();
        }
    }
}

/// The last lines of a log. Empty if the controller was never started.
pub(super) fn log_tail(log: &Path) -> Vec<String> {
    let read = || -> std::io::Result<(u64, Vec<u8>)> {
        let mut file = File::open(log)?;
        let start = file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES);
        file.seek(SeekFrom::Start(start))?;
        let mut bytes = Vec::new();
        file.take(LOG_TAIL_BYTES).read_to_end(&mut bytes)?;
        Ok((start, bytes))
    };
    let (start, bytes) = read().unwrap_or_default();
    // A line that was cut could begin with part of a Secret's value, which would not be recognised and hidden.
    let lines = Vec::from_iter(String::from_utf8_lossy(&bytes).lines().skip(usize::from(start > 0)).map(str::to_owned));
    lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].to_vec()
}
