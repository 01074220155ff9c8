//! Runs `coracle explore` from a test.
//!
//! The explorer starts its workers as copies of its own program, so it cannot run inside a test's process. This module
//! runs the `coracle` program, and reads the report that it writes.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use crate::error::{Error, Result};
use crate::exploration::Exploration;
use crate::program;

/// A run of `coracle explore`, which looks for bugs in a controller by disturbing it in many ways.
///
/// It needs the `coracle` program of this crate's version. Unless [`program`](Self::program) names one, it is the one that
/// `CORACLE_BIN` names, or else the one in Cargo's target folder or on `PATH`.
///
/// # Examples
///
/// A finding's replay string makes a regression test:
///
/// ```no_run
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let explore = coracle::Explore::new("target/debug/my-operator").manifests("crds").step("tests/create.yaml");
/// explore.replay("restart:1").run().await?.assert_no_findings();
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "an exploration does nothing until it is run"]
pub struct Explore {
    program: Option<PathBuf>,
    flags: Vec<OsString>,
    replay: Option<String>,
    steps: Vec<OsString>,
}

impl Explore {
    /// Explores the controller that this shell command starts. The command gets `KUBECONFIG`.
    pub fn new(controller_command: impl AsRef<OsStr>) -> Self {
        let flags = vec![flag_with_value("--controller", controller_command.as_ref())];
        Self { program: None, flags, replay: None, steps: Vec::new() }
    }

    /// Explores a controller inside its own pod. The [`manifests`](Self::manifests) must have a workload of this image,
    /// whose container then runs this command of the host.
    pub fn in_pod(image: &str, command: &str) -> Self {
        Self { program: None, flags: Vec::new(), replay: None, steps: Vec::new() }.exec(image, command)
    }

    /// Runs a command of the host for each container of this image, as [`Builder::exec`](crate::Builder::exec) does.
    pub fn exec(self, image: &str, command: &str) -> Self {
        self.flag(format!("--exec={image}={command}"))
    }

    /// Applies a file, or the files in a folder, before the controller starts. Call it again to add another.
    pub fn manifests(self, path: impl AsRef<Path>) -> Self {
        self.flag(flag_with_value("--manifests", path.as_ref().as_os_str()))
    }

    /// Adds a step: a file to apply, a folder of such files, or an action such as `delete:KIND/NAME` or `advance:1h`.
    pub fn step(mut self, step: impl AsRef<OsStr>) -> Self {
        self.steps.push(step.as_ref().to_owned());
        self
    }

    /// Sets any flag of `coracle explore` but `--report` and `--keep`. Write it as one word, such as `--patience=5s`.
    pub fn flag(mut self, flag: impl AsRef<OsStr>) -> Self {
        self.flags.push(flag.as_ref().to_owned());
        self
    }

    /// Runs only the trial that this string names. It is the [`replay`](crate::Finding::replay) of a finding.
    pub fn replay(self, replay: impl Into<String>) -> Self {
        Self { replay: Some(replay.into()), ..self }
    }

    /// Runs this `coracle` program instead of looking for one.
    pub fn program(self, path: impl Into<PathBuf>) -> Self {
        Self { program: Some(path.into()), ..self }
    }

    /// Runs the exploration to its end. Dropping the future stops it, together with its clusters and controllers.
    ///
    /// Findings are not an error: check them with [`Exploration::assert_no_findings`]. An error means that nothing
    /// could be explored, for example because a step cannot be read or the controller exits.
    pub async fn run(self) -> Result<Exploration> {
        if self.flags.iter().any(|flag| flag == "--keep") {
            return Err(Error::new("--keep waits for Ctrl-C, so a test cannot use it: run the finding's command"));
        }
        let program = program::find(self.program).await?;
        let dir = tempfile::tempdir().context("cannot make a temporary folder")?;
        let [report, stdout, stderr] = ["report.json", "stdout", "stderr"].map(|name| dir.path().join(name));
        let create = |path: &Path| File::create(path).with_context(|| format!("cannot create {}", path.display()));

        let mut command = Command::new(&program);
        command.arg("explore").arg(flag_with_value("--report", report.as_os_str())).args(self.flags);
        command.args(self.replay.map(|replay| format!("--replay={replay}"))).arg("--").args(self.steps);
        // The output goes to files, because the program still writes while it stops, when a pipe would be closed.
        command.stdin(Stdio::null()).stdout(create(&stdout)?).stderr(create(&stderr)?);
        let mut child = TerminateOnDrop(command.spawn().with_context(|| format!("cannot run {}", program.display()))?);
        let status = child.0.wait().await.context("cannot wait for `coracle explore`")?;

        // The status is 0 without findings and 1 with them.
        if !matches!(status.code(), Some(0 | 1)) || !report.exists() {
            return Err(program::failure("explore", &read_text(&stderr)?, status));
        }
        Exploration::from_report(&read_text(&report)?, &read_text(&stdout)?)
    }
}

/// Sends SIGTERM to a program that is still running. Unlike SIGKILL, that lets it remove its temporary folders.
struct TerminateOnDrop(Child);

impl Drop for TerminateOnDrop {
    fn drop(&mut self) {
        // A child has an id only until it has been waited for, so the id cannot belong to another process.
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}

/// Joins a flag and its value with `=`, so that a value that starts with a hyphen is not taken for a flag.
fn flag_with_value(flag: &str, value: &OsStr) -> OsString {
    OsString::from_iter([flag.as_ref(), "=".as_ref(), value])
}

fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
