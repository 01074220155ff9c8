//! Finds the `coracle` program, for a cluster in a child process and for an exploration.

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use anyhow::Context;
use tokio::process::Command;

use crate::error::{Error, Result};

/// What `--version` prints in the program that this crate was released with.
const VERSION: &str = concat!("coracle ", env!("CARGO_PKG_VERSION"));

/// Returns the `named` program, or else the one that `CORACLE_BIN` names, the one in Cargo's target folder, or the one on
/// `PATH`. Fails if it is of another version, because the commands that the kit runs change between versions.
pub(crate) async fn find(named: Option<PathBuf>) -> Result<PathBuf> {
    let program = named.map_or_else(search, Ok)?;
    let output = Command::new(&program).arg("--version").stdin(Stdio::null()).kill_on_drop(true).output();
    let output = output.await.with_context(|| format!("cannot run {}", program.display()))?;
    if !output.status.success() {
        let cause = failure("--version", &String::from_utf8_lossy(&output.stderr), output.status);
        return Err(Error::new(format_args!("cannot use {}: {cause}", program.display())));
    }
    let printed = String::from_utf8_lossy(&output.stdout);
    match printed.lines().next().unwrap_or_default() {
        VERSION => Ok(program),
        other => Err(Error::new(format_args!(
            "this crate needs {VERSION}, but `{} --version` prints {other:?}: install that version, or set CORACLE_BIN",
            program.display()
        ))),
    }
}

fn search() -> Result<PathBuf> {
    if let Some(named) = std::env::var_os("CORACLE_BIN").filter(|named| !named.is_empty()).map(PathBuf::from) {
        let program = if named.is_dir() { named.join("coracle") } else { named };
        // Without a folder in its path, the program would be looked up on PATH.
        let program = std::path::absolute(&program).ok().filter(|path| path.is_file()).ok_or(program);
        return program.map_err(|path| {
            Error::new(format_args!("CORACLE_BIN: there is no coracle program at {}", path.display()))
        });
    }
    // Cargo puts tests in `deps`, below the programs.
    let target_dir = std::env::current_exe().ok().and_then(|test| test.ancestors().nth(2).map(Path::to_owned));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = target_dir.into_iter().chain(std::env::split_paths(&path)).map(|dir| dir.join("coracle"));
    candidates.find(|candidate| candidate.is_file()).ok_or_else(|| {
        Error::new(format_args!("there is no `coracle` program: install {VERSION} on PATH, or set CORACLE_BIN"))
    })
}

/// Extracts the error of `coracle COMMAND` from its standard error, where lines of progress come before it.
pub(crate) fn failure(command: &str, stderr: &str, status: ExitStatus) -> Error {
    match format!("\n{stderr}").split_once("\nerror: ") {
        // The program indents every line of an error but the first.
        Some((_, message)) => Error::new(without_usage(message).replace("\n  ", "\n")),
        None => Error::new(format!("`coracle {command}` ended without a result ({status})\n{stderr}").trim_end()),
    }
}

/// Cuts the usage text off an error about a flag. It describes a command line that the caller never wrote.
pub(crate) fn without_usage(message: &str) -> &str {
    let ends = ["\n\nUsage:", "\n\nFor more information"].into_iter().filter_map(|end| message.find(end));
    message[..ends.min().unwrap_or(message.len())].trim_end()
}
