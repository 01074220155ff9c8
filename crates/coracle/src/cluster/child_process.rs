//! Runs a test's cluster in a child process, `coracle hold`.
//!
//! That command exits when its standard input closes, so even a test that is killed leaves no cluster behind.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use coracle_kubeconfig::Kubeconfig;
use coracle_proto::v1::VerifyRequest;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Handle;

use super::thread::{KIT_USER, Report, Started, Work};
use crate::controls::Controls;
use crate::error::{Error, Result};
use crate::program;

/// How long a drop waits for the list of mistakes.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the work of running a cluster with these flags, in the `named` program or in the one that is found.
pub(super) fn work(flags: Vec<String>, named: Option<PathBuf>) -> Work {
    Box::new(|report| Box::pin(run(flags, named, report)))
}

async fn run(flags: Vec<String>, named: Option<PathBuf>, report: Report) {
    match start(&flags, named).await {
        Ok((_process, started)) => {
            drop(report.send(Ok(started)));
            std::future::pending().await
        }
        Err(error) => drop(report.send(Err(error))),
    }
}

async fn start(flags: &[String], named: Option<PathBuf>) -> Result<(Process, Started)> {
    let (mut process, mut pipes) = Process::spawn(&program::find(named).await?, flags)?;
    // The read is on another thread, so that a start that hangs can be cancelled. Stopping the process ends the read.
    let ready = tokio::task::spawn_blocking(move || Some((pipes.read_path()?, pipes.admin(KIT_USER).ok()?, pipes)));
    let Ok(Some((kubeconfig, own, pipes))) = ready.await else { return Err(process.failure()) };

    let controls = Controls::dial(&own)?;
    let pipes = Mutex::new(pipes);
    let admins = Box::new(move |user: &str| pipes.lock().admin(user));
    let runtime = Handle::current();
    let for_mistakes = controls.clone();
    let mistakes = Box::new(move || mistakes(&runtime, &for_mistakes));
    Ok((process, Started { controls, kubeconfig, admins, mistakes }))
}

/// Asks the cluster on its thread's `runtime`, and blocks until it answers. A cluster that has stopped has no mistakes.
fn mistakes(runtime: &Handle, controls: &Controls) -> Vec<String> {
    let (send, answer) = std::sync::mpsc::channel();
    let mut client = controls.connection.cluster_control();
    runtime.spawn(async move { drop(send.send(client.verify(VerifyRequest {}).await)) });
    let response = answer.recv_timeout(VERIFY_TIMEOUT).ok().and_then(Result::ok);
    response.map(|response| response.into_inner().mistakes).unwrap_or_default()
}

/// The child process. Dropping this stops it, waits for it, and passes on what it logged.
struct Process {
    child: Child,
    log: File,
}

impl Process {
    fn spawn(program: &Path, flags: &[String]) -> Result<(Self, Pipes)> {
        let log = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut command = Command::new(program);
        command.arg("hold").args(flags).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(log.try_clone().context("cannot share a temporary file")?);
        let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("the program has no pipes")?;
        Ok((Self { child, log }, Pipes { input, output: BufReader::new(output) }))
    }

    /// Waits for a process that has closed its output, and returns its error.
    fn failure(&mut self) -> Error {
        match self.child.wait() {
            Ok(status) => program::failure("hold", &self.take_log(), status),
            Err(error) => Error::new(format_args!("cannot wait for `coracle hold`: {error}")),
        }
    }

    fn take_log(&mut self) -> String {
        let mut bytes = Vec::new();
        // A log that cannot be read is left out. It must not hide the test's own result.
        drop(self.log.rewind().and_then(|()| self.log.read_to_end(&mut bytes)).and_then(|_| self.log.set_len(0)));
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Until a child has been waited for, its id cannot belong to another process.
        if matches!(self.child.try_wait(), Ok(None)) {
            // Unlike SIGKILL, SIGTERM lets the program remove its folder and its containers.
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        drop(self.child.wait());
        eprint!("{}", self.take_log());
    }
}

/// The conversation with `coracle hold`. It prints a kubeconfig's path when it is ready, and for each user's name.
struct Pipes {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Pipes {
    fn admin(&mut self, user: &str) -> Result<Kubeconfig> {
        let request = format!("{}\n", serde_json::Value::from(user));
        let path = self.input.write_all(request.as_bytes()).ok().and_then(|()| self.read_path());
        Ok(Kubeconfig::read(&path.context("the cluster has stopped")?)?)
    }

    fn read_path(&mut self) -> Option<PathBuf> {
        let mut line = Vec::new();
        self.output.read_until(b'\n', &mut line).ok()?;
        Some(OsStr::from_bytes(line.strip_suffix(b"\n")?).into())
    }
}
